"""A chunk holds consecutive rows in one binding. This defines it, and copies chosen rows out of chunks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._util.blocks import slices
from ...compute import ops
from ...compute.engine import Numbers
from ...compute.gpu import Gpu
from ...compute.steps import Steps
from ...gpu.buffer import Buffer
from ..rows.lists import grouped


class Inverse:
    """Each row's slot, given each slot's row. Searches need none, so it is worked out at the first use."""

    def __init__(self, order: NDArray[np.uint32]) -> None:
        self._order = order

    @cached_property
    def _slots(self) -> NDArray[np.uint32]:
        slots = np.empty_like(self._order)
        slots[self._order] = np.arange(len(slots), dtype=np.uint32)
        return slots

    def __getitem__(self, rows: Numbers) -> NDArray[Any]:
        return self._slots[rows]


class Chunk(NamedTuple):
    """``used`` rows, numbered from ``start``, in buffers that may have spare slots.

    ``slots`` says where in the buffers each row lies. None means in order, from the first slot.

    Where rows are kept in lists, ``list_offsets`` is as shaders/search/lists.wgsl says.
    """

    vectors: Buffer
    norms: Buffer
    list_offsets: Buffer | None
    start: int
    used: int
    slots: NDArray[Any] | Inverse | None = None

    @property
    def stop(self) -> int:
        return self.start + self.used

    @property
    def spare(self) -> int:
        """How many rows can be written after the used ones."""
        return len(self.vectors) - self.used if self.slots is None else 0

    def slots_of(self, rows: Numbers) -> Numbers:
        own = rows - self.start if self.start else rows
        return own if self.slots is None else self.slots[own]

    def keeping(self, rows: Numbers) -> Chunk:
        """What is left of it if ``rows``, which ascend, become all the rows."""
        start, stop = np.searchsorted(rows, (self.start, self.stop)).tolist()
        if stop - start == self.used:
            return self._replace(start=start)
        return self._replace(start=start, used=stop - start, slots=self.slots_of(rows[start:stop]))

    def filled(self, start: int, list_offsets: NDArray[np.uint32] | None) -> Chunk:
        """With a row in every slot: in order, or as ``list_offsets`` says, which this writes."""
        count = len(self.vectors)
        if list_offsets is None or self.list_offsets is None:
            return self._replace(start=start, used=count)
        self.list_offsets.write(list_offsets)
        return self._replace(start=start, used=count, slots=Inverse(list_offsets[-count:]))

    def close(self) -> None:
        self.vectors.close()
        self.norms.close()
        if self.list_offsets is not None:
            self.list_offsets.close()


def mergeable(neighbours: Sequence[Chunk], max_rows: int) -> int:
    """How many of them, from the first on, can become one chunk."""
    return sum(chunk.stop - neighbours[0].start <= max_rows for chunk in neighbours)


def padded(vectors: NDArray[Any], columns: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Contiguous rows of so many ``columns``."""
    if vectors.shape[1] == columns:
        return np.ascontiguousarray(vectors, dtype)
    result = np.zeros((len(vectors), columns), dtype)
    result[:, : vectors.shape[1]] = vectors
    return result


def gather(gpu: Gpu, chunks: Sequence[Chunk], rows: Numbers, out: Buffer) -> None:
    """Fill the start of ``out``, which has the chunks' columns and fits one binding."""
    for part in slices(len(rows), min(gpu.workspace() // 2, gpu.binding_bytes) // 8 or 1):
        moves = np.empty((part.stop - part.start, 2), np.uint32)
        with gpu.pooled_buffer(moves.shape, moves.dtype) as table:
            steps, done = Steps(gpu), 0
            for chunk, own, places in _by_chunk(chunks, rows[part]):
                moves[done : done + len(own), 0] = chunk.slots_of(own)
                np.add(places, part.start, out=moves[done : done + len(own), 1], casting="unsafe")
                ops.gather(steps, table, range(done, done := done + len(own)), chunk.vectors, out)
            table.write(moves)
            steps.run()


def _by_chunk(chunks: Sequence[Chunk], rows: Numbers) -> Iterator[tuple[Chunk, Numbers, Numbers]]:
    """Each chunk, those of the rows that are its own, and their places among all."""
    if len(chunks) == 1:
        yield chunks[0], rows, np.arange(len(rows))
        return
    for nth, places in grouped(np.searchsorted([chunk.stop for chunk in chunks], rows, "right")):
        yield chunks[nth], rows[places], places
