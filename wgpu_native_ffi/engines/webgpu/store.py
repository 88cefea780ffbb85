"""Rows on the GPU, in as many chunks as the binding size makes necessary."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError, OutOfMemoryError
from ...gpu.buffer import Buffer
from ...gpu.device import Device
from ...gpu.memory import Span
from ...gpu.transfer import SLICE_BYTES
from ...sizes import ceil_div, round_up
from ..centre import Centre
from ..metrics import Metric
from . import shaders
from .steps import Steps, pieces, words
from .tuning import EXACT_COST, SCAN_GROUPS, Hardware, Teams

# The centre is padded with zeros to this many vec4s, as the deepest tile's queries are.
CENTRE_MULTIPLE = 8


class Chunk(NamedTuple):
    """``used`` rows, numbered from ``start``, in buffers that may have room for more."""

    vectors: Buffer
    lengths: Buffer
    start: int
    used: int


class Store:
    """A row takes ``width`` vec4s, padded with zeros, and has a length, measured from the centre."""

    def __init__(self, device: Device, hardware: Hardware, dim: int, metric: Metric) -> None:
        self.device, self.hardware, self.dim, self.metric = device, hardware, dim, metric
        self.width = ceil_div(dim, 4)
        self.teams = Teams.of(self.width)
        self.chunks: tuple[Chunk, ...] = ()
        self.count = 0
        self.centre = Centre()
        self._measured = 0
        self._row_bytes = 16 * self.width + 4
        self._chunk_rows = hardware.binding_bytes // (16 * self.width)
        if not self._chunk_rows:
            raise InputError(
                f"A row of dimension {dim:,} does not fit one binding of {hardware.binding_bytes:,} bytes. "
                'Use a device with a larger max_storage_buffer_binding_size, or device="cpu".'
            )
        self.origin = device.zeros(4 * round_up(self.width, CENTRE_MULTIPLE))

    def append(self, vectors: NDArray[Any]) -> None:
        """New rows go beyond the used ones, so nothing shows until the last lines."""
        centre = self.centre.after(vectors, self.count, self.metric)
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
        if centre.point is not self.centre.point:
            self._measured = 0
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

    def measure_new_rows(self) -> None:
        """Bring the lengths up to date. It is left to the next search, which makes small additions cheap."""
        if self._measured == self.count:
            return
        if not self._measured:
            point = np.zeros(0) if self.centre.point is None else self.centre.point
            self.origin.write(padded(point[None], len(self.origin) // 4)[0])
        steps = Steps(self.device, self.hardware)
        for chunk in self.chunks:
            first = max(self._measured - chunk.start, 0)
            self.add_measuring(steps, chunk.vectors.span, chunk.lengths.span, first, chunk.used, self.width)
        steps.run()
        self._measured = self.count

    def add_measuring(
        self, steps: Steps, vectors: Span, out: Span, first: int, stop: int, width: int
    ) -> None:
        """Add the steps that measure some vectors from the centre."""
        kernel = shaders.kernel(self.device, "lengths", LANES=self.teams.lanes)
        origin = self.origin.span.part(0, 16 * width)
        for start, count in pieces(max(stop - first, 0), self.most_exact_pairs):
            groups = self.teams.groups(count, min(SCAN_GROUPS, self.hardware.groups))
            params = words(first + start, count, width)
            steps.add(kernel, params, origin, vectors, out, groups=(groups,), work=count * self.exact_work)

    @property
    def exact_work(self) -> int:
        """What one exact score costs, in multiply-adds. Short rows are mostly overhead."""
        return EXACT_COST * max(4 * self.width, 16)

    @property
    def most_exact_pairs(self) -> int:
        """For one dispatch."""
        return max(
            min(self.hardware.submission_work // self.exact_work, self.teams.most_pairs(self.hardware)), 1
        )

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
