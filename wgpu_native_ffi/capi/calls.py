"""The functions of include/wgpu_native_ffi.h, by their names less the prefix. The header documents them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .. import clustering, ops
from .._util.closing import closed_on_failure
from ..engines.protocol import Data
from ..errors import InputError
from ..index.batching import MAX_SHARED_QUERIES
from ..index.binary import BinaryIndex
from ..index.flat import FlatIndex
from ..index.inverted import InvertedIndex
from ..index.ivf import IvfIndex
from ..index.loading import load_index
from ..index.quantized import QuantizedIndex
from .handles import Handles
from .pointers import (
    DTYPES,
    FLOAT,
    ID,
    MAX_BYTES,
    METRICS,
    REPORTED_DTYPES,
    REPORTED_METRICS,
    Borrowed,
    array_at,
    bits_input,
    chosen,
    ffi,
    given,
    host_input,
    ids_at,
    number_of,
    text,
)

if TYPE_CHECKING:
    from ..gpu.device import Device

AnyIndex: TypeAlias = FlatIndex | IvfIndex | QuantizedIndex | BinaryIndex

_devices: Handles[Device | str] = Handles("wn_device")
_indexes: Handles[AnyIndex] = Handles("wn_index")


def shutdown() -> None:
    held = [each for each in (*_devices.pop_all(), *_indexes.pop_all()) if not isinstance(each, str)]
    with ExitStack() as stack:
        for each in held:
            stack.callback(each.close)


# Devices. wgpu-native is loaded only for these, so the CPU works without it.


def device_open(adapter: Any, vram_budget: int, out: Any) -> None:
    from ..gpu.device import Device

    given("device", out)
    name = text("adapter", adapter) if adapter else None
    out[0] = _devices.add(Device(name, vram_budget=vram_budget or None))


def device_open_cpu(out: Any) -> None:
    given("device", out)
    out[0] = _devices.add("cpu")


def device_adopt(host: Any, vram_budget: int, out: Any) -> None:
    from ..gpu.device import Device
    from ..gpu.internal import HostHandles, adopt, require_same_copy

    given("device", out)
    require_same_copy(given("host.get_version", given("host", host).get_version))
    lent = HostHandles.checked(host.instance, host.adapter, host.device)
    out[0] = _devices.add(adopt(Device, lent, vram_budget or None))


def device_get_info(handle: Any, out: Any) -> None:
    device = _devices[handle]
    if isinstance(device, str):
        given("info", out)[0] = (b"CPU", b"numpy", 0, 0, 0, 0, 0)
        return
    info, memory = device.info, device.memory
    names = info.name.encode()[: len(given("info", out).name) - 1], info.backend.encode()
    binding = device.limits["max_storage_buffer_binding_size"]
    out[0] = (*names, info.is_hardware, memory.budget, memory.in_use, memory.peak, binding)


def device_close(handle: Any) -> None:
    if not isinstance(device := _devices.pop(handle), str):
        device.close()


# Indexes


def _create(kind: Any, device: Any, dim: int, metric: int, dtype: int, out: Any, **options: Any) -> None:
    options |= {"metric": chosen("metric", metric, METRICS), "dtype": chosen("dtype", dtype, DTYPES)}
    given("index", out)
    out[0] = _indexes.add(kind(dim, device=_devices[device], **options))


def flat_create(*arguments: Any) -> None:
    _create(FlatIndex, *arguments)


def _set_members(options: Any) -> dict[str, Any]:
    return (
        {name: getattr(options, name) for name in dir(options) if getattr(options, name)} if options else {}
    )


def ivf_create(device: Any, dim: int, metric: int, dtype: int, options: Any, out: Any) -> None:
    _create(IvfIndex, device, dim, metric, dtype, out, **_set_members(options))


def quantized_create(device: Any, dim: int, metric: int, dtype: int, options: Any, out: Any) -> None:
    values = _set_members(options)
    values |= _set_members(values.pop("lists", None))
    if folder := values.pop("originals_folder", None):
        values["originals"] = Path(text("options.originals_folder", folder))
    if values.pop("no_originals", None):
        if folder:
            raise InputError("options has both no_originals and originals_folder. Set at most one.")
        values["originals"] = None
    _create(QuantizedIndex, device, dim, metric, dtype, out, **values)


def quantized_set_rescore(handle: Any, rescore: int) -> None:
    if not isinstance(index := _indexes[handle], QuantizedIndex):
        raise InputError("The index is not a quantized one, so all its scores are exact already.")
    index.rescore = rescore


def quantized_get_info(handle: Any, out: Any) -> None:
    index = _indexes[handle]
    own = (
        (index.bits, index.rescore, bool(index.originals)) if isinstance(index, QuantizedIndex) else (0, 0, 0)
    )
    given("info", out)[0] = own


def binary_create(device: Any, n_bits: int, out: Any) -> None:
    given("index", out)
    out[0] = _indexes.add(BinaryIndex(n_bits, device=_devices[device]))


def _ivf(index: AnyIndex) -> InvertedIndex:
    if not isinstance(index, InvertedIndex):
        raise InputError(f"The index is a {index.KIND} one, which has no lists to build or to probe.")
    return index


def _train(name: str, handle: Any, vectors: Any) -> None:
    index = _ivf(_indexes[handle])
    with Borrowed(index.device) as borrowed:
        given_rows: dict[str, Any] = {name: borrowed.input(name, vectors)}
        index.train(**given_rows)
        borrowed.wait()


def ivf_train(handle: Any, sample: Any) -> None:
    _train("sample", handle, sample)


def ivf_set_centroids(handle: Any, centroids: Any) -> None:
    _train("centroids", handle, centroids)


def ivf_build(handle: Any, vectors: Any, ids: Any) -> None:
    index = _ivf(_indexes[handle])
    with Borrowed(index.device) as borrowed:
        rows = borrowed.input("vectors", vectors)
        index.build(rows, ids_at("ids", ids, len(rows)))
        borrowed.wait()


def index_add(handle: Any, vectors: Any, ids: Any, ids_out: Any) -> None:
    index = _indexes[handle]
    with Borrowed(index.device) as borrowed:
        is_bits = isinstance(index, BinaryIndex)
        rows = bits_input("vectors", vectors, index.dim) if is_bits else borrowed.input("vectors", vectors)
        added = index.add(rows, ids_at("ids", ids, len(rows)))
        if (out := ids_at("ids_out", ids_out, len(rows))) is not None:
            out[:] = added
        borrowed.wait()


def index_remove(handle: Any, ids: Any, count: int) -> None:
    index = _indexes[handle]
    index.remove(array_at("ids", ids, 1, count, ID)[0])
    Borrowed(index.device).wait()


def index_search(handle: Any, queries: Any, k: int, options: Any, scores: Any, ids: Any, found: Any) -> None:
    """One query takes little longer than these lines, so the usual case makes no array that it can avoid."""
    index, count = _indexes[handle], given("queries", queries).rows
    if not (scores and ids and found and 0 < count * k * 8 < MAX_BYTES):
        array_at("scores", scores, count, k, FLOAT), array_at("ids", ids, count, k, ID), given("found", found)
    terms = _search_terms(index, options) if options else {}
    if type(index) is BinaryIndex:
        best, rows = index.search(_own(bits_input("queries", queries, index.dim)), k, **terms)
    elif queries.buffer:
        with Borrowed(index.device) as borrowed:
            best, rows = index.search(borrowed.input("queries", queries), k, **terms)
    else:
        best, rows = index.search(_own(host_input("queries", queries)), k, **terms)
    found[0] = width = rows.shape[1]
    if width == k:
        ffi.memmove(scores, best, 4 * count * k)
        ffi.memmove(ids, rows, 8 * count * k)
    else:
        array_at("scores", scores, count, k, FLOAT)[:, :width] = best
        array_at("ids", ids, count, k, ID)[:, :width] = rows


def _own(queries: Any) -> Any:
    """A thread that searches for this one may read its queries and filter after the host has freed them."""
    return queries.copy() if len(queries) <= MAX_SHARED_QUERIES else queries


def _search_terms(index: AnyIndex, options: Any) -> dict[str, Any]:
    if options.allow_count:
        given("options.allow", options.allow)
    allow = ids_at("options.allow", options.allow, options.allow_count)
    terms: dict[str, Any] = {"allow": None if allow is None else allow.copy()}
    if options.nprobe:
        _ivf(index)
        terms["nprobe"] = options.nprobe
    return terms


def index_get_info(handle: Any, out: Any) -> None:
    index = _indexes[handle]
    lists = (1, index.n_list or 0, index.nprobe or 0) if isinstance(index, InvertedIndex) else (0, 0, 0)
    kinds = number_of(index.metric, REPORTED_METRICS), number_of(index.dtype, REPORTED_DTYPES)
    given("info", out)[0] = (len(index), index.dim, *kinds, *lists)


def index_save(handle: Any, path: Any) -> None:
    _indexes[handle].save(text("path", path))


def index_load(device: Any, path: Any, out: Any, mmap: bool = False) -> None:
    given("index", out)
    index = load_index(text("path", path), device=_devices[device], mmap=mmap)
    with closed_on_failure(index):
        if index.ids.dtype != ID:
            raise InputError(f"{text('path', path)} has strings as ids, and the C API has only integers.")
        Borrowed(index.device).wait()
    out[0] = _indexes.add(index)


def index_load_mapped(device: Any, path: Any, out: Any) -> None:
    index_load(device, path, out, mmap=True)


def index_free(handle: Any) -> None:
    _indexes.pop(handle).close()


# Clustering and array operations


def kmeans(
    handle: Any, vectors: Any, k: int, iterations: int, seed: int, centroids: Any, labels: Any, inertia: Any
) -> None:
    with Borrowed(device := _devices[handle]) as borrowed:
        rows: Any = borrowed.input("vectors", vectors)
        out = array_at("centroids", centroids, k, rows.shape[1], FLOAT)
        found = clustering.kmeans(rows, k, iterations=iterations, seed=seed, device=device)
    out[:] = found.centroids
    if (own := ids_at("labels", labels, len(found.labels))) is not None:
        own[:] = found.labels
    if inertia:
        inertia[0] = found.inertia


def _operate(
    operation: Callable[..., Data],
    handle: Any,
    inputs: dict[str, Any],
    output: tuple[str, Any],
    shape: Callable[..., tuple[int, int]],
    dtype: np.dtype[Any] = FLOAT,
    **options: Any,
) -> None:
    with Borrowed(device := _devices[handle]) as borrowed:
        operands = [borrowed.input(*each) for each in inputs.items()]
        out = borrowed.output(*output, *shape(*operands), dtype)
        result = operation(*operands, device=device, **options)
        if not isinstance(result, np.ndarray):
            borrowed.enter_context(result)
        if isinstance(out, np.ndarray):
            out[:] = np.asarray(result).reshape(out.shape)
        elif isinstance(result, np.ndarray):
            out.write(result.reshape(out.shape))
        else:
            out.copy_from(result)
        borrowed.wait()


def norms(handle: Any, vectors: Any, out: Any) -> None:
    _operate(ops.norms, handle, {"vectors": vectors}, ("norms", out), lambda x: (len(x), 1))


def pairwise_scores(handle: Any, queries: Any, vectors: Any, metric: int, out: Any) -> None:
    inputs, name = {"queries": queries, "vectors": vectors}, chosen("metric", metric, METRICS)
    _operate(ops.pairwise_scores, handle, inputs, ("scores", out), lambda q, x: (len(q), len(x)), metric=name)


def to_float16(handle: Any, values: Any, out: Any) -> None:
    _operate(
        ops.to_float16, handle, {"values": values}, ("halves", out), lambda x: x.shape, np.dtype(np.float16)
    )


def to_float32(handle: Any, halves: Any, out: Any) -> None:
    _operate(ops.to_float32, handle, {"halves": halves}, ("values", out), lambda x: x.shape)
