"""A `VectorStore` in host memory."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._util.arrays import with_capacity
from ..._util.blocks import slices
from ...compute.engine import Numbers
from ..tuning import EngineTuning

# Some rows, or some slots
Selection: TypeAlias = "slice | NDArray[np.integer[Any]]"


class HostVectors:
    """A slot is a position in ``array``, which has spare ones at its end.

    A row is in the slot of its own number unless `arrange` has moved it.
    """

    def __init__(self, tuning: EngineTuning, dim: int, dtype: np.dtype[Any]) -> None:
        self.tuning, self.dim = tuning, dim
        self.array = np.empty((0, dim), dtype)
        self._count = 0
        # Each slot's row and each row's slot, as long as ``array``. None until `arrange`.
        self._maps: tuple[NDArray[np.uint32], NDArray[np.uint32]] | None = None
        # Rows, their new slots and a copy of their vectors, until all of it has been written
        self._move: tuple[Numbers, Numbers, NDArray[Any]] | None = None

    def __len__(self) -> int:
        return self._count

    def rows_at(self, slots: Selection) -> Selection:
        return slots if self._maps is None else self._maps[0][slots]

    def slots_of(self, rows: Selection) -> Selection:
        return rows if self._maps is None else self._maps[1][rows]

    def admit(self, count: int, removed: int = 0, replaced: int = 0, is_peak: bool = True) -> bool:
        """The host has no budget."""
        return False

    def reserve(self, count: int) -> int:
        return min(count, self.tuning.block_values // 4 // self.dim) or 1

    def append(self, blocks: Iterable[NDArray[Any]], count: int) -> None:
        end = self._count
        array = with_capacity(self.array, end, end + count)
        maps = self._maps
        if maps and array is not self.array:
            unmoved = np.arange(end, len(array), dtype=np.uint32)
            maps = np.append(maps[0][:end], unmoved), np.append(maps[1][:end], unmoved)
        for block in blocks:
            array[end : end + len(block)] = block
            end += len(block)
        self.array, self._maps, self._count = array, maps, end  # One statement, for Ctrl-C

    def arrange(self, order: Numbers) -> None:
        """Put row ``order[i]`` in slot i, for every row. It works in place, a block at a time.

        If it is interrupted, call it again before `gather`.
        """
        self._finish_move()
        capacity = len(self.array)
        maps = self._maps or (np.arange(capacity, dtype=np.uint32), np.arange(capacity, dtype=np.uint32))
        self._maps = maps
        for part in slices(len(order), self.tuning.block_values // 64 // self.dim or 1):
            # The block's rows come in, and those that are in their way go to the slots that they leave.
            sources, targets = maps[1][order[part]], np.arange(part.start, part.stop)
            is_outside = sources >= part.stop
            displaced = np.delete(maps[0][part], sources[~is_outside] - part.start)
            rows = np.concatenate((order[part], displaced), dtype=np.intp)
            self._move = rows, np.append(targets, sources[is_outside]), self.gather(rows)
            self._finish_move()

    def _finish_move(self) -> None:
        """Writing a move twice does no harm, so an interruption loses no row."""
        if self._move and self._maps:
            rows, slots, vectors = self._move
            self.array[slots], self._maps[0][slots], self._maps[1][rows] = vectors, rows, slots
            self._move = None

    def compact(self, rows: Numbers) -> None:
        self._finish_move()
        self.array, self._maps, self._count = self.gather(rows), None, len(rows)  # One statement, for Ctrl-C

    def clear(self) -> None:
        self._maps = self._move = None
        self._count = 0

    def gather(self, rows: Selection) -> NDArray[Any]:
        return self.array[self.slots_of(rows)]

    def parts(self) -> list[NDArray[Any]]:
        return [self.gather(slice(self._count))]

    def close(self) -> None:
        self.compact(np.empty(0, np.intp))


def picked(selection: Selection, places: Numbers) -> NDArray[np.integer[Any]]:
    """The numbers at some places of a selection."""
    return places + selection.start if isinstance(selection, slice) else selection[places]


def size_of(selection: Selection) -> int:
    return int(selection.stop - selection.start) if isinstance(selection, slice) else len(selection)


def split(selection: Selection, size: int) -> list[Selection]:
    """Into parts of at most ``size``, of which none is empty."""
    if isinstance(selection, slice):
        stop = selection.stop
        return [slice(start, min(start + size, stop)) for start in range(selection.start, stop, size)]
    return [selection[start : start + size] for start in range(0, len(selection), size)]
