"""Files of named arrays: .npz, HDF5 and safetensors. A 2-D array holds vectors, and a 1-D one is a column."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.blocks import slices
from .._util.extras import optional
from .._util.files import INDEX_FORMAT, data_offset
from .._util.ids import new_ids
from ..errors import InputError
from .binary import NpyHeader, as_rows
from .layout import ID_NAMES, FileRows, Layout, listed
from .spool import Spool, file_bytes

HDF5_START = b"\x89HDF\r\n\x1a\n"
BLOCK_BYTES = 2**24  # Read at a time
BLOCK_VALUES = BLOCK_BYTES // 4


def _chosen(
    shapes: Mapping[str, tuple[int, ...]], read: Callable[[str], NDArray[Any]], layout: Layout
) -> FileRows:
    layout.require_names(shapes)
    if (name := layout.vector_column([each for each, shape in shapes.items() if len(shape) == 2])) is None:
        raise InputError(f"it has no 2-D array among {listed(shapes)}.")
    values = as_rows(read(name))
    # Ids that nobody has named may well belong to another of its 2-D arrays.
    fitting = [each for each, shape in shapes.items() if shape == (len(values),)]
    has_others = sum(len(shape) == 2 for shape in shapes.values()) > 1
    columns = fitting if has_others else [each for each, shape in shapes.items() if len(shape) == 1]
    id_name = layout.ids_among(columns) if columns or isinstance(layout.id_column, str) else None
    for each in (id_name, *layout.attributes):
        if each is not None and each not in fitting:
            raise InputError(
                f"its {each!r:.60} has the shape {shapes[each]}, but there are {len(values):,} vectors."
            )
    ids = None if id_name is None else new_ids(read(id_name), len(values))[0].tolist()
    return FileRows(
        values, ids, attributes={each: _texts(np.array(read(each))) for each in layout.attributes}
    )


def _texts(column: NDArray[Any]) -> NDArray[Any]:
    """HDF5 gives its strings as bytes."""
    return new_ids(column, len(column))[0] if column.dtype.kind in "SO" else column


def npz(path: str, layout: Layout) -> FileRows:
    try:
        with zipfile.ZipFile(path) as archive:
            members = _npy_members(archive)
            if not members:
                raise InputError("it is an archive or a workbook. Pass vectors, as .npy or CSV.")
            if _is_index(archive):
                raise InputError("it is an index. Open it with load_index, or pass vectors.")
            shapes = {name: _npz_shape(archive, each) for name, each in members.items()}
            return _chosen(shapes, lambda name: _npz_array(path, archive, members[name]), layout)
    except (zipfile.BadZipFile, EOFError, zlib.error, NotImplementedError, RuntimeError) as error:
        raise InputError(f"it is a damaged archive or workbook: {error}.") from error


def _is_index(archive: zipfile.ZipFile) -> bool:
    """An index's file is an .npz too, but its arrays lack what its header says of them."""
    if "header.npy" not in archive.namelist():
        return False
    with archive.open("header.npy") as header:
        return f'"{INDEX_FORMAT}"'.encode() in header.read(2**16)


def _npy_members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    return {each.filename[:-4]: each for each in archive.infolist() if each.filename.endswith(".npy")}


def _npz_shape(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> tuple[int, ...]:
    """An array of objects is no fault until it is asked for."""
    with archive.open(member) as file:
        return NpyHeader.read(file, member.file_size, allows_objects=True).shape


def _npz_array(path: str, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    with archive.open(member) as file, Spool(np.uint8) as spool:
        header, is_stored = NpyHeader.read(file, member.file_size), member.compress_type == zipfile.ZIP_STORED
        _pass_through(file, None if is_stored else spool)
        if not is_stored and header.start < member.file_size:
            return header.array(spool.rows(1))
    with open(path, "rb") as whole:
        start = data_offset(whole, member) + header.start
    return header.array(file_bytes(path, start, member.file_size - header.start))


def _pass_through(file: Any, spool: Spool | None) -> None:
    """Reading a member to its end verifies its checksum."""
    for block in iter(partial(file.read, BLOCK_BYTES), b""):
        if spool:
            spool.append(block)


def hdf5(path: str, layout: Layout) -> FileRows:
    h5py = optional("h5py", "hdf5")

    def read(name: str) -> NDArray[Any]:
        dataset = file[name]
        if dataset.ndim != 2 or dataset.dtype.kind not in "fiub" or not dataset.size:
            return np.asarray(dataset[()])
        offset = dataset.id.get_offset()  # Only a contiguous one has one.
        is_written = dataset.id.get_storage_size() == dataset.nbytes
        if offset is None or not is_written or dataset.id.get_type() != h5py.h5t.py_create(dataset.dtype):
            return _spooled(dataset, dataset.shape, dataset.dtype)
        data = file_bytes(dataset.file.filename, offset, dataset.nbytes)  # A link may lead to another file.
        return np.ndarray(dataset.shape, dataset.dtype, data)

    try:
        with h5py.File(path, "r") as file:
            layout = layout._replace(column=layout.column and layout.column.lstrip("/"))
            # Of a dataset's several names, the one that the user may mean counts.
            preferred = (name for name in (*layout.named, layout.usual) if name in file)
            shapes = _dataset_shapes(
                file, [*preferred, *sorted(file, key=lambda name: name not in ID_NAMES)], set()
            )
            metric = file.attrs.get("distance")  # As ann-benchmarks writes it
            return _chosen(shapes, read, layout)._replace(metric=metric if isinstance(metric, str) else None)
    except (OSError, RuntimeError, KeyError) as error:
        raise InputError(f"it cannot be read as HDF5: {error}") from error


def _dataset_shapes(file: Any, paths: list[str], seen: set[Any]) -> dict[str, tuple[int, ...]]:
    """Find the datasets at or under some paths of an HDF5 file. It follows links, and visits each once."""
    shapes: dict[str, tuple[int, ...]] = {}
    for path in paths:
        item = file.get(path)
        if item is None or item.id in seen:
            continue
        seen.add(item.id)
        if hasattr(item, "keys"):
            shapes |= _dataset_shapes(file, [f"{path}/{name}" for name in item], seen)
        elif hasattr(item, "shape"):
            shapes[path] = item.shape or ()
    return shapes


def safetensors(path: str, layout: Layout) -> FileRows:
    library, bfloat16 = optional("safetensors", "safetensors"), optional("ml_dtypes", "safetensors").bfloat16

    def read(name: str) -> NDArray[Any]:
        if len(shape := shapes[name]) != 2 or not all(shape):
            whole = file.get_tensor(name)
            return np.asarray(whole, np.float32 if whole.dtype == bfloat16 else None)
        dtype = (tensor := file.get_slice(name))[:1].dtype
        return _spooled(tensor, shape, np.dtype(np.float32) if dtype == bfloat16 else dtype)

    try:
        with library.safe_open(path, framework="numpy") as file:
            shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
            return _chosen(shapes, read, layout)
    # The last two come from a dtype that NumPy lacks.
    except (library.SafetensorError, TypeError, AttributeError) as error:
        raise InputError(f"it cannot be read as safetensors: {error}") from error


def _spooled(source: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    with Spool(dtype) as spool:
        _copy_rows(source, shape, spool)
        return spool.rows(shape[1])


def _copy_rows(source: Any, shape: tuple[int, ...], spool: Spool) -> None:
    for part in slices(shape[0], BLOCK_VALUES // shape[1] or 1):
        spool.append(source[part])
