"""Rows on the GPU, in as many chunks as the binding size makes necessary."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...blocks import pieces
from ...errors import InputError, OutOfMemoryError
from ...gpu.buffer import Buffer
from ...gpu.device import Device
from ...gpu.memory import Span
from ...gpu.transfer import SLICE_BYTES
from ...sizes import ceil_div, round_up
from ..centre import Centre
from ..metrics import Metric
from ..protocol import Vectors
from .lengths import add_lengths
from .steps import Steps
from .tuning import Hardware, Teams

# The centre is padded with zeros to this many vec4s, as the deepest tile's queries are.
CENTRE_MULTIPLE = 8


class Chunk(NamedTuple):
    """``used`` rows, numbered from ``start``, in buffers that may have room for more."""

    vectors: Buffer
    lengths: Buffer
    start: int
    used: int


class Store:
    """A row takes ``width`` vec4s, padded with zeros, and has a length: from the centre, for a distance."""

    def __init__(self, device: Device, hardware: Hardware, dim: int) -> None:
        self.device, self.hardware, self.dim = device, hardware, dim
        self.metric = Metric.DOT  # The one that it was last made ready for
        self.width = ceil_div(dim, 4)
        self.teams = Teams.of(self.width)
        self.most_exact_pairs = self.teams.most_vectors(hardware)
        self.chunks: tuple[Chunk, ...] = ()
        self.count = 0
        self.centre = Centre()
        self.measured_from: Vectors | None = None  # None is the origin.
        self._measured = 0
        self._row_bytes = 16 * self.width + 4
        self._chunk_rows = hardware.binding_bytes // (16 * self.width)
        if 16 * round_up(self.width, CENTRE_MULTIPLE) > hardware.window_bytes:
            raise InputError(
                f"A row of dimension {dim:,} does not fit one binding of {hardware.binding_bytes:,} bytes. "
                'Use a device with a larger max_storage_buffer_binding_size, or device="cpu".'
            )
        self.origin = device.zeros(4 * round_up(self.width, CENTRE_MULTIPLE))

    def append(self, vectors: NDArray[Any]) -> None:
        """New rows go beyond the used ones, so nothing shows until the last lines."""
        centre = self.centre.after(vectors, self.count)
        with ExitStack() as undo:
            chunks, done = [], 0
            for chunk in self._room_for(len(vectors), undo):
                part = vectors[done : done + len(chunk.vectors) - chunk.used]
                self._write(chunk, part)
                chunks.append(
                    chunk._replace(start=self.count + done - chunk.used, used=chunk.used + len(part))
                )
                done += len(part)
            undo.pop_all()
        old = self.chunks
        self.chunks, self.count, self.centre = (*old[:-1], *chunks), self.count + done, centre
        if old and chunks[0].vectors is not old[-1].vectors:
            old[-1].vectors.close()
            old[-1].lengths.close()

    def _room_for(self, rows: int, undo: ExitStack) -> list[Chunk]:
        """The last chunk, or a larger copy of it, and new chunks: together they have room for ``rows``."""
        pool = self.device.queue.pool
        chunks = list(self.chunks[-1:])
        missing = rows - sum(len(chunk.vectors) - chunk.used for chunk in chunks)
        needed, available = missing * self._row_bytes, pool.available
        if needed > available:
            raise OutOfMemoryError(
                f"Adding {rows:,} rows needs {needed:,} bytes of GPU memory, and the budget has "
                f"{available:,} of {pool.budget:,}. Raise the device's vram_budget.",
                needed,
                available,
            )
        if missing <= 0:
            return chunks

        # Growing by half makes many small additions cheap, but most of what is left stays for searches.
        spare = min(self.count // 2 - missing, (available - needed) // 4 // self._row_bytes)
        missing += max(spare, 0)
        if chunks and len(chunks[0].vectors) < self._chunk_rows:
            last = chunks[0]
            capacity = min(len(last.vectors) + missing, self._chunk_rows)
            # Few chunks search faster, but until the copy is done both are held.
            if (len(last.vectors) + missing) * self._row_bytes + 4096 <= available:
                chunks[0] = self._allocate(capacity, undo)._replace(used=last.used)
                chunks[0].vectors.view(0, last.used).copy_from(last.vectors.view(0, last.used))
                chunks[0].lengths.view(0, last.used).copy_from(last.lengths.view(0, last.used))
                missing -= capacity - len(last.vectors)
        while (room := sum(len(chunk.vectors) - chunk.used for chunk in chunks)) < rows:
            size = min(max(missing, rows - room), self._chunk_rows)
            chunks.append(self._allocate(size, undo))
            missing -= size
        return chunks

    def _allocate(self, rows: int, undo: ExitStack) -> Chunk:
        vectors = undo.enter_context(self.device.zeros((rows, 4 * self.width)))
        return Chunk(vectors, undo.enter_context(self.device.zeros(rows)), 0, 0)

    def _write(self, chunk: Chunk, vectors: NDArray[Any]) -> None:
        for start, count in pieces(len(vectors), SLICE_BYTES // (16 * self.width)):
            target = chunk.vectors.view(chunk.used + start, chunk.used + start + count)
            target.write(padded(vectors[start : start + count], self.width))

    def is_ready(self, metric: Metric) -> bool:
        return metric is self.metric and self._measured == self.count

    def make_ready(self, metric: Metric) -> None:
        """Bring the lengths up to date. Leaving that to the next search makes small additions cheap."""
        point = self.centre.point if metric.is_distance else None
        if point is not self.measured_from:
            self._measured = 0
            self.origin.write(
                padded(np.zeros((1, 0)) if point is None else point[None], len(self.origin) // 4)[0]
            )
            self.measured_from = point
        steps = Steps(self.device, self.hardware)
        for chunk in self.chunks:
            new = min(max(self._measured - chunk.start, 0), chunk.used), chunk.used
            vectors, lengths = chunk.vectors.view(*new).span, chunk.lengths.view(*new).span
            add_lengths(steps, vectors, 4 * self.width, lengths, centre=self.centre_span)
        steps.run()
        self.metric, self._measured = metric, self.count

    @property
    def centre_span(self) -> Span | None:
        return None if self.measured_from is None else self.origin.span

    def close(self) -> None:
        for chunk in self.chunks:
            chunk.vectors.close()
            chunk.lengths.close()
        self.origin.close()
        self.chunks, self.count = (), 0


def padded(vectors: NDArray[Any], width: int) -> NDArray[np.float32]:
    """Contiguous float32 rows of ``width`` vec4s."""
    if vectors.shape[1] == 4 * width:
        return np.ascontiguousarray(vectors, np.float32)
    result = np.zeros((len(vectors), 4 * width), np.float32)
    result[:, : vectors.shape[1]] = vectors
    return result
