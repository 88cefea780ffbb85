"""Rows that come in a caller's buffer, and reach a store or a search without leaving the GPU."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._util.blocks import split_slices
from ..._util.sizes import ceil_div
from ...compute import ops
from ...compute.engine import Indices, Vectors
from ...compute.gpu import Gpu
from ...compute.shapes import Teams
from ...compute.steps import Steps
from ...gpu.buffer import Buffer
from ...gpu.internal import Span, span_of


@dataclass(frozen=True, eq=False)
class BufferRows:
    """Some rows of a 2-D buffer, which stand in for a NumPy array. See `protocol.Resident`.

    Indexing and normalizing only make another such view. The work is done when the rows are copied.
    """

    buffer: Buffer  # The caller owns it.
    gpu: Gpu
    rows: range | Indices  # The buffer's rows that are meant, in ascending order
    is_unit: bool = False  # If True, the rows are scaled to norm 1 as they are copied.

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.buffer.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.buffer.dtype

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, selection: slice | Indices) -> BufferRows:
        rows: Any = self.rows
        if isinstance(rows, range) and not isinstance(selection, slice):  # A range takes no array as index.
            return replace(self, rows=rows.start + rows.step * selection)
        return replace(self, rows=rows[selection])

    def normalized(self) -> BufferRows:
        return replace(self, is_unit=True)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.gpu.run_job(self._read_rows), dtype)

    def _read_rows(self) -> Vectors:
        dim = self.shape[1]
        out = np.empty(self.shape, np.float32)
        for part, scratch in self._parts_with_scratch(columns=4 * ceil_div(dim, 4)):
            self[part].copy_to(span_of(scratch), first_row=0, half=False)
            out[part] = scratch.read()[:, :dim]
        return out

    def norms(self) -> Vectors:
        """Return the norm of each row. The rows must be consecutive."""
        return self.gpu.run_job(self._compute_norms)

    def _compute_norms(self) -> Vectors:
        out = np.empty(len(self), np.float32)
        half = bool(self.dtype == np.float16)
        for part, scratch in self._parts_with_scratch(columns=1):
            steps = Steps(self.gpu)
            rows = self.rows[part]
            values = span_of(self.buffer.view(rows[0], rows[-1] + 1))
            ops.norms(steps, values, self.shape[1], span_of(scratch), half=half)
            steps.run_and_read(span_of(scratch)).copy_into(out[part])
        return out

    def _parts_with_scratch(self, columns: int) -> Iterator[tuple[slice, Buffer]]:
        """Yield slices of the rows, each with a float32 buffer of ``columns`` that lasts until the next."""
        max_bytes = min(self.gpu.workspace_bytes() // 4, self.gpu.max_binding_bytes)
        for part in split_slices(len(self), max(max_bytes // (4 * columns), 1)):
            with self.gpu.pooled_buffer((part.stop - part.start, columns), np.float32) as scratch:
                yield part, scratch

    def copy_to(self, out: Span, first_row: int, half: bool) -> None:
        """Copy the rows, padded to vec4s, into one binding from its row ``first_row`` on.

        They are written as float16 if ``half``, and otherwise as float32.
        """
        gpu = self.gpu
        rows = self.rows
        dim = self.shape[1]
        source_is_half = self.dtype.itemsize == 2
        is_consecutive = isinstance(rows, range) and rows.step == 1

        # A dispatch reads the caller's buffer through one binding.
        rows_per_binding = gpu.max_window_bytes // (dim * self.dtype.itemsize)
        max_rows = min(Teams.for_width(ceil_div(dim, 4)).max_vectors(gpu), rows_per_binding)
        if not is_consecutive:  # The rows' numbers are then uploaded too, at 4 bytes each.
            max_rows = min(max_rows, max(gpu.workspace_bytes() // 8, 1), gpu.max_binding_bytes // 4)

        copied = 0
        while copied < len(rows):
            part = rows[copied : copied + max_rows]
            with ExitStack() as cleanup:
                row_numbers = None
                if not is_consecutive:
                    part = np.asarray(part)
                    first_row_beyond_binding = part[0] + rows_per_binding
                    part = part[: part.searchsorted(first_row_beyond_binding)]
                    row_numbers = cleanup.enter_context(gpu.pooled_buffer(len(part), np.uint32))
                    row_numbers.write(part)

                values = span_of(self.buffer.view(part[0], part[-1] + 1))
                source = ops.SourceRows(values, dim, source_is_half, int(part[0]), picks=row_numbers)
                steps = Steps(gpu)
                ops.ingest(steps, source, len(part), out, first_row + copied, self.is_unit, half)
                if copied:
                    gpu.throttle()
                steps.run()
            copied += len(part)
