"""The C API's calls that create, change, search, save and load indexes, and its k-means.

This module loads the search code, so calls/__init__.py imports it only at the first of these calls. A call
that changes an index ends with `wait_for`, because the header promises that its work is done when it returns.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._util.closing import close_on_failure
from ..._util.ids import IdArray
from ...compute.engine import ArrayOrBuffer
from ...errors import InputError
from ...search.batching import MAX_SHARED_QUERIES
from ...search.binary import BinaryIndex
from ...search.files.loading import load_index
from ...search.flat import FlatIndex
from ...search.inverted import InvertedIndex
from ...search.ivf import IvfIndex
from ...search.kmeans import kmeans as run_kmeans
from ...search.quantized import QuantizedIndex
from .. import header
from ..handles import CapacityError, HandleTable, index_handles
from ..pointers import (
    DTYPES,
    FLOAT32,
    INT64,
    MAX_BYTES,
    METRICS,
    REPORTED_DTYPES,
    REPORTED_METRICS,
    UINT8,
    decode_enum,
    encode_enum,
    ffi,
    matrix_at,
    optional_ids_at,
    read_os_string,
    require_pointer,
    vector_at,
)
from .devices import devices, wait_for
from .matrices import BorrowedMatrices, copy_result, view_bits_input, view_host_input

AnyIndex: TypeAlias = FlatIndex | IvfIndex | QuantizedIndex | BinaryIndex

# This alias gives the table its type, which handles.py cannot name without loading the search code.
indexes: HandleTable[AnyIndex] = index_handles

RESCORE_ADAPTIVE = header.constants("WN_RESCORE_")["ADAPTIVE"]  # Python's rescore=None
SCORE_BYTES = FLOAT32.itemsize
ID_BYTES = INT64.itemsize


def _create_index(
    index_class: Any, device_handle: Any, dim: int, metric: int, dtype: int, index_out: Any, **keywords: Any
) -> None:
    """Create an index of float vectors, and write its handle to ``index_out``."""
    keywords["metric"] = decode_enum("metric", metric, METRICS, "wn_metric")
    keywords["dtype"] = decode_enum("dtype", dtype, DTYPES, "wn_dtype")
    require_pointer("index", index_out)
    index_out[0] = indexes.add(index_class(dim, device=devices[device_handle], **keywords))


def _nonzero_members(options: Any) -> dict[str, Any]:
    """Return the members that the host has set in a struct of options, by name. The pointer may be null.

    A member that is zero asks for the default, so it is left out. Most members are named after the keyword
    arguments of the index's constructor.
    """
    if not options:
        return {}
    members = {name: getattr(options, name) for name in dir(options)}
    return {name: value for name, value in members.items() if value}


def flat_create(device_handle: Any, dim: int, metric: int, dtype: int, index_out: Any) -> None:
    _create_index(FlatIndex, device_handle, dim, metric, dtype, index_out)


def ivf_create(device_handle: Any, dim: int, metric: int, dtype: int, options: Any, index_out: Any) -> None:
    _create_index(IvfIndex, device_handle, dim, metric, dtype, index_out, **_nonzero_members(options))


def quantized_create(
    device_handle: Any, dim: int, metric: int, dtype: int, options: Any, index_out: Any
) -> None:
    keywords = _nonzero_members(options)
    ivf_options = keywords.pop("lists", None)
    keywords |= _nonzero_members(ivf_options)
    if keywords.get("rescore") == RESCORE_ADAPTIVE:
        del keywords["rescore"]  # Adaptive rescoring is the constructor's default.

    # Two members of the struct correspond to the one keyword "originals".
    originals_folder = keywords.pop("originals_folder", None)
    no_originals = keywords.pop("no_originals", None)
    if originals_folder and no_originals:
        raise InputError("options has both no_originals and originals_folder. Set at most one.")
    if originals_folder:
        keywords["originals"] = Path(read_os_string("options.originals_folder", originals_folder))
    elif no_originals:
        keywords["originals"] = None

    _create_index(QuantizedIndex, device_handle, dim, metric, dtype, index_out, **keywords)


def quantized_set_rescore(handle: Any, rescore: int) -> None:
    index = indexes[handle]
    if not isinstance(index, QuantizedIndex):
        raise InputError("The index is not a quantized one, so all its scores are exact already.")
    index.rescore = None if rescore == RESCORE_ADAPTIVE else rescore


def quantized_get_info(handle: Any, info_out: Any) -> None:
    index = indexes[handle]
    if isinstance(index, QuantizedIndex):
        info = {
            "bits": index.bits,
            "rescore": RESCORE_ADAPTIVE if index.rescore is None else index.rescore,
            "has_originals": bool(index.originals),
        }
    else:
        info = {"bits": 0, "rescore": 0, "has_originals": False}
    require_pointer("info", info_out)
    info_out[0] = info


def binary_create(device_handle: Any, n_bits: int, index_out: Any) -> None:
    require_pointer("index", index_out)
    index_out[0] = indexes.add(BinaryIndex(n_bits, device=devices[device_handle]))


def require_ivf(index: AnyIndex) -> InvertedIndex:
    """Return ``index`` if it has inverted lists, as IVF and quantized indexes do. Otherwise raise."""
    if not isinstance(index, InvertedIndex):
        raise InputError(f"The index is a {index.KIND} one, which has no lists to build or to probe.")
    return index


def ivf_train(handle: Any, sample: Any) -> None:
    index = require_ivf(indexes[handle])
    with BorrowedMatrices(index.device) as matrices:
        index.train(sample=matrices.view_input("sample", sample))
        wait_for(index.device)


def ivf_set_centroids(handle: Any, centroids: Any) -> None:
    index = require_ivf(indexes[handle])
    with BorrowedMatrices(index.device) as matrices:
        rows: Any = matrices.view_input("centroids", centroids)
        index.train(centroids=rows)
        wait_for(index.device)


def ivf_build(handle: Any, vectors: Any, ids: Any) -> None:
    index = require_ivf(indexes[handle])
    with BorrowedMatrices(index.device) as matrices:
        rows = matrices.view_input("vectors", vectors)
        index.build(rows, optional_ids_at("ids", ids, len(rows)))
        wait_for(index.device)


def ivf_tune(handle: Any, recall: float, queries: Any, k: int, tuning_out: Any) -> None:
    index: Any = require_ivf(indexes[handle])
    with BorrowedMatrices(index.device) as matrices:
        query_rows = matrices.view_input("queries", queries) if queries else None
        tuning = index.tune(recall, queries=query_rows, k=k)

    if tuning_out:
        tuning_out[0] = {
            "nprobe": tuning.nprobe,
            "rescore": getattr(tuning, "rescore", 0),  # Only a quantized index tunes this.
            "recall": tuning.recall,
            "queries": tuning.queries,
        }


def view_rows(index: AnyIndex, matrices: BorrowedMatrices, name: str, pointer: Any) -> ArrayOrBuffer:
    """Return a wn_input in the form that ``index`` takes: packed bits if it is binary, or else floats."""
    if type(index) is BinaryIndex:
        return view_bits_input(name, pointer, index.dim)
    return matrices.view_input(name, pointer)


def index_add(handle: Any, vectors: Any, ids: Any, ids_out: Any) -> None:
    index = indexes[handle]
    with BorrowedMatrices(index.device) as matrices:
        rows = view_rows(index, matrices, "vectors", vectors)
        added_ids = index.add(rows, optional_ids_at("ids", ids, len(rows)))
        host_ids = optional_ids_at("ids_out", ids_out, len(rows))
        if host_ids is not None:
            host_ids[:] = added_ids
        wait_for(index.device)


def index_upsert(handle: Any, vectors: Any, ids: Any) -> None:
    index = indexes[handle]
    with BorrowedMatrices(index.device) as matrices:
        rows = view_rows(index, matrices, "vectors", vectors)
        index.upsert(rows, vector_at("ids", ids, len(rows), INT64))
        wait_for(index.device)


def index_remove(handle: Any, ids: Any, count: int) -> None:
    index = indexes[handle]
    index.remove(IdArray(vector_at("ids", ids, count, INT64)))
    wait_for(index.device)


def index_get(handle: Any, ids: Any, count: int, vectors_out: Any) -> None:
    copy_rows(indexes[handle], vector_at("ids", ids, count, INT64), count, vectors_out)


def copy_rows(index: AnyIndex, requested_ids: Any, count: int, vectors_out: Any) -> None:
    """Write the vectors that have these ``count`` ids to a wn_output."""
    dtype: np.dtype[Any]
    if type(index) is BinaryIndex:
        columns = (index.dim + 7) // 8
        dtype = UINT8
    else:
        columns = index.dim
        dtype = FLOAT32

    with BorrowedMatrices(index.device) as matrices:
        output = matrices.view_output("vectors", vectors_out, count, columns, dtype)
        copy_result(output, index.get(requested_ids))
        wait_for(index.device)


def index_search(
    handle: Any, queries: Any, k: int, options: Any, scores_out: Any, ids_out: Any, hits_per_query_out: Any
) -> None:
    index = indexes[handle]
    query_count = require_pointer("queries", queries).rows
    hit_count = query_count * k

    # `matrix_at` is called here only to raise its errors. It would be a large part of one query's time, so it
    # is skipped if the outputs are clearly valid. An empty result is not clearly valid, but raises no error.
    is_clearly_valid = scores_out and ids_out and hits_per_query_out and 0 < hit_count * ID_BYTES < MAX_BYTES
    if not is_clearly_valid:
        matrix_at("scores", scores_out, query_count, k, FLOAT32)
        matrix_at("ids", ids_out, query_count, k, INT64)
        require_pointer("found", hits_per_query_out)
    keywords = _decode_search_options(index, options) if options else {}

    if type(index) is BinaryIndex:
        query_rows = copy_if_batched(view_bits_input("queries", queries, index.dim))
        scores, ids = index.search(query_rows, k, **keywords)
    elif queries.buffer:
        with BorrowedMatrices(index.device) as matrices:
            scores, ids = index.search(matrices.view_input("queries", queries), k, **keywords)
    else:
        query_rows = copy_if_batched(view_host_input("queries", queries))
        scores, ids = index.search(query_rows, k, **keywords)

    _require_integer_ids(ids)
    hits_per_query = ids.shape[1]
    hits_per_query_out[0] = hits_per_query
    if hits_per_query == k:
        ffi.memmove(scores_out, scores, hit_count * SCORE_BYTES)
        ffi.memmove(ids_out, ids, hit_count * ID_BYTES)
    else:  # There are fewer hits than k, but each query's hits still start at a multiple of k.
        matrix_at("scores", scores_out, query_count, k, FLOAT32)[:, :hits_per_query] = scores
        matrix_at("ids", ids_out, query_count, k, INT64)[:, :hits_per_query] = ids


def index_search_radius(
    handle: Any,
    queries: Any,
    radius: float,
    options: Any,
    capacity: int,
    scores_out: Any,
    ids_out: Any,
    offsets_out: Any,
) -> None:
    index = indexes[handle]
    keywords = _decode_search_options(index, options) if options else {}
    scores = vector_at("scores", scores_out, capacity, FLOAT32)
    ids = vector_at("ids", ids_out, capacity, INT64)
    with BorrowedMatrices(index.device) as matrices:
        query_rows = view_rows(index, matrices, "queries", queries)
        offsets = vector_at("offsets", offsets_out, len(query_rows) + 1, INT64)
        hits_by_query = index.search_radius(query_rows, radius, **keywords)

    for hits in hits_by_query[:1]:
        _require_integer_ids(hits.ids)
    # The offsets are written even if the hits do not fit, so that the host learns the capacity to ask for.
    hit_counts = [len(hits.ids) for hits in hits_by_query]
    offsets[:] = np.cumsum([0, *hit_counts])
    total = int(offsets[-1])
    if total > capacity:
        raise CapacityError(f"There are {total:,} hits, but capacity is {capacity:,}.")

    if len(hits_by_query) > 0:
        np.concatenate([hits.scores for hits in hits_by_query], out=scores[:total])
        np.concatenate([hits.ids for hits in hits_by_query], out=ids[:total])


def _require_integer_ids(ids: NDArray[Any]) -> None:
    if ids.dtype.hasobject:
        raise InputError("The index has strings as ids, which this call cannot return. Use wn_index_query.")


def copy_if_batched(queries: NDArray[Any]) -> NDArray[Any]:
    """Copy the queries out of the host's memory, if they are few enough to join another thread's batch.

    This call may stop waiting for that batch, search alone and return. The host may then free the queries
    while the other thread is still reading them.
    """
    return queries.copy() if len(queries) <= MAX_SHARED_QUERIES else queries


def _decode_search_options(index: AnyIndex, options: Any) -> dict[str, Any]:
    """Turn a wn_search_options into the keyword arguments of a search."""
    keywords: dict[str, Any] = {}
    if options.allow_count:
        require_pointer("options.allow", options.allow)
    allowed_ids = optional_ids_at("options.allow", options.allow, options.allow_count)
    if allowed_ids is not None:
        # The ids are copied for the same reason as the queries: see `copy_if_batched`.
        keywords["allow"] = IdArray(allowed_ids.copy())

    if options.nprobe:
        require_ivf(index)
        keywords["nprobe"] = options.nprobe
    return keywords


def index_get_info(handle: Any, info_out: Any) -> None:
    index = indexes[handle]
    if isinstance(index, InvertedIndex):
        info = {"is_ivf": 1, "n_list": index.n_list or 0, "nprobe": index.nprobe or 0}
    else:
        info = {"is_ivf": 0, "n_list": 0, "nprobe": 0}
    info |= {
        "metric": encode_enum(index.metric, REPORTED_METRICS),
        "dtype": encode_enum(index.dtype, REPORTED_DTYPES),
        "count": len(index),
        "dim": index.dim,
    }
    require_pointer("info", info_out)
    info_out[0] = info


def index_save(handle: Any, path: Any) -> None:
    indexes[handle].save(read_os_string("path", path))


def index_load(device_handle: Any, path: Any, index_out: Any) -> None:
    _load_index(device_handle, path, index_out, mmap=False)


def index_load_mapped(device_handle: Any, path: Any, index_out: Any) -> None:
    _load_index(device_handle, path, index_out, mmap=True)


def _load_index(device_handle: Any, path: Any, index_out: Any, mmap: bool) -> None:
    require_pointer("index", index_out)
    index = load_index(read_os_string("path", path), device=devices[device_handle], mmap=mmap)
    with close_on_failure(index):
        wait_for(index.device)
    index_out[0] = indexes.add(index)


def index_free(handle: Any) -> None:
    indexes.pop(handle).close()


def kmeans(
    device_handle: Any,
    vectors: Any,
    k: int,
    iterations: int,
    seed: int,
    centroids_out: Any,
    labels_out: Any,
    inertia_out: Any,
) -> None:
    device = devices[device_handle]
    with BorrowedMatrices(device) as matrices:
        rows: Any = matrices.view_input("vectors", vectors)
        centroids = matrix_at("centroids", centroids_out, k, rows.shape[1], FLOAT32)
        clustering = run_kmeans(rows, k, iterations=iterations, seed=seed, device=device)

    centroids[:] = clustering.centroids
    labels = optional_ids_at("labels", labels_out, len(clustering.labels))
    if labels is not None:
        labels[:] = clustering.labels
    if inertia_out:
        inertia_out[0] = clustering.inertia
