"""Making, changing, searching and storing indexes, and clustering."""

from __future__ import annotations

from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ..._util.closing import closed_on_failure
from ..._util.ids import IdArray
from ...compute.engine import Data
from ...errors import InputError
from ...search.batching import MAX_SHARED_QUERIES
from ...search.binary import BinaryIndex
from ...search.files.loading import load_index
from ...search.flat import FlatIndex
from ...search.inverted import InvertedIndex
from ...search.ivf import IvfIndex
from ...search.kmeans import kmeans as cluster
from ...search.quantized import QuantizedIndex
from ..handles import CapacityError, HandleTable, index_handles
from ..header import constants
from ..pointers import (
    BYTE,
    DTYPES,
    FLOAT,
    ID,
    MAX_BYTES,
    METRICS,
    REPORTED_DTYPES,
    REPORTED_METRICS,
    array_at,
    chosen,
    ffi,
    given,
    ids_at,
    number_of,
    text,
)
from .devices import devices, wait
from .matrices import Borrowed, bits_input, fill, host_input

AnyIndex: TypeAlias = FlatIndex | IvfIndex | QuantizedIndex | BinaryIndex

indexes: HandleTable[AnyIndex] = index_handles
RESCORE_ADAPTIVE = constants("WN_RESCORE_")["ADAPTIVE"]


def _create(kind: Any, device: Any, dim: int, metric: int, dtype: int, out: Any, **options: Any) -> None:
    options |= {"metric": chosen("metric", metric, METRICS), "dtype": chosen("dtype", dtype, DTYPES)}
    given("index", out)
    out[0] = indexes.add(kind(dim, device=devices[device], **options))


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
    if values.get("rescore") == RESCORE_ADAPTIVE:
        del values["rescore"]
    if folder := values.pop("originals_folder", None):
        values["originals"] = Path(text("options.originals_folder", folder))
    if values.pop("no_originals", None):
        if folder:
            raise InputError("options has both no_originals and originals_folder. Set at most one.")
        values["originals"] = None
    _create(QuantizedIndex, device, dim, metric, dtype, out, **values)


def quantized_set_rescore(handle: Any, rescore: int) -> None:
    if not isinstance(index := indexes[handle], QuantizedIndex):
        raise InputError("The index is not a quantized one, so all its scores are exact already.")
    index.rescore = None if rescore == RESCORE_ADAPTIVE else rescore


def quantized_get_info(handle: Any, out: Any) -> None:
    index = indexes[handle]
    info = 0, 0, False
    if isinstance(index, QuantizedIndex):
        info = index.bits, RESCORE_ADAPTIVE if index.rescore is None else index.rescore, bool(index.originals)
    given("info", out)[0] = info


def binary_create(device: Any, n_bits: int, out: Any) -> None:
    given("index", out)
    out[0] = indexes.add(BinaryIndex(n_bits, device=devices[device]))


def _ivf(index: AnyIndex) -> InvertedIndex:
    if not isinstance(index, InvertedIndex):
        raise InputError(f"The index is a {index.KIND} one, which has no lists to build or to probe.")
    return index


def _train(name: str, handle: Any, vectors: Any) -> None:
    index = _ivf(indexes[handle])
    with Borrowed(index.device) as borrowed:
        given_rows: dict[str, Any] = {name: borrowed.input(name, vectors)}
        index.train(**given_rows)
        wait(index.device)


def ivf_train(handle: Any, sample: Any) -> None:
    _train("sample", handle, sample)


def ivf_set_centroids(handle: Any, centroids: Any) -> None:
    _train("centroids", handle, centroids)


def ivf_build(handle: Any, vectors: Any, ids: Any) -> None:
    index = _ivf(indexes[handle])
    with Borrowed(index.device) as borrowed:
        rows = borrowed.input("vectors", vectors)
        index.build(rows, ids_at("ids", ids, len(rows)))
        wait(index.device)


def ivf_tune(handle: Any, recall: float, queries: Any, k: int, out: Any) -> None:
    index: Any = _ivf(indexes[handle])
    with Borrowed(index.device) as borrowed:
        found = index.tune(recall, queries=borrowed.input("queries", queries) if queries else None, k=k)
    if out:
        out[0] = found.nprobe, getattr(found, "rescore", 0), found.recall, found.queries


def _rows(index: AnyIndex, borrowed: Borrowed, name: str, pointer: Any) -> Data:
    return (
        bits_input(name, pointer, index.dim) if type(index) is BinaryIndex else borrowed.input(name, pointer)
    )


def index_add(handle: Any, vectors: Any, ids: Any, ids_out: Any) -> None:
    index = indexes[handle]
    with Borrowed(index.device) as borrowed:
        rows = _rows(index, borrowed, "vectors", vectors)
        added = index.add(rows, ids_at("ids", ids, len(rows)))
        if (out := ids_at("ids_out", ids_out, len(rows))) is not None:
            out[:] = added
        wait(index.device)


