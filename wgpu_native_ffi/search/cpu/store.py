"""Stores the NumPy engine's rows in one array in host memory."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._util.arrays import with_capacity
from ..._util.blocks import split_slices
from ...compute.engine import Indices
from ..tuning import EngineTuning

# Some rows or some slots: consecutive ones as a slice, or any as an array of their numbers
Selection: TypeAlias = "slice | NDArray[np.integer[Any]]"

# These divide the engine's `block_values`, the most values that it works on at a time.
RESERVED_BLOCK_DIVISOR = 4  # `reserve` grants a quarter, which leaves most of the memory to the search.
MOVED_BLOCK_DIVISOR = 64  # `arrange` fills a 64th at a time, which keeps its copies small.


class _SlotMaps(NamedTuple):
    """Says where the rows are after `HostVectors.arrange`. Both arrays are as long as the store's array."""

    row_of_slot: NDArray[np.uint32]
    slot_of_row: NDArray[np.uint32]


class _Move(NamedTuple):
    """One step of `HostVectors.arrange`: some rows, their new slots, and a copy of their vectors."""

    rows: Indices
    slots: Indices
    vectors: NDArray[Any]


class HostVectors:
    """A `VectorStore` that keeps its rows in ``array``. That protocol describes most of the methods.

    A *slot* is a position in ``array``, which has spare slots at its end. A row is in the slot of its own
    number unless `arrange` has moved it.
    """

    def __init__(self, tuning: EngineTuning, dim: int, dtype: np.dtype[Any]) -> None:
        self.tuning = tuning
        self.dim = dim
        self.array = np.empty((0, dim), dtype)
        self._count = 0
        self._maps: _SlotMaps | None = None  # None while every row is in the slot of its own number
        self._pending_move: _Move | None = None  # It is kept until all of it has been written.

    def __len__(self) -> int:
        return self._count

    def rows_at(self, slots: Selection) -> Selection:
        """Return the rows that are in these slots."""
        return slots if self._maps is None else self._maps.row_of_slot[slots]

    def slots_of(self, rows: Selection) -> Selection:
        """Return the slots that these rows are in."""
        return rows if self._maps is None else self._maps.slot_of_row[rows]

    def admit(self, count: int, removed: int = 0, replaced: int = 0, is_peak: bool = True) -> bool:
        """Return False: host memory has no budget, so new rows never have to wait for a compaction."""
        return False

    def reserve(self, count: int, is_long_search: bool = False) -> int:
        """Return how many of ``count`` streamed rows make one block. Only `append` takes their memory."""
        max_rows = self.tuning.block_values // RESERVED_BLOCK_DIVISOR // self.dim
        return max(min(count, max_rows), 1)

    def append(self, blocks: Iterable[NDArray[Any]], count: int) -> None:
        size = self._count
        array = with_capacity(self.array, size, size + count)
        maps = self._maps
        if maps is not None and array is not self.array:  # The maps grow with the array.
            unmoved = np.arange(size, len(array), dtype=np.uint32)
            maps = _SlotMaps(
                np.append(maps.row_of_slot[:size], unmoved), np.append(maps.slot_of_row[:size], unmoved)
            )

        for block in blocks:
            array[size : size + len(block)] = block
            size += len(block)
        # One statement, so that Ctrl-C cannot come between the stores.
        self.array, self._maps, self._count = array, maps, size

    def arrange(self, order: Indices) -> None:
        """Put row ``order[i]`` in slot i, for every row. This works in place, a block of slots at a time.

        If it is interrupted, call it again before `gather`.
        """
        self._finish_move()
        maps = self._maps
        if maps is None:
            capacity = len(self.array)
            maps = _SlotMaps(np.arange(capacity, dtype=np.uint32), np.arange(capacity, dtype=np.uint32))
            self._maps = maps

        block_size = max(self.tuning.block_values // MOVED_BLOCK_DIVISOR // self.dim, 1)
        for block in split_slices(len(order), block_size):
            # Earlier blocks are complete, so each row that belongs in this block is in it or beyond it.
            incoming_rows = order[block]
            source_slots = maps.slot_of_row[incoming_rows]
            is_beyond = source_slots >= block.stop
            # The block's other rows are in the way. They go to the slots that the incoming rows leave.
            displaced_rows = np.delete(maps.row_of_slot[block], source_slots[~is_beyond] - block.start)

            rows = np.concatenate((incoming_rows, displaced_rows), dtype=np.intp)
            new_slots = np.append(np.arange(block.start, block.stop), source_slots[is_beyond])
            self._pending_move = _Move(rows, new_slots, self.gather(rows))
            self._finish_move()

    def _finish_move(self) -> None:
        """Write the pending move, if there is one. Writing it twice is harmless, so Ctrl-C loses no row."""
        if self._pending_move is not None and self._maps is not None:
            rows, slots, vectors = self._pending_move
            self.array[slots] = vectors
            self._maps.row_of_slot[slots] = rows
            self._maps.slot_of_row[rows] = slots
            self._pending_move = None

    def compact(self, rows: Indices) -> None:
        self._finish_move()
        kept_vectors = self.gather(rows)
        # One statement, so that Ctrl-C cannot come between the stores.
        self.array, self._maps, self._count = kept_vectors, None, len(rows)

    def clear(self) -> None:
        self._pending_move = None
        self._maps = None
        self._count = 0

    def gather(self, rows: Selection) -> NDArray[Any]:
        """Return the vectors of some rows. For a slice, the result may be a view of the store's array."""
        return self.array[self.slots_of(rows)]

    def parts(self) -> list[NDArray[Any]]:
        return [self.gather(slice(self._count))]

    def close(self) -> None:
        self.compact(np.empty(0, np.intp))  # Keeping no rows frees the array.


def numbers_at(selection: Selection, positions: Indices) -> NDArray[np.integer[Any]]:
    """Return ``selection[positions]``, where a slice stands for the array of its numbers."""
    return positions + selection.start if isinstance(selection, slice) else selection[positions]


def selection_size(selection: Selection) -> int:
    return int(selection.stop - selection.start) if isinstance(selection, slice) else len(selection)


def split_selection(selection: Selection, size: int) -> list[Selection]:
    """Split a selection into parts of at most ``size`` numbers. No part is empty."""
    if isinstance(selection, slice):
        stop = selection.stop
        return [slice(start, min(start + size, stop)) for start in range(selection.start, stop, size)]
    return [selection[start : start + size] for start in range(0, len(selection), size)]
