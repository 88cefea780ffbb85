"""The container of an index file: named arrays in an uncompressed .npz archive. docs/files.md has the format.

Arrays are written and read a block at a time, so that none has to be in memory as a whole. In the file, each
is little-endian and in C order, with an NPY 1.0 header.
"""

from __future__ import annotations

import math
import os
import re
import struct
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, BinaryIO, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._util.blocks import split_ranges
from ..._util.files import NPY_MAGIC, ZIP_MAGIC, zip_member_offset
from ...errors import IndexFileError
from .mapped import Extent, MappedIndexFile

BLOCK_BYTES = 2**24  # Arrays are read in blocks of about this size, to bound the memory.
# The largest zip directory that is read. An index's takes under a kilobyte. The rest is for arrays that users
# add.
MAX_DIRECTORY_BYTES = 2**20
MAX_NPY_HEADER_BYTES = 1024  # The header of an array in an index file is far shorter than this.

_ZIP_SYSTEM_UNIX = 3  # The zip format's code for a member that was created on Unix.
_NPY_1_0_START = NPY_MAGIC + b"\x01\x00"
_NPY_PREFIX = struct.Struct("<8sH")  # An array starts with `_NPY_1_0_START` and the length of its header.
# An array's header, such as "{'descr': '<f4', 'fortran_order': False, 'shape': (3, 2), }" padded with spaces.
# The groups are the dtype and the shape.
_NPY_HEADER = re.compile(rb"\{'descr': '([<|]\w+)', 'fortran_order': False, 'shape': \(([\d, ]*)\), \} *\n")
# zipfile may raise any of these for a damaged archive.
_DECODING_ERRORS = (zipfile.BadZipFile, EOFError, ValueError, struct.error, RuntimeError, OverflowError)


