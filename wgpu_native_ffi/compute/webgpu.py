"""The array operations on a device. Arrays go through it a block at a time, as buffers.

The operands are copied a block at a time into the aligned vectors that a tile reads. That is little
beside the GEMM itself, and leaves the tile one case to handle.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._util.blocks import block_shape, cut, leading_blocks, slices
from .._util.sizes import ceil_div, round_up
from ..gpu.buffer import Buffer
from ..gpu.device import Device
from ..gpu.internal import shader_constant, span_of
from . import ops
from .engine import ComputeEngine, ComputeTuning, Data
from .gpu import Gpu
from .metrics import Metric, divisors
from .ops import Operand
from .shapes import FLOAT32_TILES
from .steps import Steps

# The norm of a longer row is taken in pieces, so that a few long rows still fill the GPU.
MAX_PIECE = 4096

# Columns that are summed in one run. Rounding errors grow with it, and passes over the result shrink.
MAX_COLUMNS = 2048
MAX_SCORED_COLUMNS = 512  # Distances and cosines add up terms of one sign, whose errors do not cancel.


class WebGpuComputeEngine(ComputeEngine):
    def __init__(self, device: Device, tuning: ComputeTuning) -> None:
        self.device = device
        self.gpu = Gpu(device, tuning)

    def require_usable(self) -> None:
        self.gpu.require_usable()

    def _block_values(self) -> int:
        """How many values the blocks of arrays may have together. Kernels need scratch beside them."""
        return max(self.gpu.workspace() // 8, 4)

    @contextmanager
    def _staged(self, data: Data, dtype: DTypeLike = np.float32) -> Iterator[Buffer]:
        if isinstance(data, Buffer) and data.dtype == dtype:
            yield data
            return
        with self.gpu.pooled_buffer(data.shape, dtype) as buffer:
            if isinstance(data, Buffer):
                self._convert(data, buffer)
            else:
                buffer.write(data)
            yield buffer

    def convert(self, values: Data, out: Data) -> None:
        self.gpu.run_job(self._convert if isinstance(out, Buffer) else self._convert_array, values, out)

    def norms(self, vectors: Data, out: Data) -> None:
        self.gpu.run_job(
            self._norms_of_buffer if isinstance(out, Buffer) else self._norms_of_array, vectors, out
        )

    def scores(self, queries: Data, rows: Data, metric: Metric, out: Data, by_columns: bool = False) -> None:
        self.gpu.run_job(self._scores_in_blocks, queries, rows, metric, out, by_columns)

    def _convert_array(self, values: NDArray[Any], out: NDArray[Any]) -> None:
        for index in leading_blocks(values, self._block_values() // 2):
            block = values[index]
            with (
                self._staged(block, block.dtype) as source,
                self.gpu.pooled_buffer(block.shape, out.dtype) as target,
            ):
                self._convert(source, target)
                out[index] = target.read()

    def _convert(self, values: Buffer, out: Buffer) -> None:
        ops.convert(steps := Steps(self.gpu), values, out)
        steps.run()

    def _norms_of_buffer(self, vectors: Buffer, out: Buffer) -> None:
        if _is_ready(vectors):
            self._norms(vectors, out)
            return
        count, dim = math.prod(out.shape), vectors.shape[-1]
        for part in slices(count, max(self._block_values() // dim, 1)):
            with self._staged(vectors.reshape((count, dim)).view(part.start, part.stop)) as source:
                self._norms(source, out.reshape(count).view(part.start, part.stop))

    def _norms_of_array(self, vectors: NDArray[Any], out: NDArray[Any]) -> None:
        limit = self._block_values() // 2
        for index in leading_blocks(vectors, limit, whole_rows=True):
            norms = np.float64(0)
            for columns in slices(vectors.shape[-1], limit):
                block = vectors[index][..., columns]
                with self._staged(block) as source, self.gpu.pooled_buffer(block.shape[:-1]) as target:
                    self._norms(source, target)
                    norms = np.hypot(norms, target.read(), dtype=np.float64)
            out[index] = norms

    def _norms(self, vectors: Buffer, out: Buffer) -> None:
        dim, steps = vectors.shape[-1], Steps(self.gpu)
        piece = min(dim, MAX_PIECE, self.gpu.window_bytes // 4)
        if piece == dim:
            ops.norms(steps, span_of(vectors), dim, span_of(out))
            steps.run()
            return
        with self.gpu.pooled_buffer((*vectors.shape[:-1], ceil_div(dim, piece))) as partial:
            ops.norms(steps, span_of(vectors), dim, span_of(partial), piece)
            steps.run()
            self._norms(partial, out)

    def _scores_in_blocks(
        self, queries: Data, rows: Data, metric: Metric, out: Data, by_columns: bool
    ) -> None:
        dim, limit = queries.shape[1], self._block_values()
        fewest = min(out.shape[0], 8) + min(out.shape[1], 8)
        if fewest * dim > limit > 64 and not any(isinstance(each, Buffer) for each in (queries, rows, out)):
            left, right, result = map(np.asarray, (queries, rows, out))
            self._scores_in_slices(left, right.T if by_columns else right, metric, result, limit // 32)
            return
        # Only what takes memory is cut. A buffer has no view of some columns.
        to_host = not isinstance(out, Buffer)
        staged = [
            not _is_ready(queries),
            not _is_ready(rows) and not (by_columns and isinstance(rows, Buffer)),
        ]
        sides = tuple(size if costs or to_host else 1 for size, costs in zip(out.shape, staged, strict=True))
        shape = block_shape(
            sides, lambda m, n: (m * staged[0] + n * staged[1]) * dim + m * n * to_host <= limit
        )
        m, n = (
            part if costs or to_host else size
            for part, size, costs in zip(shape, out.shape, staged, strict=True)
        )
        for some_rows in slices(out.shape[1], n):
            with self._staged(_columns(rows, some_rows) if by_columns else _part(rows, some_rows)) as source:
                for some_queries in slices(out.shape[0], m):
                    with self._staged(_part(queries, some_queries)) as some:
                        self._block(
                            some, Operand(source, by_columns), metric, _part(out, some_queries), some_rows
                        )

    def _block(self, queries: Buffer, rows: Operand, metric: Metric, out: Data, columns: slice) -> None:
        """Fill some columns of ``out``."""
        with ExitStack() as stack:
            operands = [Operand(queries), rows]
            for side, operand in enumerate(operands if metric is Metric.COSINE else ()):
                norms = stack.enter_context(self.gpu.pooled_buffer((len(operand.matrix),)))
                self._norms(operand.matrix, norms)
                operands[side] = operand._replace(norms=norms)
            if isinstance(out, Buffer):
                multiply(self.gpu, operands[0], operands[1], metric, out, columns.start)
            else:
                target = stack.enter_context(self.gpu.pooled_buffer(out[:, columns].shape))
                multiply(self.gpu, operands[0], operands[1], metric, target, 0)
                out[:, columns] = target.read()

    def _scores_in_slices(
        self, queries: NDArray[Any], rows: NDArray[Any], metric: Metric, out: NDArray[Any], columns: int
    ) -> None:
        """For vectors so long that a few of them exceed the budget."""
        scales: list[Any] = [1, 1]
        if metric is Metric.COSINE:
            for side, vectors in enumerate((queries, rows)):
                self.norms(vectors, norms := np.empty(len(vectors), np.float32))
                scales[side] = divisors(norms)[:, None]
        total, summed = np.zeros(out.shape), Metric.SQEUCLIDEAN if metric.is_distance else Metric.DOT
        for part in slices(queries.shape[1], columns):
            self.scores(queries[:, part] / scales[0], rows[:, part] / scales[1], summed, out)
            total += out
        out[...] = metric.finished(total)


def _is_ready(data: Data) -> bool:
    """Can kernels read it where it is?"""
    return isinstance(data, Buffer) and data.dtype == np.float32


def _part(data: Data, rows: slice) -> Data:
    return data.view(rows.start, rows.stop) if isinstance(data, Buffer) else data[rows]


def _columns(data: Data, columns: slice) -> Data:
    return data if isinstance(data, Buffer) else data[:, columns]


def multiply(
    gpu: Gpu, queries: ops.Operand, rows: ops.Operand, metric: Metric, out: Buffer, first_column: int
) -> None:
    """Submit the work that puts the score of each query and each row in ``out``, from ``first_column`` on."""
    (count, dim), row_count = queries.matrix.shape, rows.matrix.shape[rows.by_columns]
    tile, workspace = FLOAT32_TILES.best(gpu, count), gpu.workspace()
    max_side = gpu.max_groups * min(shader_constant("ops/pack", "SIDE"), tile.queries)

    def fits(m: int, n: int, k: int) -> bool:
        size = 4 * round_up(k, 4 * tile.depth)
        return (m + n) * size <= workspace and max(m, n) <= min(gpu.window_bytes // size, max_side)

    max_columns = MAX_COLUMNS if metric is Metric.DOT else MAX_SCORED_COLUMNS
    shape = block_shape((count, row_count, min(dim, max_columns)), fits)
    # The columns are cut first, and by memory alone, so that no rounding depends on the GPU's measured speed.
    shape = (*block_shape(shape[:2], lambda m, n: m * n * shape[2] <= gpu.submission_work), shape[2])
    sizes = tuple(4 * vectors * round_up(shape[2], 4 * tile.depth) for vectors in shape[:2])
    blocks = product(cut(count, shape[0]), cut(row_count, shape[1]))
    with gpu.scratch(sizes) as packed:
        for nth, (some_queries, some_rows) in enumerate(blocks):
            steps = Steps(gpu)
            block = some_queries, range(first_column + some_rows.start, first_column + some_rows.stop)
            for columns in cut(dim, shape[2]):
                pitch = round_up(len(columns), 4 * tile.depth)
                ends = columns.start == 0, columns.stop == dim
                ops.pack(steps, queries, some_queries, columns, packed[0], pitch)
                ops.pack(steps, rows, some_rows, columns, packed[1], pitch)
                ops.gemm(steps, metric, tile, packed, pitch, out, block, *ends)
            if nth:
                gpu.throttle()
            steps.run()
