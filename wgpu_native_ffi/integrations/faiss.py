"""Converting a FAISS index to one of this package's. FAISS itself reads its files.

``faiss.rev_swig_ptr`` and ``faiss.downcast_index`` return views of memory that the outermost FAISS index
owns, so that index must stay referenced until the copy is complete.
"""

from __future__ import annotations

import os
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.closing import close_on_failure
from .._util.extras import requires_extra
from .._util.files import checked_path, open_regular
from .._util.ids import Ids
from ..compute.choice import DeviceChoice
from ..errors import IndexFileError, InputError
from ..search.binary import BinaryIndex
from ..search.flat import FlatIndex
from ..search.ivf import IvfIndex

with requires_extra("faiss"):
    import faiss

_FLAT_CLASSES = ("IndexFlat", "IndexFlatL2", "IndexFlatIP")
_REFINE_CLASSES = ("IndexRefine", "IndexRefineFlat")  # These rescore one index's hits with a second index.
# These wrap another index, and give ids to its rows.
_ID_MAP_CLASSES = ("IndexIDMap", "IndexIDMap2", "IndexBinaryIDMap", "IndexBinaryIDMap2")
_BINARY_FILE_START = b"IB"  # A file starts with a code for its class, such as "IBxF" for IndexBinaryFlat.
_METRICS = {faiss.METRIC_L2: "sqeuclidean", faiss.METRIC_INNER_PRODUCT: "dot"}
FLOAT32_BYTES = 4
_REBUILD_ADVICE = "Add the original vectors to a new index instead."

# The place in FAISS's source with which its messages start, such as "Error in read_index() at io.cpp:67: ".
_SOURCE_LOCATION = re.compile(r"^Error in .*? at \S+:\d+: ")


def from_faiss(path: Any, device: DeviceChoice = None) -> FlatIndex | IvfIndex | BinaryIndex:
    """Copy a FAISS index that holds exact vectors, with its ids. It may be inside an ``IndexIDMap``.

    ``IndexFlat``, ``IndexIVFFlat`` and ``IndexBinaryFlat`` give a copy with the same ids and scores. For IVF,
    it also has the same centroids, lists and ``nprobe``. ``IndexHNSWFlat`` and ``IndexRefineFlat`` give a
    `FlatIndex` of their vectors, which also finds the neighbours that FAISS misses.

    :param path: a file from ``faiss.write_index`` or ``faiss.write_index_binary``, or the FAISS index itself.
    :param device: the device that holds and searches the new index, as for `FlatIndex`.
    :returns: a `FlatIndex`, an `IvfIndex` or a `BinaryIndex`.
    :raises InputError: if the index is of another kind or has another metric, which the message names; if two
        rows have the same id; or if it has a setting under which FAISS would search other rows than the copy.
    :raises IndexFileError: if FAISS cannot read the file.
    """
    outermost = _read_index(checked_path(path)) if isinstance(path, str | bytes | os.PathLike) else path
    source, id_map = _unwrap_id_map(_downcast(outermost))

    class_name = type(source).__name__
    if class_name == "IndexBinaryFlat":
        return _copy_binary(source, id_map, device)
    if class_name == "IndexIVFFlat":
        return _copy_ivf(source, id_map, _convert_metric(source), device)
    storage = _find_flat_storage(source)
    return _copy_flat(storage, id_map, _convert_metric(storage), device)


def _read_index(path: str) -> Any:
    """Read a FAISS index of any kind from a file."""
    with open_regular(path) as file:
        is_binary = file.read(len(_BINARY_FILE_START)) == _BINARY_FILE_START
        file.seek(0)
        read_index = faiss.read_index_binary if is_binary else faiss.read_index
        try:
            return read_index(faiss.PyCallbackIOReader(file.read))
        except (RuntimeError, MemoryError) as error:
            cause = _SOURCE_LOCATION.sub("", str(error))
            raise IndexFileError(f"FAISS cannot read {path}: {cause}") from None


def _downcast(index: Any) -> Any:
    """Return a FAISS index as an object of its real class. Return anything else as it is."""
    if isinstance(index, faiss.IndexBinary):
        return faiss.downcast_IndexBinary(index)
    return faiss.downcast_index(index) if isinstance(index, faiss.Index) else index


def _unwrap_id_map(source: Any) -> tuple[Any, Ids | None]:
    """Return the index inside an ``IndexIDMap`` with its rows' ids, or any other index with None."""
    if type(source).__name__ not in _ID_MAP_CLASSES:
        return source, None
    id_map = faiss.vector_to_array(source.id_map)
    inner = _downcast(source.index)
    if len(id_map) != inner.ntotal:
        raise InputError(
            f"The IndexIDMap has {len(id_map):,} ids, but the index inside it has {inner.ntotal:,} rows. "
            f"{_REBUILD_ADVICE}"
        )
    return inner, id_map


def _find_flat_storage(source: Any) -> Any:
    """Return the ``IndexFlat`` in which an index keeps its exact vectors. Raise if it has none."""
    description = type(source).__name__
    storage = source
    if description == "IndexHNSWFlat":
        if source.storage is None:
            raise InputError(f"The IndexHNSWFlat was saved without its vectors. {_REBUILD_ADVICE}")
        storage = _downcast(source.storage)
    elif description in _REFINE_CLASSES:
        storage = _downcast(source.refine_index)
        description += f" over {type(storage).__name__}"
        _require_same_search(_downcast(source.base_index), storage)

    if type(storage).__name__ not in _FLAT_CLASSES:
        raise InputError(
            "from_faiss takes IndexFlat, IndexIVFFlat, IndexHNSWFlat, IndexRefineFlat and IndexBinaryFlat, "
            f"also inside IndexIDMap, but not {description}. {_REBUILD_ADVICE}"
        )
    return storage


def _require_same_search(base: Any, storage: Any) -> None:
    """Raise unless the ``base`` of an ``IndexRefine`` approximates an exact search of its ``storage``."""
    if base.ntotal != storage.ntotal:
        raise InputError(
            f"The IndexRefine searches {base.ntotal:,} rows, but has the exact vectors of "
            f"{storage.ntotal:,}. {_REBUILD_ADVICE}"
        )
    if not isinstance(base, faiss.IndexPreTransform):
        return
    for position in range(base.chain.size()):
        transform = faiss.downcast_VectorTransform(base.chain.at(position))
        if isinstance(transform, faiss.NormalizationTransform):
            raise InputError(
                "The IndexRefine normalizes the vectors to find its hits, but not to score them, so either "
                'metric may be meant. Add the original vectors to a new index with metric="cosine", or pass '
                "its refine_index for the metric of its scores."
            )


def _convert_metric(source: Any) -> str:
    """Return this package's name for the metric of a FAISS index. Raise if it has no such metric."""
    if source.metric_type not in _METRICS:
        metric_name = _metric_name(source.metric_type)
        raise InputError(f"from_faiss takes METRIC_L2 and METRIC_INNER_PRODUCT, but not {metric_name}.")
    return _METRICS[source.metric_type]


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


def _copy_binary(source: Any, id_map: Ids | None, device: DeviceChoice) -> BinaryIndex:
    """Copy an ``IndexBinaryFlat``. The order of the bits in a byte does not affect Hamming distances."""
    index = BinaryIndex(source.d, device=device)
    with close_on_failure(index):
        if source.ntotal:
            packed = faiss.rev_swig_ptr(source.xb.data(), source.ntotal * source.code_size)
            index.add(packed.reshape(-1, source.code_size), id_map)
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
            f"itself gives wrong ids. {_REBUILD_ADVICE}"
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
