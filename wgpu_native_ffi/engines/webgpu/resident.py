"""Rows that come in a caller's buffer, and reach a store or a search without leaving the GPU."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._util.blocks import slices
from ..._util.sizes import ceil_div
from ...gpu.buffer import Buffer
from ...gpu.internal import Span, pooled_buffer, queue_of, span_of
from ..protocol import Numbers, Vectors
from . import shaders
from .lengths import add_lengths
from .steps import Steps, words
from .tuning import SCAN_GROUPS, Hardware, Teams


@dataclass(frozen=True, eq=False)
class BufferRows:
    """Some ``rows`` of a 2-D buffer, which ascend. See `protocol.Resident`."""

    buffer: Buffer
    hardware: Hardware
    rows: range | Numbers
    is_unit: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.buffer.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.buffer.dtype

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | Numbers) -> BufferRows:
        rows: Any = self.rows
        if isinstance(rows, range) and not isinstance(which, slice):
            return replace(self, rows=rows.start + rows.step * which)
        return replace(self, rows=rows[which])

    def unit(self) -> BufferRows:
        return replace(self, is_unit=True)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(queue_of(self.buffer.device).pool.run_job(self._read), dtype)

    def _read(self) -> Vectors:
        out = np.empty(self.shape, np.float32)
        for part, buffer in self._in_scratch(4 * ceil_div(self.shape[1], 4)):
            self[part].copy_to(span_of(buffer), 0, False)
            out[part] = buffer.read()[:, : self.shape[1]]
        return out

    def lengths(self) -> Vectors:
        return queue_of(self.buffer.device).pool.run_job(self._lengths)

    def _lengths(self) -> Vectors:
        out, half = np.empty(len(self), np.float32), bool(self.dtype == np.float16)
        for part, buffer in self._in_scratch(1):
            steps, rows = Steps(self.buffer.device, self.hardware), self.rows[part]
            values = span_of(self.buffer.view(rows[0], rows[-1] + 1))
            add_lengths(steps, values, self.shape[1], span_of(buffer), half=half)
            steps.run_and_read(span_of(buffer)).copy_into(out[part])
        return out

    def _in_scratch(self, columns: int) -> Iterator[tuple[slice, Buffer]]:
        device, hardware = self.buffer.device, self.hardware
        most = min(hardware.allowance(queue_of(device).pool.available) // 4, hardware.binding_bytes)
        for part in slices(len(self), most // (4 * columns) or 1):
            with pooled_buffer(device, (part.stop - part.start, columns), np.float32) as buffer:
                yield part, buffer

    def copy_to(self, out: Span, first: int, half: bool) -> None:
        """As padded rows of one binding, from its row ``first`` on."""
        device, hardware, rows = self.buffer.device, self.hardware, self.rows
        dim, size = self.shape[1], self.dtype.itemsize
        in_window = hardware.window_bytes // (dim * size)
        most = min(Teams.of(ceil_div(dim, 4)).most_vectors(hardware), in_window)
        is_run = isinstance(rows, range) and rows.step == 1
        if not is_run:
            most = min(
                most,
                hardware.allowance(queue_of(device).pool.available) // 8 or 1,
                hardware.binding_bytes // 4,
            )
        done = 0
        while done < len(rows):
            some = rows[done : done + most]
            with ExitStack() as held:
                picks = None
                if not is_run:
                    some = np.asarray(some)
                    some = some[: some.searchsorted(some[0] + in_window)]
                    picks = held.enter_context(pooled_buffer(device, len(some), np.uint32))
                    picks.write(some)
                source = Source(
                    span_of(self.buffer.view(some[0], some[-1] + 1)), dim, size == 2, int(some[0]), picks
                )
                steps = Steps(device, hardware)
                add_intake(steps, source, len(some), out, first + done, self.is_unit, half)
                if done:
                    queue_of(device).throttle()
                steps.run()
            done += len(some)


@dataclass(frozen=True)
class Source:
    """Rows within one binding, numbered from ``first_row``: all of them, or the ``picks``."""

    values: Span
    dim: int
    half: bool = False
    first_row: int = 0
    picks: Buffer | None = None


def add_intake(
    steps: Steps, source: Source, count: int, out: Span, first: int, unit: bool, half: bool
) -> None:
    hardware, teams, picks = steps.hardware, Teams.of(ceil_div(source.dim, 4)), source.picks
    values, skip = hardware.window(source.values, 2 if source.half else 4)
    steps.add(
        shaders.kernel(steps.device, "intake", LANES=teams.lanes, HALF=source.half, UNIT=unit, TO_HALF=half),
        words(count, source.dim, skip, source.first_row, picks is not None, first),
        *(values, bytes(4) if picks is None else picks, out),
        groups=(teams.groups(count, min(SCAN_GROUPS, hardware.groups)),),
        work=count * teams.work,
    )
