"""Converting a FAISS index to one of this package's. FAISS itself reads its files.

``faiss.rev_swig_ptr`` and ``faiss.downcast_index`` return views of memory that the outermost FAISS index
owns, so that index must stay referenced until the copy is complete.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.closing import close_on_failure
from .._util.extras import requires_extra
from .._util.files import checked_path, open_regular
from .._util.ids import Ids
from ..compute.choice import DeviceChoice
from ..errors import IndexFileError, InputError
from ..search.flat import FlatIndex
from ..search.ivf import IvfIndex

with requires_extra("faiss"):
    import faiss

_FLAT_CLASSES = ("IndexFlat", "IndexFlatL2", "IndexFlatIP")
_ID_MAP_CLASSES = ("IndexIDMap", "IndexIDMap2")  # These wrap another index, and give ids to its rows.
_METRICS = {faiss.METRIC_L2: "sqeuclidean", faiss.METRIC_INNER_PRODUCT: "dot"}
FLOAT32_BYTES = 4

# The place in FAISS's source with which its messages start, such as "Error in read_index() at io.cpp:67: ".
_SOURCE_LOCATION = re.compile(r"^Error in .*? at \S+:\d+: ")


def from_faiss(path: Any, device: DeviceChoice = None) -> FlatIndex | IvfIndex:
    """Copy a FAISS ``IndexFlat`` or ``IndexIVFFlat``, which may be inside an ``IndexIDMap``.

    The copy gives the same ids and scores. For IVF, it also has the same centroids, lists and ``nprobe``.

    :param path: a file from ``faiss.write_index``, or the FAISS index itself.
    :param device: the device that holds and searches the new index, as for `FlatIndex`.
    :returns: a `FlatIndex` or an `IvfIndex`.
    :raises InputError: if the index is of another kind or has another metric, which the message names; if two
        rows have the same id; or if it has a setting under which FAISS would search other rows than the copy.
    :raises IndexFileError: if FAISS cannot read the file.
    """
    outermost = _read_index(checked_path(path)) if isinstance(path, str | bytes | os.PathLike) else path
    source = faiss.downcast_index(outermost) if isinstance(outermost, faiss.Index) else outermost
    id_map = None
    if type(source).__name__ in _ID_MAP_CLASSES:
        id_map = faiss.vector_to_array(source.id_map)
        source = faiss.downcast_index(source.index)

    class_name = type(source).__name__
    if class_name not in (*_FLAT_CLASSES, "IndexIVFFlat"):
        raise InputError(
            f"from_faiss takes IndexFlat and IndexIVFFlat, also inside IndexIDMap, but not {class_name}. Add "
            "the original vectors to a new index instead."
        )
    metric = _METRICS.get(source.metric_type)
    if metric is None:
        metric_name = _metric_name(source.metric_type)
        raise InputError(f"from_faiss takes METRIC_L2 and METRIC_INNER_PRODUCT, but not {metric_name}.")

    if class_name in _FLAT_CLASSES:
        return _copy_flat(source, id_map, metric, device)
    return _copy_ivf(source, id_map, metric, device)


def _read_index(path: str) -> Any:
    """Read a FAISS index of any kind from a file."""
    with open_regular(path) as file:
        try:
            return faiss.read_index(faiss.PyCallbackIOReader(file.read))
        except (RuntimeError, MemoryError) as error:
            # A binary index cannot be converted, but once it has been read the caller can refuse it by name.
            file.seek(0)
            with suppress(RuntimeError, MemoryError):
                return faiss.read_index_binary(faiss.PyCallbackIOReader(file.read))
            cause = _SOURCE_LOCATION.sub("", str(error))
            raise IndexFileError(f"FAISS cannot read {path}: {cause}") from None


def _metric_name(metric_type: int) -> str:
    """Return the name of FAISS's constant for a metric, such as "METRIC_L1"."""
    names = (name for name in dir(faiss) if name.startswith("METRIC_"))
    return next(name for name in names if getattr(faiss, name) == metric_type)


def _copy_flat(source: Any, id_map: Ids | None, metric: str, device: DeviceChoice) -> FlatIndex:
    index = FlatIndex(source.d, metric=metric, device=device)
    with close_on_failure(index):
        if source.ntotal:
            values = faiss.rev_swig_ptr(source.get_xb(), source.ntotal * source.d)
            index.add(values.reshape(-1, source.d), id_map)
    return index


def _copy_ivf(source: Any, id_map: Ids | None, metric: str, device: DeviceChoice) -> IvfIndex:
    """Copy an ``IndexIVFFlat``. Each row stays in the list in which FAISS has put it."""
    coarse_quantizer = faiss.downcast_index(source.quantizer)
    if source.max_codes:
        raise InputError("from_faiss cannot keep max_codes, as whole lists are searched. Set it to 0 first.")
    if coarse_quantizer.metric_type != source.metric_type and source.nprobe < source.nlist:
        raise InputError(
            "The coarse quantizer has another metric than the index, so FAISS probes other lists than an "
            "IvfIndex would. Set nprobe to nlist before importing it, and call tune afterwards."
        )

    nprobe = min(source.nprobe, source.nlist)
    index = IvfIndex(source.d, metric=metric, n_list=source.nlist, nprobe=nprobe, device=device)
    if not source.is_trained:
        return index
    with close_on_failure(index):
        index.train(centroids=coarse_quantizer.reconstruct_n(0, source.nlist))
        vectors, ids, list_numbers = _read_inverted_lists(source, id_map)
        index._add_to_lists(vectors, ids, list_numbers)
    return index


def _read_inverted_lists(source: Any, id_map: Ids | None) -> tuple[NDArray[Any], Ids, NDArray[Any]]:
    """Return the vectors in an IVF index's lists, with the id and the list number of each.

    FAISS does not keep the order in which rows were added. They are sorted by the ids in its lists, which is
    the likeliest order. Under an ``id_map``, those ids are positions in the map.
    """
    lists = source.invlists
    sizes = [lists.list_size(number) for number in range(source.nlist)]
    filled_lists = np.flatnonzero(sizes).tolist()
    # A row's *member* number is its position in all the lists, taken one after another.
    offsets = np.cumsum([0, *sizes]).tolist()
    members = {number: slice(offsets[number], offsets[number + 1]) for number in filled_lists}

    member_ids = np.empty(sum(sizes), np.int64)
    vectors = np.empty((sum(sizes), source.d), np.float32)
    for number in filled_lists:
        member_ids[members[number]] = faiss.rev_swig_ptr(lists.get_ids(number), sizes[number])
    if id_map is not None and not np.array_equal(np.sort(member_ids), np.arange(len(id_map))):
        raise InputError(
            "The IndexIDMap no longer matches the IndexIVFFlat inside it, as after remove_ids, so FAISS "
            "itself gives wrong ids. Add the original vectors to a new index instead."
        )

    member_of_row = member_ids.argsort(kind="stable")
    row_of_member = member_of_row.argsort()
    for number in filled_lists:
        list_bytes = faiss.rev_swig_ptr(lists.get_codes(number), FLOAT32_BYTES * source.d * sizes[number])
        vectors[row_of_member[members[number]]] = list_bytes.view(np.float32).reshape(-1, source.d)

    list_numbers = np.arange(source.nlist).repeat(sizes)[member_of_row]
    ids = member_ids[member_of_row]
    if id_map is not None:
        ids = id_map[ids]
    return vectors, ids, list_numbers
