"""Reading scattered rows of a file through a memory map, as rescoring does with originals on disk."""

from __future__ import annotations

import mmap
import os
import time
import weakref
import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...compute.engine import Indices
from ...errors import IndexFileError

PROBED_ROWS = 4  # `MappedRows.gather` times this many rows, to tell whether the file is in the page cache.
MAX_CACHED_SECONDS = 60e-6  # If those rows take longer than this, they have come from the disk.


class MappedRows:
    """A read-only map of the rows from ``offset`` to the end of a file. Rows written later are not included.

    The caller owns ``descriptor``, and must keep it open while this object is in use.
    """

    def __init__(self, descriptor: int, offset: int, row_bytes: int) -> None:
        self._descriptor = descriptor
        self._offset = offset
        self._row_bytes = row_bytes
        self._map = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
        count = (len(self._map) - offset) // row_bytes
        # The rows are viewed as bytes, because an archive does not align its arrays.
        self._rows = np.frombuffer(self._map, np.uint8, count * row_bytes, offset).reshape(count, row_bytes)
        self._advise("MADV_RANDOM")  # With read-ahead, each row would bring in 128 KiB of its neighbours.

    def _advise(self, advice_name: str, *start_and_length: int) -> None:
        """Tell the system how the map, or a range of its bytes, will be read."""
        if hasattr(mmap, advice_name):  # Windows has no madvise.
            self._map.madvise(getattr(mmap, advice_name), *start_and_length)

    def compute_checksum(self, start: int, stop: int) -> int:
        """Return the CRC-32 of a range of the file's bytes."""
        self._advise("MADV_NORMAL")  # This one sequential pass does benefit from read-ahead.
        checksum = zlib.crc32(memoryview(self._map)[start:stop])
        self._advise("MADV_RANDOM")
        return checksum

    def gather(self, rows: Indices, out: NDArray[Any]) -> None:
        """Copy the rows with these numbers into ``out``.

        If the first few come from the disk, all the others are requested before any is read, so that the disk
        works on them together. For rows that are cached, those requests would double the time.
        """
        out_bytes = out.view(np.uint8)
        start_time = time.perf_counter()
        # The mode "clip" writes straight into ``out``, where the default would copy twice.
        self._rows.take(rows[:PROBED_ROWS], axis=0, out=out_bytes[:PROBED_ROWS], mode="clip")
        if time.perf_counter() - start_time > MAX_CACHED_SECONDS and len(rows) > PROBED_ROWS:
            self._prefetch(rows[PROBED_ROWS:])
        self._rows.take(rows[PROBED_ROWS:], axis=0, out=out_bytes[PROBED_ROWS:], mode="clip")

    def _prefetch(self, rows: Indices) -> None:
        """Ask the system to start reading some rows, with one request for each run of consecutive rows."""
        run_ends = np.flatnonzero(np.diff(rows) != 1)  # The final run's end is added below.
        first_rows = rows[np.append(0, run_ends + 1)]
        last_rows = rows[np.append(run_ends, -1)]
        starts = self._offset + first_rows * self._row_bytes
        stops = self._offset + (last_rows + 1) * self._row_bytes
        page_starts = starts - starts % mmap.PAGESIZE  # madvise needs a range that starts on a page boundary.

        for start, stop in zip(page_starts.tolist(), stops.tolist(), strict=True):
            if hasattr(os, "posix_fadvise"):  # Unlike madvise, this call lets other threads run.
                os.posix_fadvise(self._descriptor, start, stop - start, os.POSIX_FADV_WILLNEED)
            else:
                self._advise("MADV_WILLNEED", start, stop - start)


class Extent(NamedTuple):
    """Where an array lies in an index file, as offsets in bytes."""

    start: int  # Where the array's header starts.
    rows_start: int  # Where its first row starts.
    stop: int  # Where its last row ends.
    checksum: int  # The CRC-32 of the bytes from ``start`` to ``stop``.


class MappedIndexFile:
    """The mapped rows of a saved index's file, with a check that no other program has changed them.

    It keeps the file open with its own copy of ``descriptor``, which is closed when this object is collected.
    """

    def __init__(self, name: str, descriptor: int, extent: Extent, row_bytes: int) -> None:
        self._name = name
        self._extent = extent
        self._descriptor = os.dup(descriptor)
        weakref.finalize(self, os.close, self._descriptor)
        self._verified_mtime_ns = os.fstat(self._descriptor).st_mtime_ns

        # On Windows, mmap rewinds the file, whose position is shared with the caller's descriptor.
        position = os.lseek(descriptor, 0, os.SEEK_CUR)
        self.rows = MappedRows(self._descriptor, extent.rows_start, row_bytes)
        os.lseek(descriptor, position, os.SEEK_SET)

    def require_unchanged(self) -> None:
        """Raise if the rows have been overwritten or cut short. Call this before reading them.

        Reading a map beyond the end of its file would kill the process, so the size is tested first. The
        checksum is computed only if the file's modification time has changed.
        """
        status = os.fstat(self._descriptor)
        start, _, stop, checksum = self._extent
        is_intact = status.st_size >= stop
        if is_intact and status.st_mtime_ns != self._verified_mtime_ns:
            is_intact = self.rows.compute_checksum(start, stop) == checksum
        if not is_intact:
            raise IndexFileError(
                f"{self._name} has been overwritten or cut short since it was loaded with mmap=True, so the "
                "index's originals are lost. Load it again."
            )
        self._verified_mtime_ns = status.st_mtime_ns