class Writer:
    """Writes arrays to an archive. Use it in a ``with`` block, whose end completes the archive."""

    def __init__(self, file: BinaryIO) -> None:
        self._archive = zipfile.ZipFile(file, "w")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            self._archive.close()
            return
        with suppress(OSError, ValueError):  # A failure to close must not hide the error that came first.
            self._archive.close()

    def write_array(self, name: str, array: NDArray[Any]) -> None:
        """Write an array that is in memory as a whole."""
        self.write_blocks(name, array.shape, array.dtype, [array])

    def write_blocks(
        self, name: str, shape: tuple[int, ...], dtype: DTypeLike, blocks: Iterable[NDArray[Any]]
    ) -> None:
        """Write one array from consecutive ``blocks`` of its rows, which must add up to ``shape``."""
        file_dtype = _little_endian(dtype)
        # With a ZipInfo's fixed date, and Unix as its system everywhere, equal indexes give equal files.
        info = zipfile.ZipInfo(f"{name}.npy")
        info.create_system = _ZIP_SYSTEM_UNIX
        with self._archive.open(info, "w", force_zip64=True) as member:
            header = {"descr": file_dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(member, header)
            for block in blocks:
                member.write(np.ascontiguousarray(block, file_dtype).reshape(-1).view(np.uint8).data)


class _LimitedFile:
    """Wraps a file, and refuses any single read of more than ``limit`` bytes.

    zipfile reads an archive's whole directory at once, and trusts the size that the archive's footer claims.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.seek = file.seek
        self.tell = file.tell
        self.seekable = file.seekable
        self.limit: float = MAX_DIRECTORY_BYTES

    def read(self, size: int = -1) -> bytes:
        if size > self.limit:
            raise ValueError(f"its directory claims {size:,} bytes, and the limit is {self.limit:,}")
        return self._file.read(size)


class Reader:
    """Reads arrays from an archive that may be damaged, and reports any damage as an `IndexFileError`.

    No size that the file declares is trusted until the file has been seen to hold that much. ``label`` names
    the file in error messages. The caller owns ``file``, and must keep it open while the reader is in use.
    """

    def __init__(self, file: BinaryIO, label: str) -> None:
        self._file = file
        self._label = label
        self._file_size = file.seek(0, os.SEEK_END)

        file.seek(0)
        first_bytes = file.read(len(NPY_MAGIC))
        if not first_bytes:
            raise self.make_error("is empty")
        if first_bytes.startswith(NPY_MAGIC):
            raise self.make_error(
                "is not an index file but a NumPy array. Load it with NumPy and add it to an index"
            )
        # A file that ends within the signature passes this test, and is reported as truncated below.
        if not ZIP_MAGIC.startswith(first_bytes[: len(ZIP_MAGIC)]):
            raise self.make_error("is not an index file, or its start is damaged")

        limited_file = _LimitedFile(file)
        with self._translate_errors("is truncated, or its end is damaged"):
            self._archive = zipfile.ZipFile(limited_file)
        limited_file.limit = math.inf  # From here on, `_open_array` bounds the reads.

    def make_error(self, problem: str) -> IndexFileError:
        """Return the error to raise for a ``problem``, a phrase such as "is empty" that follows the label."""
        return IndexFileError(f"{self._label} {problem}.")

    def make_damage_error(self, detail: str) -> IndexFileError:
        """Return the error to raise for a damaged file."""
        return self.make_error(f"is damaged: {detail}")

    def __contains__(self, name: str) -> bool:
        return f"{name}.npy" in self._archive.NameToInfo

    @contextmanager
    def _translate_errors(self, problem: str) -> Iterator[None]:
        """Turn any of `_DECODING_ERRORS` into an `IndexFileError` that states ``problem`` and its cause."""
        try:
            yield
        except _DECODING_ERRORS as error:
            message = str(error)
            if "CRC" in message:
                cause = "its checksum does not match"
            elif message:
                cause = message[:200]
            else:  # zipfile's EOFError has no message.
                cause = "it ends early"
            raise self.make_error(f"{problem}: {cause}") from error

    @contextmanager
    def _open_array(self, name: str, dtype: DTypeLike) -> Iterator[tuple[IO[bytes], tuple[int, ...]]]:
        """Yield a stream of an array's values and the array's shape, having checked that the two agree.

        A `ValueError` that the caller's block raises is also reported as damage in this array.
        """
        if name not in self:
            raise self.make_damage_error(f"it has no array {name!r}")
        info = self._archive.getinfo(f"{name}.npy")
        file_dtype = _little_endian(dtype)
        if info.compress_type != zipfile.ZIP_STORED:
            raise self.make_error(f"is damaged or has been repacked: {name!r} is compressed")
        fits_in_file = 0 <= info.header_offset <= self._file_size - info.file_size
        if not fits_in_file or info.file_size != info.compress_size:
            raise self.make_damage_error(
                f"{name!r} claims {info.file_size:,} bytes, which the file does not have"
            )

        with self._translate_errors(f"is damaged in {name!r}"), self._archive.open(info) as member:
            signature, header_bytes = _NPY_PREFIX.unpack(member.read(_NPY_PREFIX.size))
            if signature != _NPY_1_0_START or header_bytes > MAX_NPY_HEADER_BYTES:
                raise ValueError("it does not start as an array does")
            shape = _parse_shape(member.read(header_bytes), file_dtype)
            value_bytes = math.prod(shape) * file_dtype.itemsize
            if _NPY_PREFIX.size + header_bytes + value_bytes != info.file_size:
                raise ValueError(f"it claims the shape {shape}, but has {info.file_size:,} bytes")
            yield member, shape

    def require_array(self, name: str, dtype: DTypeLike, shape: tuple[int, ...]) -> None:
        """Raise unless the file has an array of this name, dtype and shape. Its values are not read."""
        with self._open_array(name, dtype) as (_, actual_shape):
            if actual_shape != shape:
                raise ValueError(f"its shape is {actual_shape}, but the header claims {shape}")

    def count_values(self, name: str, dtype: DTypeLike) -> int:
        """Return the number of values in an array, without reading them."""
        with self._open_array(name, dtype) as (_, shape):
            return math.prod(shape)

    def map_rows(self, name: str, dtype: DTypeLike) -> MappedIndexFile:
        """Map a 2-D array where it lies in the file. Its checksum is not verified here."""
        with self._open_array(name, dtype) as (_, (count, dim)):
            info = self._archive.getinfo(f"{name}.npy")
            start = zip_member_offset(self._file, info)
        stop = start + info.file_size
        if stop > self._file_size:
            raise self.make_damage_error(
                f"{name!r} claims {info.file_size:,} bytes, which the file does not have"
            )

        row_bytes = dim * np.dtype(dtype).itemsize
        extent = Extent(start=start, rows_start=stop - count * row_bytes, stop=stop, checksum=info.CRC)
        return MappedIndexFile(self._label, self._file.fileno(), extent, row_bytes)

    def read_array(self, name: str, dtype: DTypeLike, shape: tuple[int, ...]) -> NDArray[Any]:
        """Read a whole array, which must have this dtype and shape."""
        self.require_array(name, dtype, shape)
        if math.prod(shape) * np.dtype(dtype).itemsize > BLOCK_BYTES:
            # A sparse file can have any size, so a first pass verifies the checksum before much is allocated.
            for _ in self.read_blocks(name, dtype):
                pass
        no_rows = np.empty((0, *shape[1:]), dtype)  # An empty array has no blocks, and concatenate needs one.
        return np.concatenate([no_rows, *self.read_blocks(name, dtype)])

    def read_blocks(self, name: str, dtype: DTypeLike) -> Iterator[NDArray[Any]]:
        """Yield an array's rows in blocks. If its checksum is wrong, raise in place of the last block."""
        file_dtype = _little_endian(dtype)
        with self._open_array(name, dtype) as (member, shape):
            row_shape = shape[1:]
            row_bytes = math.prod(row_shape) * file_dtype.itemsize
            block_rows = max(BLOCK_BYTES // row_bytes, 1)
            for rows in split_ranges(shape[0], block_rows):
                values = np.frombuffer(member.read(len(rows) * row_bytes), file_dtype)
                yield values.reshape(len(rows), *row_shape).astype(dtype, copy=False)


def _little_endian(dtype: DTypeLike) -> np.dtype[Any]:
    return np.dtype(dtype).newbyteorder("<")


def _parse_shape(header: bytes, dtype: np.dtype[Any]) -> tuple[int, ...]:
    """Return the shape in an array's header, or raise `ValueError` unless it has this dtype and C order."""
    # NumPy's own parser evaluates the text, and raises or warns in many ways if the text is damaged.
    match = _NPY_HEADER.fullmatch(header)
    if not match or match[1].decode() != dtype.str:
        raise ValueError(f"it is not an array of {dtype.name} in C order")
    return tuple(int(length) for length in match[2].split(b",") if length)
