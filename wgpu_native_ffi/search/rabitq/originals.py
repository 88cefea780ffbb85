"""The full-precision rows of a quantized index: in memory, in a temporary file, or in a saved index's file.

None of them counts its rows. Their owner does, so rows that a failed call has written are simply overwritten.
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
from ..._util.blocks import slices
from ..._util.threads import in_threads
from ...compute.engine import Numbers
from ..files.mapped import MappedRows, SavedFile

COPIED_VALUES = 2**22


class Originals(ABC):
    """Threads may share `gather`."""

    def __init__(self, dim: int, dtype: np.dtype[Any]) -> None:
        self.dim, self.dtype = dim, dtype

    @abstractmethod
    def grown(self, count: int, more: int) -> Originals:
        """Itself or a copy of its ``count`` rows, to which so many ``more`` can be written."""

    @abstractmethod
    def write(self, first: int, blocks: Sequence[NDArray[Any]]) -> None:
        """Consecutive rows, from the row ``first`` on."""

    @abstractmethod
    def gather(self, rows: Numbers, out: NDArray[Any]) -> None: ...

    @abstractmethod
    def keeping(self, rows: Numbers) -> Originals:
        """Another with only these rows, which ascend. This one stays as it is."""

    def trim(self, count: int) -> None:  # noqa: B027
        """Free what lies beyond so many rows, if that is cheap."""

    def check(self) -> None:  # noqa: B027
        """Before a call reads any: raise if they are no longer what was written."""

    def take(self, rows: Numbers) -> NDArray[Any]:
        self.gather(rows, out := np.empty((len(rows), self.dim), self.dtype))
        return out


class MemoryOriginals(Originals):
    def __init__(self, array: NDArray[Any]) -> None:
        super().__init__(array.shape[1], array.dtype)
        self._array = array

    def grown(self, count: int, more: int) -> Originals:
        return MemoryOriginals(with_capacity(self._array, count, count + more))

    def write(self, first: int, blocks: Sequence[NDArray[Any]]) -> None:
        def copy(place: tuple[int, NDArray[Any]]) -> None:
            start, block = place
            self._array[start : start + len(block)] = block

        # Most of the time goes to page faults, which threads take side by side.
        list(in_threads(copy, list(zip(accumulate(map(len, blocks), initial=first), blocks, strict=False))))

    def gather(self, rows: Numbers, out: NDArray[Any]) -> None:
        self._array.take(rows, axis=0, out=out, mode="clip")  # The default mode would copy twice.

    def keeping(self, rows: Numbers) -> Originals:
        return MemoryOriginals(self._array[rows])


class FileOriginals(Originals):
    """In a file that the system deletes when it is closed, or when the process ends in any way.

    It is written with ``write``, as a full disk would kill a process that wrote through the map.
    """

    def __init__(self, dim: int, dtype: np.dtype[Any], folder: str) -> None:
        super().__init__(dim, dtype)
        self._folder, self._process = folder, os.getpid()
        self._file = tempfile.TemporaryFile(buffering=0, prefix="originals-", dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._mapped: MappedRows | None = None

    def grown(self, count: int, more: int) -> Originals:
        # A forked child shares the file, so it must not write where its parent will.
        return self if self._process == os.getpid() else self.keeping(np.arange(count))

    def write(self, first: int, blocks: Sequence[NDArray[Any]]) -> None:
        self._mapped = None
        self._file.seek(first * self.dim * self.dtype.itemsize)
        for block in blocks:
            left = np.ascontiguousarray(block, self.dtype).reshape(-1).view(np.uint8).data
            while left:
                left = left[self._file.write(left) :]

    def trim(self, count: int) -> None:
        self._mapped = None
        with suppress(OSError):
            self._file.truncate(count * self.dim * self.dtype.itemsize)

    def gather(self, rows: Numbers, out: NDArray[Any]) -> None:
        if len(rows):
            self._mapped = mapped = self._mapped or MappedRows(self._file.fileno(), 0, out[0].nbytes)
            mapped.gather(rows, out)

    def keeping(self, rows: Numbers) -> Originals:
        other = FileOriginals(self.dim, self.dtype, self._folder)
        for part in slices(len(rows), COPIED_VALUES // self.dim or 1):
            other.write(part.start, [self.take(rows[part])])
        return other


class SavedOriginals(Originals):
    """The ``places`` of a saved file's rows that are left, and then the rows that were ``added`` since."""

    def __init__(self, saved: SavedFile, places: Numbers | range, added: Originals) -> None:
        super().__init__(added.dim, added.dtype)
        self._saved, self._places, self._added = saved, places, added

    def grown(self, count: int, more: int) -> Originals:
        return SavedOriginals(self._saved, self._places, self._added.grown(count - len(self._places), more))

    def write(self, first: int, blocks: Sequence[NDArray[Any]]) -> None:
        self._added.write(first - len(self._places), blocks)

    def trim(self, count: int) -> None:
        self._added.trim(count - len(self._places))

    def check(self) -> None:
        self._saved.check()

    def _places_of(self, rows: Numbers) -> Numbers:
        return rows if isinstance(self._places, range) else self._places[rows]

    def gather(self, rows: Numbers, out: NDArray[Any]) -> None:
        is_added = rows >= len(self._places)
        if not is_added.any():
            self._saved.rows.gather(self._places_of(rows), out)
            return
        out[is_added] = self._added.take(rows[is_added] - len(self._places))
        out[~is_added] = self.take(rows[~is_added])

    def keeping(self, rows: Numbers) -> Originals:
        saved, added = np.split(rows, [rows.searchsorted(len(self._places))])
        return SavedOriginals(
            self._saved, self._places_of(saved), self._added.keeping(added - len(self._places))
        )