def index_upsert(handle: Any, vectors: Any, ids: Any) -> None:
    index = indexes[handle]
    with Borrowed(index.device) as borrowed:
        rows = _rows(index, borrowed, "vectors", vectors)
        index.upsert(rows, array_at("ids", ids, 1, len(rows), ID)[0])
        wait(index.device)


def index_remove(handle: Any, ids: Any, count: int) -> None:
    index = indexes[handle]
    index.remove(IdArray(array_at("ids", ids, 1, count, ID)[0]))
    wait(index.device)


def index_get(handle: Any, ids: Any, count: int, vectors: Any) -> None:
    index = indexes[handle]
    wanted = array_at("ids", ids, 1, count, ID)[0]
    row = ((index.dim + 7) // 8, BYTE) if type(index) is BinaryIndex else (index.dim, FLOAT)
    with Borrowed(index.device) as borrowed:
        fill(borrowed.output("vectors", vectors, count, *row), index.get(wanted))
        wait(index.device)


def index_search(handle: Any, queries: Any, k: int, options: Any, scores: Any, ids: Any, found: Any) -> None:
    """These checks are a large part of one query's time, so valid pointers are not wrapped in arrays."""
    index, count = indexes[handle], given("queries", queries).rows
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


def index_search_radius(
    handle: Any, queries: Any, radius: float, options: Any, capacity: int, scores: Any, ids: Any, offsets: Any
) -> None:
    index = indexes[handle]
    terms = _search_terms(index, options) if options else {}
    outs = array_at("scores", scores, 1, capacity, FLOAT)[0], array_at("ids", ids, 1, capacity, ID)[0]
    with Borrowed(index.device) as borrowed:
        rows = _rows(index, borrowed, "queries", queries)
        ends = array_at("offsets", offsets, 1, len(rows) + 1, ID)[0]
        found = index.search_radius(rows, radius, **terms)
    ends[:] = np.cumsum([0, *(len(each.ids) for each in found)])
    if (total := int(ends[-1])) > capacity:
        raise CapacityError(f"There are {total:,} hits, but capacity is {capacity:,}.")
    for out, parts in zip(outs, zip(*found, strict=True), strict=False):
        np.concatenate(parts, out=out[:total])


def _own(queries: Any) -> Any:
    """A thread that searches for this one may read its queries and filter after the host has freed them."""
    return queries.copy() if len(queries) <= MAX_SHARED_QUERIES else queries


def _search_terms(index: AnyIndex, options: Any) -> dict[str, Any]:
    if options.allow_count:
        given("options.allow", options.allow)
    allow = ids_at("options.allow", options.allow, options.allow_count)
    terms: dict[str, Any] = {} if allow is None else {"allow": IdArray(allow.copy())}
    if options.nprobe:
        _ivf(index)
        terms["nprobe"] = options.nprobe
    return terms


def index_get_info(handle: Any, out: Any) -> None:
    index = indexes[handle]
    lists = (1, index.n_list or 0, index.nprobe or 0) if isinstance(index, InvertedIndex) else (0, 0, 0)
    kinds = number_of(index.metric, REPORTED_METRICS), number_of(index.dtype, REPORTED_DTYPES)
    given("info", out)[0] = (len(index), index.dim, *kinds, *lists)


def index_save(handle: Any, path: Any) -> None:
    indexes[handle].save(text("path", path))


def index_load(device: Any, path: Any, out: Any, mmap: bool = False) -> None:
    given("index", out)
    index = load_index(text("path", path), device=devices[device], mmap=mmap)
    with closed_on_failure(index):
        if index.ids.dtype != ID:
            raise InputError(f"{text('path', path)} has strings as ids, and the C API has only integers.")
        wait(index.device)
    out[0] = indexes.add(index)


def index_load_mapped(device: Any, path: Any, out: Any) -> None:
    index_load(device, path, out, mmap=True)


def index_free(handle: Any) -> None:
    indexes.pop(handle).close()


def kmeans(
    handle: Any, vectors: Any, k: int, iterations: int, seed: int, centroids: Any, labels: Any, inertia: Any
) -> None:
    with Borrowed(device := devices[handle]) as borrowed:
        rows: Any = borrowed.input("vectors", vectors)
        out = array_at("centroids", centroids, k, rows.shape[1], FLOAT)
        found = cluster(rows, k, iterations=iterations, seed=seed, device=device)
    out[:] = found.centroids
    if (own := ids_at("labels", labels, len(found.labels))) is not None:
        own[:] = found.labels
    if inertia:
        inertia[0] = found.inertia
