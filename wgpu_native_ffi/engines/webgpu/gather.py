"""Copying chosen rows out of chunks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ..._util.blocks import pieces, slices
from ..._util.sizes import ceil_div
from ...gpu.buffer import Buffer
from ...gpu.internal import pooled_buffer, queue_of
from ..labels import grouped
from ..protocol import Numbers
from . import shaders
from .chunk import Chunk
from .steps import Steps, words
from .tuning import EXACT_COST, Hardware

MOVE_BYTES = 8
GROUP_BYTES = 8192  # Moved by one workgroup of shaders/gather.wgsl


def gather(hardware: Hardware, chunks: Sequence[Chunk], rows: Numbers, out: Buffer) -> None:
    """Fill the start of ``out``, which has the chunks' columns and fits one binding."""
    device, row_bytes = out.device, out.nbytes // len(out)
    kernel = shaders.kernel(device, "gather")
    most_moves = min(hardware.allowance(queue_of(device).pool.available) // 2, hardware.binding_bytes)
    most_bytes = min(hardware.groups * GROUP_BYTES, hardware.submission_work // EXACT_COST)
    for part in slices(len(rows), most_moves // MOVE_BYTES or 1):
        moves = np.empty((part.stop - part.start, 2), np.uint32)
        with pooled_buffer(device, moves.shape, moves.dtype) as table:
            steps, done = Steps(device, hardware), 0
            for chunk, own, places in _by_chunk(chunks, rows[part]):
                moves[done : done + len(own), 0] = chunk.slots_of(own)
                np.add(places, part.start, out=moves[done : done + len(own), 1], casting="unsafe")
                for first, size in pieces(len(own), most_bytes // row_bytes):
                    params = words(done + first, size * row_bytes // 8, row_bytes // 8)
                    groups, work = (ceil_div(size * row_bytes, GROUP_BYTES),), size * row_bytes * EXACT_COST
                    steps.add(kernel, params, table, chunk.vectors, out, groups=groups, work=work)
                done += len(own)
            table.write(moves)
            steps.run()


def _by_chunk(chunks: Sequence[Chunk], rows: Numbers) -> Iterator[tuple[Chunk, Numbers, Numbers]]:
    """Each chunk, those of the rows that are its own, and their places among all."""
    if len(chunks) == 1:
        yield chunks[0], rows, np.arange(len(rows))
        return
    for nth, places in grouped(np.searchsorted([chunk.stop for chunk in chunks], rows, "right")):
        yield chunks[nth], rows[places], places
