"""Readers for files of named arrays: .npz, HDF5 and safetensors.

A 2-D array holds vectors, and a 1-D array is a column of ids or of an attribute. Each reader lists its
arrays' shapes, and `_read_chosen_arrays` then reads only those that are needed.
"""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._util.blocks import split_slices
from .._util.extras import import_optional
from .._util.files import INDEX_FORMAT, zip_member_offset
from .._util.ids import parse_new_ids
from ..errors import InputError
from .binary import NpyHeader, as_rows
from .layout import ID_NAMES, FileRows, Layout, format_names
from .spool import Spool, read_or_map

HDF5_START = b"\x89HDF\r\n\x1a\n"
BLOCK_BYTES = 2**24  # An array that cannot be mapped is copied in blocks of this size, to bound the memory.
BLOCK_VALUES = BLOCK_BYTES // 4  # The same block size, counted in float32 values.
MAX_INDEX_HEADER_BYTES = 2**16  # The most that the header of an index file can take.

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]  # The shape of each array in a file, by its name.


def _read_chosen_arrays(
    shapes: Shapes, read_array: Callable[[str], NDArray[Any]], layout: Layout
) -> FileRows:
    """Choose the arrays that hold the vectors, ids and attributes, and read each with ``read_array``."""
    layout.require_columns_exist(shapes)
    matrices = [name for name, shape in shapes.items() if len(shape) == 2]
    vector_name = layout.choose_vector_column(matrices)
    if vector_name is None:
        raise InputError(f"it has no 2-D array among {format_names(shapes)}.")
    values = as_rows(read_array(vector_name))
    count = len(values)

    if len(matrices) > 1:
        # A column of another length may well belong to another matrix, so it is not taken for the ids.
        id_candidates = [name for name, shape in shapes.items() if shape == (count,)]
    else:
        id_candidates = [name for name, shape in shapes.items() if len(shape) == 1]
    # An array that the user has named is chosen even if it is no candidate. Its shape is checked below.
    are_ids_named = isinstance(layout.id_column, str)
    id_name = layout.choose_id_column(id_candidates) if id_candidates or are_ids_named else None

    for name in (id_name, *layout.attributes):
        if name is not None and shapes[name] != (count,):
            raise InputError(
                f"its {name!r:.60} has the shape {shapes[name]}, but there are {count:,} vectors."
            )
    ids = None
    if id_name is not None:
        id_array, _ = parse_new_ids(read_array(id_name), count)
        ids = id_array.tolist()
    attributes = {name: _decode_strings(np.array(read_array(name))) for name in layout.attributes}
    return FileRows(values, ids, attributes=attributes)


def _decode_strings(column: NDArray[Any]) -> NDArray[Any]:
    """Decode a column of bytes, which is how HDF5 returns strings. Other columns are returned as they are."""
    if column.dtype.kind not in "SO":
        return column
    strings, _ = parse_new_ids(column, len(column))  # The parser for ids decodes bytes as UTF-8.
    return strings


def read_npz(path: str, layout: Layout) -> FileRows:
    try:
        with zipfile.ZipFile(path) as archive:
            members = _npy_members(archive)
            if not members:
                raise InputError("it is an archive or a workbook. Pass vectors, as .npy or CSV.")
            if _is_index(archive):
                raise InputError("it is an index. Open it with load_index, or pass vectors.")

            def read_array(name: str) -> NDArray[Any]:
                return _read_member(path, archive, members[name])

            shapes = {name: _read_member_shape(archive, member) for name, member in members.items()}
            return _read_chosen_arrays(shapes, read_array, layout)
    except (zipfile.BadZipFile, EOFError, zlib.error, NotImplementedError, RuntimeError) as error:
        raise InputError(f"it is a damaged archive or workbook: {error}.") from error


def _is_index(archive: zipfile.ZipFile) -> bool:
    """Tell whether an archive is a saved index.

    Such a file is an .npz too, but reading its arrays alone would lose what its header says about them.
    """
    if "header.npy" not in archive.namelist():
        return False
    with archive.open("header.npy") as header:
        return f'"{INDEX_FORMAT}"'.encode() in header.read(MAX_INDEX_HEADER_BYTES)


def _npy_members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """Return the members of an archive that are arrays, by the array's name."""
    return {
        member.filename.removesuffix(".npy"): member
        for member in archive.infolist()
        if member.filename.endswith(".npy")
    }


