"""The array operations on a device. Arrays go through it a block at a time, as buffers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._util.blocks import block_shape, leading_blocks, slices
from ..._util.sizes import ceil_div
from ...gpu.buffer import Buffer
from ...gpu.internal import pooled_buffer, span_of
from ..metrics import Metric, divisors
from ..protocol import Data
from .gemm import multiply
from .hardware import Gpu
from .kernels import ops
from .kernels.ops import Operand
from .kernels.steps import Steps

# The norm of a longer row is taken in pieces, so that a few long rows still fill the GPU.
MAX_PIECE = 4096


class WebGpuOperations:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._job: Callable[..., None] = gpu.pool.run_job

    def _empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Buffer:
        return pooled_buffer(self._gpu.device, shape, dtype)

    def _block_values(self) -> int:
        """How many values the blocks of arrays may have together. Kernels need scratch beside them."""
        return max(self._gpu.workspace() // 8, 4)

    @contextmanager
    def _staged(self, data: Data, dtype: DTypeLike = np.float32) -> Iterator[Buffer]:
        if isinstance(data, Buffer) and data.dtype == dtype:
            yield data
            return
        with self._empty(data.shape, dtype) as buffer:
            if isinstance(data, Buffer):
                self._convert(data, buffer)
            else:
                buffer.write(data)
            yield buffer

    def convert(self, values: Data, out: Data) -> None:
        self._job(self._convert if isinstance(out, Buffer) else self._convert_array, values, out)

    def norms(self, vectors: Data, out: Data) -> None:
        self._job(self._norms_of_buffer if isinstance(out, Buffer) else self._norms_of_array, vectors, out)

    def scores(self, queries: Data, rows: Data, metric: Metric, out: Data, by_columns: bool = False) -> None:
        self._job(self._scores_in_blocks, queries, rows, metric, out, by_columns)

    def _convert_array(self, values: NDArray[Any], out: NDArray[Any]) -> None:
        for index in leading_blocks(values, self._block_values() // 2):
            block = values[index]
            with self._staged(block, block.dtype) as source, self._empty(block.shape, out.dtype) as target:
                self._convert(source, target)
                out[index] = target.read()

    def _convert(self, values: Buffer, out: Buffer) -> None:
        ops.convert(steps := Steps(self._gpu), values, out)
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
                with self._staged(block) as source, self._empty(block.shape[:-1]) as target:
                    self._norms(source, target)
                    norms = np.hypot(norms, target.read(), dtype=np.float64)
            out[index] = norms

    def _norms(self, vectors: Buffer, out: Buffer) -> None:
        dim, steps = vectors.shape[-1], Steps(self._gpu)
        piece = min(dim, MAX_PIECE, self._gpu.window_bytes // 4)
        if piece == dim:
            ops.norms(steps, span_of(vectors), dim, span_of(out))
            steps.run()
            return
        with self._empty((*vectors.shape[:-1], ceil_div(dim, piece))) as partial:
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
                norms = stack.enter_context(self._empty((len(operand.matrix),)))
                self._norms(operand.matrix, norms)
                operands[side] = operand._replace(norms=norms)
            if isinstance(out, Buffer):
                multiply(self._gpu, operands[0], operands[1], metric, out, columns.start)
            else:
                target = stack.enter_context(self._empty(out[:, columns].shape))
                multiply(self._gpu, operands[0], operands[1], metric, target, 0)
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
