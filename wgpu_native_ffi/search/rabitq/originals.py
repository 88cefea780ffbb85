"""Keeps the *originals* of a quantized index: its rows at full precision, which are read for rescoring.

They can be in memory, in a temporary file, or in the file that the index was loaded from.

None of these classes counts its rows. Their owner does, and passes the count in. So the rows that a failed
call has written need no undoing: the next call overwrites them.
"""

from __future__ import annotations

import os
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.arrays import with_capacity
from ..._util.blocks import split_slices
from ..._util.threads import map_in_threads
from ...compute.engine import Indices
from ..files.mapped import MappedIndexFile, MappedRows

COPIED_VALUES = 2**22  # A file is copied this many values at a time, which bounds the memory that it takes.


class Originals(ABC):
    """Holds rows of ``dim`` values, numbered from 0. Several threads may call `gather` at once."""

    def __init__(self, dim: int, dtype: np.dtype[Any]) -> None:
        self.dim = dim
        self.dtype = dtype

    @abstractmethod
    def make_room(self, count: int, more: int) -> Originals:
        """Return originals that have the first ``count`` rows of these, and room to write ``more`` rows.

        The result may be this object, or share its storage. Use it in place of this one from then on.
        """

    @abstractmethod
    def write(self, first: int, blocks: Sequence[NDArray[Any]]) -> None:
        """Write the blocks as consecutive rows, starting at row ``first``."""

    @abstractmethod
    def gather(self, rows: Indices, out: NDArray[Any]) -> None:
        """Copy some rows into ``out``, which has the shape (rows, dim)."""

    @abstractmethod
    def select(self, rows: Indices) -> Originals:
        """Return new originals that have only these rows, which ascend. This object stays as it is."""

    def trim(self, count: int) -> None:  # noqa: B027
        """Free the storage beyond the first ``count`` rows, if that is cheap."""

    def require_unchanged(self) -> None:  # noqa: B027
        """Raise if the rows are no longer what was written. Call this before reading any."""

    def take(self, rows: Indices) -> NDArray[Any]:
        """Return a new array with some rows."""
        vectors = np.empty((len(rows), self.dim), self.dtype)
        self.gather(rows, vectors)
        return vectors


class MemoryOriginals(Originals):
    """Keeps the rows in an array, which may have spare capacity."""

    def __init__(self, array: NDArray[Any]) -> None:
        super().__init__(array.shape[1], array.dtype)
        self._array = array

    def make_room(self, count: int, more: int) -> Originals:
        return MemoryOriginals(with_capacity(self._array, count, count + more))

    def write(self, first: int, blocks: Sequence[NDArray[Any]]) -> None:
        def copy_block(start_and_block: tuple[int, NDArray[Any]]) -> None:
            start, block = start_and_block
            self._array[start : start + len(block)] = block

        starts = accumulate(map(len, blocks), initial=first)
        starts_and_blocks = list(zip(starts, blocks, strict=False))
        # Most of the time goes to page faults, which threads can take side by side.
        list(map_in_threads(copy_block, starts_and_blocks))

    def gather(self, rows: Indices, out: NDArray[Any]) -> None:
        self._array.take(rows, axis=0, out=out, mode="clip")  # The default mode would copy twice.

    def select(self, rows: Indices) -> Originals:
        return MemoryOriginals(self._array[rows])


class FileOriginals(Originals):
    """Keeps the rows in a temporary file in ``folder``, and reads them through a memory map.

    The system deletes the file when it is closed, or when the process ends in any way. Rows are written with
    ordinary calls, because a full disk would kill a process that wrote through the map.
    """

    def __init__(self, dim: int, dtype: np.dtype[Any], folder: str) -> None:
        super().__init__(dim, dtype)
        self._folder = folder
        self._creator_pid = os.getpid()
        self._file = tempfile.TemporaryFile(buffering=0, prefix="originals-", dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        # `gather` maps the file when it has to. A change of the file's size drops the map.
        self._mapped: MappedRows | None = None

    def make_room(self, count: int, more: int) -> Originals:
        if self._creator_pid == os.getpid():
            return self
        # A forked child shares the file, and must not write where its parent will. So it gets a copy.
        return self.select(np.arange(count))

    def write(self, first: int, blocks: Sequence[NDArray[Any]]) -> None:
        self._mapped = None
        self._file.seek(first * self.dim * self.dtype.itemsize)
        for block in blocks:
            unwritten = np.ascontiguousarray(block, self.dtype).reshape(-1).view(np.uint8).data
            while unwritten:  # An unbuffered write may take only some of the bytes.
                written_bytes = self._file.write(unwritten)
                unwritten = unwritten[written_bytes:]

    def trim(self, count: int) -> None:
        self._mapped = None
        with suppress(OSError):
            self._file.truncate(count * self.dim * self.dtype.itemsize)

    def gather(self, rows: Indices, out: NDArray[Any]) -> None:
        if not len(rows):
            return
        mapped = self._mapped
        if mapped is None:
            mapped = MappedRows(self._file.fileno(), offset=0, row_bytes=out[0].nbytes)
            self._mapped = mapped
        mapped.gather(rows, out)

    def select(self, rows: Indices) -> Originals:
        selected = FileOriginals(self.dim, self.dtype, self._folder)
        for part in split_slices(len(rows), max(COPIED_VALUES // self.dim, 1)):
            selected.write(part.start, [self.take(rows[part])])
        return selected


class SavedOriginals(Originals):
    """Reads the first rows from a saved index's file, which is never written to, and the rest from ``added``.

    ``file_rows`` has the position in the file of each of those first rows. It is a range over the whole file
    until a compaction. ``added`` holds the rows that have come since the index was loaded.
    """

    def __init__(self, saved: MappedIndexFile, file_rows: Indices | range, added: Originals) -> None:
        super().__init__(added.dim, added.dtype)
        self._saved = saved
        self._file_rows = file_rows
        self._saved_count = len(file_rows)
        self._added = added

    def make_room(self, count: int, more: int) -> Originals:
        added = self._added.make_room(count - self._saved_count, more)
        return SavedOriginals(self._saved, self._file_rows, added)

    def write(self, first: int, blocks: Sequence[NDArray[Any]]) -> None:
        self._added.write(first - self._saved_count, blocks)

    def trim(self, count: int) -> None:
        self._added.trim(count - self._saved_count)

    def require_unchanged(self) -> None:
        self._saved.require_unchanged()

    def _positions_in_file(self, rows: Indices) -> Indices:
        return rows if isinstance(self._file_rows, range) else self._file_rows[rows]

    def gather(self, rows: Indices, out: NDArray[Any]) -> None:
        is_added = rows >= self._saved_count
        if not is_added.any():
            self._saved.rows.gather(self._positions_in_file(rows), out)
            return
        out[is_added] = self._added.take(rows[is_added] - self._saved_count)
        out[~is_added] = self.take(rows[~is_added])

    def select(self, rows: Indices) -> Originals:
        first_added = rows.searchsorted(self._saved_count)
        file_rows = self._positions_in_file(rows[:first_added])
        added = self._added.select(rows[first_added:] - self._saved_count)
        return SavedOriginals(self._saved, file_rows, added)
