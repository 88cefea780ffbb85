"""The container of an index file: named arrays in an uncompressed .npz archive. docs/files.md has the format.

Arrays are written and read a block at a time, so that none has to be in memory as a whole. In the file, each
is little-endian and in C order, with an NPY 1.0 header.

zipfile handles the archive's headers and its directory. The arrays' bytes bypass it, because it would compute
their checksum in the thread that reads or writes them. Here, other threads do that for each block.
"""

from __future__ import annotations

import io
import math
import os
import re
import struct
import threading
import zipfile
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, BinaryIO, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._util.blocks import split_ranges
from ..._util.files import NPY_MAGIC, ZIP_MAGIC, zip_member_offset
from ..._util.threads import map_in_threads
from ...errors import IndexFileError
from .checksums import join_checksums
from .mapped import Extent, MappedIndexFile

BLOCK_BYTES = 2**23  # Arrays are read in blocks of about this size, to bound the memory.
# The largest zip directory that is read. An index's takes under a kilobyte. The rest is for arrays that users
# add.
MAX_DIRECTORY_BYTES = 2**20
MAX_UNVERIFIED_BYTES = (
    2**24
)  # A larger array gets memory as a whole only once its checksum is known to match.
READING_THREADS = 4  # This many threads read blocks, and compute their checksums, ahead of the caller.
WRITING_THREADS = 2  # This many threads compute checksums ahead of the one that writes.
MAX_NPY_HEADER_BYTES = 1024  # The header of an array in an index file is far shorter than this.

