"""Reading scattered rows of a file through a memory map."""

from __future__ import annotations

import mmap
import os
import time
import weakref
import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...compute.engine import Numbers
from ...errors import IndexFileError

# If the first few rows take longer than this, they came from the disk. The others are then all requested
# before any is read, so that the disk works on them together. For cached rows that would double the time.
PROBED_ROWS, MAX_CACHED_SECONDS = 4, 60e-6


class MappedRows:
    """The rows from ``offset`` to the end of the file, as it is now."""

    def __init__(self, descriptor: int, offset: int, row_bytes: int) -> None:
        self._descriptor, self._offset, self._row_bytes = descriptor, offset, row_bytes
        self._map = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
        count = (len(self._map) - offset) // row_bytes
        # As bytes, since an archive does not align its arrays.
        self._rows = np.frombuffer(self._map, np.uint8, count * row_bytes, offset).reshape(count, row_bytes)
        self._advise("MADV_RANDOM")  # Or each row would bring 128 KiB of its neighbours.

    def _advise(self, name: str, *part: int) -> None:
        if hasattr(mmap, name):  # Windows has no madvise.
            self._map.madvise(getattr(mmap, name), *part)

    def checksum(self, start: int, stop: int) -> int:
        self._advise("MADV_NORMAL")
        found = zlib.crc32(memoryview(self._map)[start:stop])
        self._advise("MADV_RANDOM")
        return found

    def gather(self, rows: Numbers, out: NDArray[Any]) -> None:
        target, start = out.view(np.uint8), time.perf_counter()
        self._rows.take(rows[:PROBED_ROWS], axis=0, out=target[:PROBED_ROWS], mode="clip")
        if time.perf_counter() - start > MAX_CACHED_SECONDS and len(rows) > PROBED_ROWS:
            self._request(rows[PROBED_ROWS:])
        self._rows.take(rows[PROBED_ROWS:], axis=0, out=target[PROBED_ROWS:], mode="clip")

    def _request(self, rows: Numbers) -> None:
        """One request for each run of consecutive rows."""
        breaks = np.flatnonzero(np.diff(rows) != 1)
        starts = self._offset + rows[np.append(0, breaks + 1)] * self._row_bytes
        stops = self._offset + (rows[np.append(breaks, -1)] + 1) * self._row_bytes
        for start, stop in zip((starts - starts % mmap.PAGESIZE).tolist(), stops.tolist(), strict=True):
            if hasattr(os, "posix_fadvise"):  # Unlike madvise, it lets other threads run.
                os.posix_fadvise(self._descriptor, start, stop - start, os.POSIX_FADV_WILLNEED)
            else:
                self._advise("MADV_WILLNEED", start, stop - start)


class Extent(NamedTuple):
    """The bytes of a file that a ``checksum`` covers, from ``start`` to ``stop``. The rows are the last."""

    start: int
    first_row: int
    stop: int
    checksum: int


class SavedFile:
    """The rows in an index's file, which another program could write to. It keeps the file open."""

    def __init__(self, name: str, descriptor: int, extent: Extent, row_bytes: int) -> None:
        self._name, self._extent, self._descriptor = name, extent, os.dup(descriptor)
        weakref.finalize(self, os.close, self._descriptor)
        self._modified = os.fstat(self._descriptor).st_mtime_ns
        position = os.lseek(descriptor, 0, os.SEEK_CUR)
        self.rows = MappedRows(self._descriptor, extent.first_row, row_bytes)
        os.lseek(descriptor, position, os.SEEK_SET)  # On Windows mmap rewinds the file, under its reader.

    def check(self) -> None:
        """Reading a map beyond the end of its file would kill the process."""
        status, (start, _, stop, checksum) = os.fstat(self._descriptor), self._extent
        if status.st_size < stop or (
            status.st_mtime_ns != self._modified and self.rows.checksum(start, stop) != checksum
        ):
            raise IndexFileError(
                f"{self._name} has been overwritten or cut short since it was loaded with mmap=True, so the "
                "index's originals are lost. Load it again."
            )
        self._modified = status.st_mtime_ns
