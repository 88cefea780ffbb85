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
from ...compute import ops
from ...compute.engine import Numbers, Vectors
from ...compute.gpu import Gpu
from ...compute.shapes import Teams
from ...compute.steps import Steps
from ...gpu.buffer import Buffer
from ...gpu.internal import Span, span_of


@dataclass(frozen=True, eq=False)
class BufferRows:
    """Some ``rows`` of a 2-D buffer, which ascend. See `protocol.Resident`."""

    buffer: Buffer
    gpu: Gpu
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

    def normalized(self) -> BufferRows:
        return replace(self, is_unit=True)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.gpu.run_job(self._read), dtype)

    def _read(self) -> Vectors:
        out = np.empty(self.shape, np.float32)
        for part, buffer in self._in_scratch(4 * ceil_div(self.shape[1], 4)):
            self[part].copy_to(span_of(buffer), 0, False)
            out[part] = buffer.read()[:, : self.shape[1]]
        return out

    def norms(self) -> Vectors:
        return self.gpu.run_job(self._norms)

    def _norms(self) -> Vectors:
        out, half = np.empty(len(self), np.float32), bool(self.dtype == np.float16)
        for part, buffer in self._in_scratch(1):
            steps, rows = Steps(self.gpu), self.rows[part]
            values = span_of(self.buffer.view(rows[0], rows[-1] + 1))
            ops.norms(steps, values, self.shape[1], span_of(buffer), half=half)
            steps.run_and_read(span_of(buffer)).copy_into(out[part])
        return out

    def _in_scratch(self, columns: int) -> Iterator[tuple[slice, Buffer]]:
        max_bytes = min(self.gpu.workspace() // 4, self.gpu.binding_bytes)
        for part in slices(len(self), max_bytes // (4 * columns) or 1):
            with self.gpu.pooled_buffer((part.stop - part.start, columns), np.float32) as buffer:
                yield part, buffer

    def copy_to(self, out: Span, first: int, half: bool) -> None:
        """As padded rows of one binding, from its row ``first`` on."""
        gpu, rows, dim, size = self.gpu, self.rows, self.shape[1], self.dtype.itemsize
        in_window = gpu.window_bytes // (dim * size)
        max_rows = min(Teams.of(ceil_div(dim, 4)).max_vectors(gpu), in_window)
        if not (is_run := isinstance(rows, range) and rows.step == 1):
            max_rows = min(max_rows, gpu.workspace() // 8 or 1, gpu.binding_bytes // 4)
        done = 0
        while done < len(rows):
            some = rows[done : done + max_rows]
            with ExitStack() as held:
                picks = None
                if not is_run:
                    some = np.asarray(some)
                    some = some[: some.searchsorted(some[0] + in_window)]
                    picks = held.enter_context(gpu.pooled_buffer(len(some), np.uint32))
                    picks.write(some)
                values, steps = span_of(self.buffer.view(some[0], some[-1] + 1)), Steps(gpu)
                source = ops.SourceRows(values, dim, size == 2, int(some[0]), picks)
                ops.ingest(steps, source, len(some), out, first + done, self.is_unit, half)
                if done:
                    gpu.throttle()
                steps.run()
            done += len(some)
