"""Copying chosen rows out of chunks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ...._util.blocks import slices
from ....gpu.buffer import Buffer
from ....gpu.internal import pooled_buffer
from ...inverted_lists import grouped
from ...protocol import Numbers
from ..hardware import Gpu
from ..kernels import ops
from ..kernels.steps import Steps
from .chunk import Chunk


def gather(gpu: Gpu, chunks: Sequence[Chunk], rows: Numbers, out: Buffer) -> None:
    """Fill the start of ``out``, which has the chunks' columns and fits one binding."""
    for part in slices(len(rows), min(gpu.workspace() // 2, gpu.binding_bytes) // 8 or 1):
        moves = np.empty((part.stop - part.start, 2), np.uint32)
        with pooled_buffer(gpu.device, moves.shape, moves.dtype) as table:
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
