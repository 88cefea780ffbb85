"""Bringing a FAISS index over. FAISS itself reads its files."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import Any

import numpy as np

from .._util.closing import closed_on_failure
from .._util.extras import needing
from .._util.files import checked_path, open_regular
from .._util.ids import Ids
from ..compute.choice import DeviceChoice
from ..errors import IndexFileError, InputError
from ..search.flat import FlatIndex
from ..search.ivf import IvfIndex

with needing("faiss"):
    import faiss

_FLAT, _ID_MAPS = ("IndexFlat", "IndexFlatL2", "IndexFlatIP"), ("IndexIDMap", "IndexIDMap2")
_METRICS = {faiss.METRIC_L2: "sqeuclidean", faiss.METRIC_INNER_PRODUCT: "dot"}


def from_faiss(path: Any, device: DeviceChoice = None) -> FlatIndex | IvfIndex:
    """A copy of an ``IndexFlat`` or ``IndexIVFFlat``, which may be inside an ``IndexIDMap``.

    It has the same ids and scores and, for IVF, the same centroids, lists and ``nprobe``.

    :param path: a file from ``faiss.write_index``, or the FAISS index itself.
    :param device: as for `FlatIndex`.
    :returns: a `FlatIndex` or an `IvfIndex`.
    :raises InputError: for another kind of index or metric, which it names, for an id that two rows have,
        or for a setting under which FAISS would probe other rows.
    :raises IndexFileError: if FAISS cannot read the file.
    """
    outer = _read(checked_path(path)) if isinstance(path, str | bytes | os.PathLike) else path
    source = faiss.downcast_index(outer) if isinstance(outer, faiss.Index) else outer
    ids = None
    if type(source).__name__ in _ID_MAPS:
        ids = faiss.vector_to_array(source.id_map)
        source = faiss.downcast_index(source.index)
    if (kind := type(source).__name__) not in (*_FLAT, "IndexIVFFlat"):
        raise InputError(
            f"from_faiss takes IndexFlat and IndexIVFFlat, also inside IndexIDMap, but not {kind}. Add the "
            "original vectors to a new index instead."
        )
    if (metric := _METRICS.get(source.metric_type)) is None:
        names = (
            name
            for name in dir(faiss)
            if name.startswith("METRIC_") and getattr(faiss, name) == source.metric_type
        )
        raise InputError(f"from_faiss takes METRIC_L2 and METRIC_INNER_PRODUCT, but not {next(names)}.")
    if kind not in _FLAT:
        return _from_ivf(source, ids, metric, device)
    with closed_on_failure(index := FlatIndex(source.d, metric=metric, device=device)):
        if source.ntotal:
            index.add(
                faiss.rev_swig_ptr(source.get_xb(), source.ntotal * source.d).reshape(-1, source.d), ids
            )
    return index


def _read(name: str) -> Any:
    with open_regular(name) as file:
        try:
            return faiss.read_index(faiss.PyCallbackIOReader(file.read))
        except (RuntimeError, MemoryError) as error:
            file.seek(0)
            with suppress(RuntimeError, MemoryError):  # So that it is refused by name
                return faiss.read_index_binary(faiss.PyCallbackIOReader(file.read))
            cause = re.sub(r"^Error in .*? at \S+:\d+: ", "", str(error))
            raise IndexFileError(f"FAISS cannot read {name}: {cause}") from None


def _from_ivf(source: Any, id_map: Ids | None, metric: str, device: DeviceChoice) -> IvfIndex:
    coarse = faiss.downcast_index(source.quantizer)
    if source.max_codes:
        raise InputError("from_faiss cannot keep max_codes, as whole lists are searched. Set it to 0 first.")
    if coarse.metric_type != source.metric_type and source.nprobe < source.nlist:
        raise InputError(
            "The coarse quantizer has another metric than the index, so FAISS probes other lists than an "
            "IvfIndex would. Set nprobe to nlist before importing it, and call tune afterwards."
        )
    index = IvfIndex(
        source.d, metric=metric, n_list=source.nlist, nprobe=min(source.nprobe, source.nlist), device=device
    )
    if not source.is_trained:
        return index
    with closed_on_failure(index):
        index.train(centroids=coarse.reconstruct_n(0, source.nlist))
        lists = source.invlists
        sizes = [lists.list_size(i) for i in range(source.nlist)]
        ids, vectors = np.empty(sum(sizes), np.int64), np.empty((sum(sizes), source.d), np.float32)
        starts = np.cumsum([0, *sizes]).tolist()
        for i in np.flatnonzero(sizes).tolist():
            ids[starts[i] : starts[i + 1]] = faiss.rev_swig_ptr(lists.get_ids(i), sizes[i])
        if id_map is not None and not np.array_equal(np.sort(ids), np.arange(len(id_map))):
            raise InputError(
                "The IndexIDMap no longer matches the IndexIVFFlat inside it, as after remove_ids, so FAISS "
                "itself gives wrong ids. Add the original vectors to a new index instead."
            )
        # FAISS keeps no order of adding, and that of the ids is the likeliest.
        rows = (order := ids.argsort(kind="stable")).argsort()
        for i in np.flatnonzero(sizes).tolist():
            codes = faiss.rev_swig_ptr(lists.get_codes(i), 4 * source.d * sizes[i])
            vectors[rows[starts[i] : starts[i + 1]]] = codes.view(np.float32).reshape(-1, source.d)
        labels = np.arange(source.nlist).repeat(sizes)[order]
        index._add_to_lists(vectors, ids[order] if id_map is None else id_map[ids[order]], labels)
    return index
