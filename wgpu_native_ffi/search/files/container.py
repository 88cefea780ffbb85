"""Arrays in an uncompressed .npz file, written and read a block at a time. docs/files.md has the format."""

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

from ..._util.blocks import cut
from ..._util.files import NPY_START, ZIP_START, data_offset
from ...errors import IndexFileError
from .mapped import Extent, SavedFile

BLOCK_BYTES = 2**24
# An index's zip directory takes under a kilobyte. The rest is for arrays that users add.
MAX_DIRECTORY_BYTES = 2**20
_NPY_1_0 = NPY_START + b"\x01\x00"
_NPY_HEADER = re.compile(rb"\{'descr': '([<|]\w+)', 'fortran_order': False, 'shape': \(([\d, ]*)\), \} *\n")
# What zipfile raises for bytes that make no sense
_NONSENSE = (zipfile.BadZipFile, EOFError, ValueError, struct.error, RuntimeError, OverflowError)


class Writer:
    def __init__(self, file: BinaryIO) -> None:
        self._archive = zipfile.ZipFile(file, "w")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with suppress(*([OSError, ValueError] if failure else [])):  # The first failure is the one to tell.
            self._archive.close()

    def array(self, name: str, array: NDArray[Any]) -> None:
        self.blocks(name, array.shape, array.dtype, [array])

    def blocks(
        self, name: str, shape: tuple[int, ...], dtype: DTypeLike, blocks: Iterable[NDArray[Any]]
    ) -> None:
        stored = np.dtype(dtype).newbyteorder("<")
        # With a ZipInfo's fixed date, and Unix as its system everywhere, equal indexes give equal files.
        entry = zipfile.ZipInfo(f"{name}.npy")
        entry.create_system = 3
        with self._archive.open(entry, "w", force_zip64=True) as member:
            header = {"descr": stored.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(member, header)
            for block in blocks:
                member.write(np.ascontiguousarray(block, stored).reshape(-1).view(np.uint8).data)


class _LimitedFile:
    """Refuses reads above ``limit``. zipfile reads the whole directory at once, trusting the footer."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable
        self.limit: float = MAX_DIRECTORY_BYTES

    def read(self, size: int = -1) -> bytes:
        if size > self.limit:
            raise ValueError(f"its directory claims {size:,} bytes, and the limit is {self.limit:,}")
        return self._file.read(size)


class Reader:
    """Trusts no size until the file has been seen to hold that much."""

    def __init__(self, file: BinaryIO, label: str) -> None:
        self._file, self._label, self._size = file, label, file.seek(0, os.SEEK_END)
        file.seek(0)
        start = file.read(len(NPY_START))
        if not start:
            raise self.error("is empty")
        if start.startswith(NPY_START):
            raise self.error(
                "is not an index file but a NumPy array. Load it with NumPy and add it to an index"
            )
        if not ZIP_START.startswith(start[:4]):
            raise self.error("is not an index file, or its start is damaged")
        with self._decoding("is truncated, or its end is damaged"):
            self._archive = zipfile.ZipFile(limited := _LimitedFile(file))
        limited.limit = math.inf  # `_member` bounds the reads from here on.

    def error(self, what: str) -> IndexFileError:
        return IndexFileError(f"{self._label} {what}.")

    def damaged(self, how: str) -> IndexFileError:
        return self.error(f"is damaged: {how}")

    def __contains__(self, name: str) -> bool:
        return f"{name}.npy" in self._archive.NameToInfo

    @contextmanager
    def _decoding(self, what: str) -> Iterator[None]:
        try:
            yield
        except _NONSENSE as error:
            cause = (
                "its checksum does not match" if "CRC" in str(error) else str(error)[:200] or "it ends early"
            )
            raise self.error(f"{what}: {cause}") from error

    @contextmanager
    def _member(self, name: str, dtype: DTypeLike) -> Iterator[tuple[IO[bytes], tuple[int, ...]]]:
        """An array's values, and its shape, which they are known to fill."""
        if name not in self:
            raise self.damaged(f"it has no array {name!r}")
        info, stored = self._archive.getinfo(f"{name}.npy"), np.dtype(dtype).newbyteorder("<")
        if info.compress_type != zipfile.ZIP_STORED:
            raise self.error(f"is damaged or has been repacked: {name!r} is compressed")
        if not 0 <= info.header_offset <= self._size - info.file_size or info.file_size != info.compress_size:
            raise self.damaged(f"{name!r} claims {info.file_size:,} bytes, which the file does not have")
        with self._decoding(f"is damaged in {name!r}"), self._archive.open(info) as member:
            start, length = struct.unpack("<8sH", member.read(10))
            if start != _NPY_1_0 or length > 1024:
                raise ValueError("it does not start as an array does")
            shape = _shape(member.read(length), stored)
            if 10 + length + math.prod(shape) * stored.itemsize != info.file_size:
                raise ValueError(f"it claims the shape {shape}, but has {info.file_size:,} bytes")
            yield member, shape

    def require(self, name: str, dtype: DTypeLike, shape: tuple[int, ...]) -> None:
        with self._member(name, dtype) as (_, found):
            if found != shape:
                raise ValueError(f"its shape is {found}, but the header claims {shape}")

    def length(self, name: str, dtype: DTypeLike) -> int:
        with self._member(name, dtype) as (_, shape):
            return math.prod(shape)

    def mapped(self, name: str, dtype: DTypeLike) -> SavedFile:
        """A 2-D array, where it lies. Its checksum is not verified here."""
        with self._member(name, dtype) as (_, (count, dim)):
            info, row_bytes = self._archive.getinfo(f"{name}.npy"), dim * np.dtype(dtype).itemsize
            start = data_offset(self._file, info)
        extent = Extent(start, (stop := start + info.file_size) - count * row_bytes, stop, info.CRC)
        if stop > self._size:
            raise self.damaged(f"{name!r} claims {info.file_size:,} bytes, which the file does not have")
        return SavedFile(self._label, self._file.fileno(), extent, row_bytes)

    def array(self, name: str, dtype: DTypeLike, shape: tuple[int, ...]) -> NDArray[Any]:
        self.require(name, dtype, shape)
        if math.prod(shape) * np.dtype(dtype).itemsize > BLOCK_BYTES:
            # A sparse file can have any size, so verify the checksum before holding that much.
            for _ in self.blocks(name, dtype):
                pass
        return np.concatenate([np.empty((0, *shape[1:]), dtype), *self.blocks(name, dtype)])

    def blocks(self, name: str, dtype: DTypeLike) -> Iterator[NDArray[Any]]:
        """Some rows at a time. A wrong checksum shows in place of the last."""
        stored = np.dtype(dtype).newbyteorder("<")
        with self._member(name, dtype) as (member, shape):
            row_bytes = math.prod(shape[1:]) * stored.itemsize
            for part in cut(shape[0], BLOCK_BYTES // row_bytes or 1):
                values = np.frombuffer(member.read(len(part) * row_bytes), stored)
                yield values.reshape(len(part), *shape[1:]).astype(dtype, copy=False)


def _shape(header: bytes, dtype: np.dtype[Any]) -> tuple[int, ...]:
    # NumPy's own reader evaluates the text, and on a damaged one raises or warns in many ways.
    fields = _NPY_HEADER.fullmatch(header)
    if not fields or fields[1].decode() != dtype.str:
        raise ValueError(f"it is not an array of {dtype.name} in C order")
    return tuple(int(length) for length in fields[2].split(b",") if length)