def _read_member_shape(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> tuple[int, ...]:
    with archive.open(member) as file:
        # An array of pickled objects is an error only if its values are needed.
        return NpyHeader.read(file, member.file_size, allows_objects=True).shape


def _read_member(path: str, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    """Read an array of an .npz file, and verify its checksum.

    A compressed array is unpacked into a spool. An uncompressed one is read or mapped where it lies.
    """
    is_compressed = member.compress_type != zipfile.ZIP_STORED
    with archive.open(member) as file, Spool(np.uint8) as spool:
        header = NpyHeader.read(file, member.file_size)
        value_bytes = member.file_size - header.values_offset
        _read_to_end(file, spool if is_compressed else None)
        if is_compressed and value_bytes > 0:
            return header.view(spool.to_matrix(1))

    with open(path, "rb") as archive_file:
        start = zip_member_offset(archive_file, member) + header.values_offset
    return header.view(read_or_map(path, start, value_bytes))


def _read_to_end(file: Any, spool: Spool | None) -> None:
    """Read the rest of an archive's member, which verifies its checksum. Keep the bytes in any ``spool``."""
    while block := file.read(BLOCK_BYTES):
        if spool is not None:
            spool.append(block)


def read_hdf5(path: str, layout: Layout) -> FileRows:
    h5py = import_optional("h5py", "hdf5")
    if layout.column is not None:
        layout = layout._replace(column=layout.column.lstrip("/"))

    try:
        with h5py.File(path, "r") as file:

            def read_array(name: str) -> NDArray[Any]:
                return _read_dataset(h5py, file[name])

            shapes = _find_datasets(file, _paths_by_preference(file, layout), seen=set())
            metric = file.attrs.get("distance")  # ann-benchmarks names its metric in this attribute.
            rows = _read_chosen_arrays(shapes, read_array, layout)
            return rows._replace(metric=metric if isinstance(metric, str) else None)
    except (OSError, RuntimeError, KeyError) as error:
        raise InputError(f"it cannot be read as HDF5: {error}") from error


def _paths_by_preference(file: Any, layout: Layout) -> list[str]:
    """List the paths at which to look for datasets, starting with those that the user may mean.

    Links can give a dataset several names, of which `_find_datasets` keeps only the first.
    """
    requested = [name for name in (*layout.named_columns, layout.default_column) if name in file]
    top_level_with_ids_first = sorted(file, key=lambda name: name not in ID_NAMES)
    return requested + top_level_with_ids_first


def _find_datasets(file: Any, paths: list[str], seen: set[Any]) -> dict[str, tuple[int, ...]]:
    """Return the shape of each dataset at or under some ``paths`` of an HDF5 file, by its path.

    Links are followed. ``seen`` collects the objects that have been visited, so that each is visited once.
    """
    shapes: dict[str, tuple[int, ...]] = {}
    for path in paths:
        item = file.get(path)
        if item is None or item.id in seen:
            continue
        seen.add(item.id)
        is_group = hasattr(item, "keys")
        if is_group:
            shapes |= _find_datasets(file, [f"{path}/{name}" for name in item], seen)
        elif hasattr(item, "shape"):
            shapes[path] = item.shape or ()  # An empty dataset has the shape None.
    return shapes


def _read_dataset(h5py: Any, dataset: Any) -> NDArray[Any]:
    """Read an HDF5 dataset. A matrix that is stored as NumPy would hold it is read or mapped in place."""
    is_numeric_matrix = dataset.ndim == 2 and dataset.dtype.kind in "fiub" and dataset.size
    if not is_numeric_matrix:
        return np.asarray(dataset[()])

    offset = dataset.id.get_offset()  # This is None unless the dataset is contiguous.
    is_written = dataset.id.get_storage_size() == dataset.nbytes
    if offset is None or not is_written or not _is_stored_as_numpy_dtype(h5py, dataset):
        return _copy_matrix(dataset, dataset.shape, dataset.dtype)

    # A link may have led to another file than the one that was opened.
    data = read_or_map(dataset.file.filename, offset, dataset.nbytes)
    return np.ndarray(dataset.shape, dataset.dtype, data)


def _is_stored_as_numpy_dtype(h5py: Any, dataset: Any) -> bool:
    """Tell whether a dataset's type in the file is exactly its NumPy dtype, so that h5py converts nothing."""
    return bool(dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype))


def read_safetensors(path: str, layout: Layout) -> FileRows:
    """Read a safetensors file. bfloat16 becomes float32."""
    safetensors = import_optional("safetensors", "safetensors")
    bfloat16 = import_optional("ml_dtypes", "safetensors").bfloat16

    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118

            def read_array(name: str) -> NDArray[Any]:
                return _read_tensor(file, name, shapes[name], bfloat16)

            return _read_chosen_arrays(shapes, read_array, layout)
    # The library raises TypeError or AttributeError for a dtype that NumPy lacks.
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise InputError(f"it cannot be read as safetensors: {error}") from error


def _read_tensor(file: Any, name: str, shape: tuple[int, ...], bfloat16: Any) -> NDArray[Any]:
    """Read a tensor of a safetensors file. A matrix is copied in blocks, and anything else at once."""
    if len(shape) != 2 or 0 in shape:
        tensor = file.get_tensor(name)
        return np.asarray(tensor, np.float32 if tensor.dtype == bfloat16 else None)
    lazy_tensor = file.get_slice(name)
    dtype = lazy_tensor[:1].dtype
    return _copy_matrix(lazy_tensor, shape, np.dtype(np.float32) if dtype == bfloat16 else dtype)


def _copy_matrix(source: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Copy a lazy matrix, which reads its rows when it is sliced, into memory or a mapped temporary file."""
    with Spool(dtype) as spool:
        _append_in_blocks(source, shape, spool)
        return spool.to_matrix(shape[1])


def _append_in_blocks(source: Any, shape: tuple[int, ...], spool: Spool) -> None:
    count, dim = shape
    block_rows = max(BLOCK_VALUES // dim, 1)
    for block in split_slices(count, block_rows):
        spool.append(source[block])