_ZIP_SYSTEM_UNIX = 3  # The zip format's code for a member that was created on Unix.
_ZIP_PERMISSIONS = 0o600 << 16  # The attributes that zipfile gives to a member: its owner may read and write.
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
        self._file = file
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
        array_header = io.BytesIO()
        fields = {"descr": file_dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(array_header, fields)

        # With a ZipInfo's fixed date, and Unix as its system everywhere, equal indexes give equal files.
        file = self._file
        info = zipfile.ZipInfo(f"{name}.npy")
        info.create_system = _ZIP_SYSTEM_UNIX
        info.external_attr = _ZIP_PERMISSIONS
        info.header_offset = file.tell()
        info.CRC = zlib.crc32(array_header.getvalue())
        file.write(info.FileHeader(zip64=True))  # This only takes its place, until the checksum is known.
        start = file.tell()
        file.write(array_header.getvalue())

        def prepare_block(block: NDArray[Any]) -> tuple[NDArray[np.uint8], int]:
            block_bytes = _as_bytes(np.ascontiguousarray(block, file_dtype))
            return block_bytes, zlib.crc32(block_bytes.data)

        with closing(map_in_threads(prepare_block, blocks, WRITING_THREADS)) as prepared_blocks:
            for block_bytes, checksum in prepared_blocks:
                file.write(block_bytes.data)
                info.CRC = join_checksums(info.CRC, checksum, len(block_bytes))

        stop = file.tell()
        info.file_size = stop - start
        info.compress_size = info.file_size
        file.seek(info.header_offset)
        file.write(info.FileHeader(zip64=True))
        file.seek(stop)
        self._archive.filelist.append(info)
        self._archive.start_dir = stop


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
        self._file_lock = threading.RLock()  # It guards the file's position, as threads read ahead.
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
        limited_file.limit = math.inf  # From here on, `_locate_array` bounds the reads.

    def make_error(self, problem: str) -> IndexFileError:
        """Return the error to raise for a ``problem``, a phrase such as "is empty" that follows the label."""
        return IndexFileError(f"{self._label} {problem}.")

    def make_damage_error(self, detail: str) -> IndexFileError:
        """Return the error to raise for a damaged file."""
        return self.make_error(f"is damaged: {detail}")

    def __contains__(self, name: str) -> bool:
        return f"{name}.npy" in self._archive.NameToInfo

    def fingerprint(self) -> int:
        """Return a checksum of all the arrays, from the checksums that the archive's directory lists."""
        members = [(info.filename, info.file_size, info.CRC) for info in self._archive.infolist()]
        return zlib.crc32(ascii(members).encode())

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

    def _locate_array(self, name: str, dtype: DTypeLike) -> tuple[Extent, tuple[int, ...]]:
        """Return where an array lies in the file and its shape, having checked that the two agree."""
        if name not in self:
            raise self.make_damage_error(f"it has no array {name!r}")
        info = self._archive.getinfo(f"{name}.npy")
        file_dtype = _little_endian(dtype)
        if info.compress_type != zipfile.ZIP_STORED:
            raise self.make_error(f"is damaged or has been repacked: {name!r} is compressed")
        too_large = self.make_damage_error(
            f"{name!r} claims {info.file_size:,} bytes, which the file does not have"
        )
        fits_in_file = 0 <= info.header_offset <= self._file_size - info.file_size
        if not fits_in_file or info.file_size != info.compress_size:
            raise too_large

        with self._file_lock, self._translate_errors(f"is damaged in {name!r}"):
            with self._archive.open(info) as member:
                signature, header_bytes = _NPY_PREFIX.unpack(member.read(_NPY_PREFIX.size))
                if signature != _NPY_1_0_START or header_bytes > MAX_NPY_HEADER_BYTES:
                    raise ValueError("it does not start as an array does")
                shape = _parse_shape(member.read(header_bytes), file_dtype)
            value_bytes = math.prod(shape) * file_dtype.itemsize
            if _NPY_PREFIX.size + header_bytes + value_bytes != info.file_size:
                raise ValueError(f"it claims the shape {shape}, but has {info.file_size:,} bytes")
            start = zip_member_offset(self._file, info)

        stop = start + info.file_size
        if stop > self._file_size:
            raise too_large
        return Extent(start=start, rows_start=stop - value_bytes, stop=stop, checksum=info.CRC), shape

    def require_array(self, name: str, dtype: DTypeLike, shape: tuple[int, ...]) -> None:
        """Raise unless the file has an array of this name, dtype and shape. Its values are not read."""
        _, actual_shape = self._locate_array(name, dtype)
        if actual_shape != shape:
            raise self.make_error(
                f"is damaged in {name!r}: its shape is {actual_shape}, but the header claims {shape}"
            )

    def count_values(self, name: str, dtype: DTypeLike) -> int:
        """Return the number of values in an array, without reading them."""
        return math.prod(self._locate_array(name, dtype)[1])

    def map_rows(self, name: str, dtype: DTypeLike) -> MappedIndexFile:
        """Map a 2-D array where it lies in the file. Its checksum is not verified here."""
        extent, (_, dim) = self._locate_array(name, dtype)
        with self._file_lock:
            return MappedIndexFile(self._label, self._file.fileno(), extent, dim * np.dtype(dtype).itemsize)

    def read_array(self, name: str, dtype: DTypeLike, shape: tuple[int, ...]) -> NDArray[Any]:
        """Read a whole array, which must have this dtype and shape."""
        self.require_array(name, dtype, shape)
        if math.prod(shape) * np.dtype(dtype).itemsize > MAX_UNVERIFIED_BYTES:
            # A sparse file can have any size, so a first pass verifies the checksum before much is allocated.
            for _ in self.read_blocks(name, dtype):
                pass
        no_rows = np.empty((0, *shape[1:]), dtype)  # An empty array has no blocks, and concatenate needs one.
        return np.concatenate([no_rows, *self.read_blocks(name, dtype)])

    def read_blocks(self, name: str, dtype: DTypeLike) -> Generator[NDArray[Any], None, None]:
        """Yield an array's rows in blocks. If its checksum is wrong, raise in place of the last block."""
        file_dtype = _little_endian(dtype)
        extent, shape = self._locate_array(name, dtype)
        if not shape:
            raise self.make_damage_error(f"{name!r} has no rows")
        if extent.rows_start == extent.stop:
            return
        row_bytes = math.prod(shape[1:]) * file_dtype.itemsize

        def read_block(rows: range) -> tuple[range, NDArray[Any], int]:
            block = np.empty((len(rows), *shape[1:]), file_dtype)
            return rows, block, self._read_into(block, extent.rows_start + rows.start * row_bytes)

        checksum = self._read_into(np.empty(extent.rows_start - extent.start, np.uint8), extent.start)
        blocks_of_rows = list(split_ranges(shape[0], max(BLOCK_BYTES // row_bytes, 1)))
        with closing(map_in_threads(read_block, blocks_of_rows, READING_THREADS)) as blocks:
            for rows, block, block_checksum in blocks:
                checksum = join_checksums(checksum, block_checksum, block.nbytes)
                if rows.stop == shape[0] and checksum != extent.checksum:
                    raise self.make_error(f"is damaged in {name!r}: its checksum does not match")
                yield block.astype(dtype, copy=False)

    def _read_into(self, array: NDArray[Any], offset: int) -> int:
        """Fill an array with the file's bytes from ``offset`` on, and return their checksum."""
        target = _as_bytes(array).data
        with self._file_lock:
            self._file.seek(offset)
            if self._file.readinto(target) != len(target):  # type: ignore[attr-defined]
                raise self.make_error("has been cut short while it was read")
        return zlib.crc32(target)


def _as_bytes(contiguous: NDArray[Any]) -> NDArray[np.uint8]:
    return contiguous.reshape(-1).view(np.uint8)


def _little_endian(dtype: DTypeLike) -> np.dtype[Any]:
    """Return a dtype's little-endian form: if possible NumPy's own object, which fast paths look for."""
    native = np.dtype(dtype)
    little_endian = native.newbyteorder("<")
    return native if native == little_endian else little_endian


def _parse_shape(header: bytes, dtype: np.dtype[Any]) -> tuple[int, ...]:
    """Return the shape in an array's header, or raise `ValueError` unless it has this dtype and C order."""
    # NumPy's own parser evaluates the text, and raises or warns in many ways if the text is damaged.
    match = _NPY_HEADER.fullmatch(header)
    if not match or match[1].decode() != dtype.str:
        raise ValueError(f"it is not an array of {dtype.name} in C order")
    return tuple(int(length) for length in match[2].split(b",") if length)
