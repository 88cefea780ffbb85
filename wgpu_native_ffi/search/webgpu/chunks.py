"""The chunks that a store is made of, and copying chosen rows out of them.

A *chunk* holds consecutive rows in one binding. A *slot* is a position in its buffers. A chunk is *in order*
while its i-th row lies in slot i. Sorting by inverted list ends that, and so does a compaction until the rows
have been moved.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._util.blocks import split_slices
from ...compute import ops
from ...compute.engine import Indices
from ...compute.gpu import Gpu
from ...compute.steps import Steps
from ...gpu.buffer import Buffer
from ..rows.lists import group_by_label

MOVE_BYTES = 8  # `gather` uploads two uint32s for each row: its slot, and its place in the output.


class LazySlots:
    """Maps rows to slots, given each slot's row. Searches need no such map, so it is made at first use."""

    def __init__(self, row_of_slot: NDArray[np.uint32]) -> None:
        self._row_of_slot = row_of_slot

    @cached_property
    def _slot_of_row(self) -> NDArray[np.uint32]:
        slots = np.empty_like(self._row_of_slot)
        slots[self._row_of_slot] = np.arange(len(slots), dtype=np.uint32)
        return slots

    def __getitem__(self, rows: Indices) -> NDArray[Any]:
        return self._slot_of_row[rows]


class Chunk(NamedTuple):
    """Consecutive rows of a store, in buffers that may have spare slots.

    A changed chunk is a new tuple with the same buffers, so other modules identify it by its ``vectors``.
    """

    vectors: Buffer
    norms: Buffer
    list_offsets: Buffer | None  # Only in a store with inverted lists. See shaders/search/lists.wgsl.
    start: int  # The number of the first row
    used: int  # The count of rows
    slots: NDArray[Any] | LazySlots | None = None  # Each row's slot, or None if the chunk is in order

    @property
    def stop(self) -> int:
        """The number of the row after the chunk's last."""
        return self.start + self.used

    @property
    def spare_slots(self) -> int:
        """The number of rows that can be appended. Only a chunk that is in order takes any."""
        return len(self.vectors) - self.used if self.slots is None else 0

    def slots_of(self, rows: Indices) -> Indices:
        """Return the slots of some of the chunk's rows, which are given by their numbers in the store."""
        local_rows = rows - self.start if self.start else rows
        return local_rows if self.slots is None else self.slots[local_rows]

    def after_compaction(self, kept_rows: Indices) -> Chunk:
        """Return what is left of the chunk if the store keeps only ``kept_rows``, which ascend.

        The rows are numbered anew, but stay in their slots.
        """
        start, stop = np.searchsorted(kept_rows, (self.start, self.stop)).tolist()
        if stop - start == self.used:
            return self._replace(start=start)
        return self._replace(start=start, used=stop - start, slots=self.slots_of(kept_rows[start:stop]))

    def mark_full(self, start: int, list_offsets: NDArray[np.uint32] | None, n_list: int) -> Chunk:
        """Return the chunk with a row in every slot, numbered from ``start``.

        The rows are in order, unless ``list_offsets`` is given. It is then uploaded, and gives their order.
        """
        count = len(self.vectors)
        if list_offsets is None or self.list_offsets is None:
            return self._replace(start=start, used=count)
        self.list_offsets.write(list_offsets)
        row_of_slot = list_offsets[n_list + 1 : n_list + 1 + count].copy()
        return self._replace(start=start, used=count, slots=LazySlots(row_of_slot))

    def close(self) -> None:
        self.vectors.close()
        self.norms.close()
        if self.list_offsets is not None:
            self.list_offsets.close()


def count_mergeable(neighbours: Sequence[Chunk], max_rows: int) -> int:
    """Return how many adjacent chunks, from the first on, fit one chunk of ``max_rows`` rows."""
    return sum(1 for chunk in neighbours if chunk.stop - neighbours[0].start <= max_rows)


def pad_columns(vectors: NDArray[Any], columns: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Return the vectors as a contiguous array of ``dtype``, padded with zeros to ``columns`` columns."""
    if vectors.shape[1] == columns:
        return np.ascontiguousarray(vectors, dtype)
    padded = np.zeros((len(vectors), columns), dtype)
    padded[:, : vectors.shape[1]] = vectors
    return padded


def gather(gpu: Gpu, chunks: Sequence[Chunk], rows: Indices, out: Buffer) -> None:
    """Copy some rows of the chunks to the start of ``out``, which has their columns and fits one binding."""
    max_moves = max(min(gpu.workspace_bytes() // 2, gpu.max_binding_bytes) // MOVE_BYTES, 1)
    for part in split_slices(len(rows), max_moves):
        moves = np.empty((part.stop - part.start, 2), np.uint32)
        with gpu.pooled_buffer(moves.shape, moves.dtype) as moves_buffer:
            steps = Steps(gpu)
            first = 0
            for chunk, chunk_rows, positions in _group_by_chunk(chunks, rows[part]):
                stop = first + len(chunk_rows)
                moves[first:stop, 0] = chunk.slots_of(chunk_rows)
                np.add(positions, part.start, out=moves[first:stop, 1], casting="unsafe")
                ops.gather(steps, moves_buffer, range(first, stop), chunk.vectors, out)
                first = stop
            moves_buffer.write(moves)
            steps.run()


def _group_by_chunk(chunks: Sequence[Chunk], rows: Indices) -> Iterator[tuple[Chunk, Indices, Indices]]:
    """Yield each chunk that has some of the ``rows``, with those rows and their positions in ``rows``."""
    if len(chunks) == 1:
        yield chunks[0], rows, np.arange(len(rows))
        return
    chunk_of_row = np.searchsorted([chunk.stop for chunk in chunks], rows, "right")
    for chunk_index, positions in group_by_label(chunk_of_row):
        yield chunks[chunk_index], rows[positions], positions
