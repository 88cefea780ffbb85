"""The array operations on a device. Arrays go through it a block at a time, as buffers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ...blocks import block_shape, cut, leading_blocks, slices
from ...gpu.buffer import Buffer
from ...gpu.device import Device
from ...sizes import ceil_div, round_up
from ..metrics import Metric
from ..protocol import Data
from . import shaders
from .lengths import add_lengths
from .product import Operand, multiply
from .steps import Steps, words
from .tuning import EXACT_COST, Hardware

CONVERTED_WORDS = 2048  # By one workgroup of shaders/parts/convert.wgsl
# A longer row is measured in pieces, so that a few long rows still fill the GPU.
LONGEST_PIECE = 4096


class WebGpuOperations:
    def __init__(self, device: Device, hardware: Hardware) -> None:
        self._device, self._hardware = device, hardware

    def _empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Buffer:
        return Buffer.allocate(self._device, shape, dtype, pooled=True)

    def _block_values(self) -> int:
        """How many values the blocks of arrays may have together. Kernels need scratch beside them."""
        return max(self._hardware.allowance(self._device.queue.pool.available) // 8, 4)

    @contextmanager
    def _staged(self, data: Data, dtype: DTypeLike = np.float32) -> Iterator[Buffer]:
        if isinstance(data, Buffer):
            yield data
        else:
            with self._empty(data.shape, dtype) as buffer:
                buffer.write(data)
                yield buffer

    def convert(self, values: Data, out: Data) -> None:
        if isinstance(values, Buffer) and isinstance(out, Buffer):
            self._convert(values, out)
            return
        assert isinstance(values, np.ndarray) and isinstance(out, np.ndarray)
        for index in leading_blocks(values, self._block_values() // 2):
            block = values[index]
            with self._staged(block, block.dtype) as source, self._empty(block.shape, out.dtype) as target:
                self._convert(source, target)
                out[index] = target.read()

    def _convert(self, values: Buffer, out: Buffer) -> None:
        hardware, steps = self._hardware, Steps(self._device, self._hardware)
        kernel = shaders.kernel(self._device, f"to_{out.dtype}")
        size, out_size = values.dtype.itemsize, out.dtype.itemsize
        most = min(
            hardware.window_bytes // 4, hardware.groups * CONVERTED_WORDS, hardware.submission_work // 32
        )
        for part in cut(math.prod(out.shape), most // 8 * 8):
            source, first_value = hardware.window(values.span.part(size * part.start, size * len(part)), size)
            made = round_up(out_size * len(part), 16)
            target, first_out = hardware.window(out.span.part(out_size * part.start, made), 16)
            params, groups = words(len(part), first_value, first_out), (ceil_div(made, 4 * CONVERTED_WORDS),)
            steps.add(kernel, params, source, target, groups=groups, work=2 * EXACT_COST * len(part))
        steps.run()

    def norms(self, vectors: Data, out: Data) -> None:
        if isinstance(vectors, Buffer) and isinstance(out, Buffer):
            self._norms(vectors, out)
            return
        assert isinstance(vectors, np.ndarray) and isinstance(out, np.ndarray)
        most = self._block_values() // 2
        for index in leading_blocks(vectors, most, whole_rows=True):
            lengths = np.float64(0)
            for columns in slices(vectors.shape[-1], most):
                block = vectors[index][..., columns]
                with self._staged(block) as source, self._empty(block.shape[:-1]) as target:
                    self._norms(source, target)
                    lengths = np.hypot(lengths, target.read(), dtype=np.float64)
            out[index] = lengths

    def _norms(self, vectors: Buffer, out: Buffer) -> None:
        dim, steps = vectors.shape[-1], Steps(self._device, self._hardware)
        piece = min(dim, LONGEST_PIECE, self._hardware.window_bytes // 4)
        if piece == dim:
            add_lengths(steps, vectors.span, dim, out.span)
            steps.run()
            return
        with self._empty((*vectors.shape[:-1], ceil_div(dim, piece))) as partial:
            add_lengths(steps, vectors.span, dim, partial.span, piece)
            steps.run()
            self._norms(partial, out)

    def scores(self, queries: Data, rows: Data, metric: Metric, out: Data, by_columns: bool = False) -> None:
        if isinstance(out, Buffer):
            with self._staged(queries) as left, self._staged(rows) as right:
                self._scores(left, right, metric, out, by_columns)
            return
        dim, most = queries.shape[1], self._block_values()
        shortest = min(out.shape[0], 8) + min(out.shape[1], 8)
        if shortest * dim > most > 64 and isinstance(queries, np.ndarray) and isinstance(rows, np.ndarray):
            self._scores_in_slices(queries, rows.T if by_columns else rows, metric, out, most // 32)
            return
        m, n = block_shape(out.shape, lambda m, n: (m + n) * dim + m * n <= most)
        for some_queries, some_rows in product(slices(out.shape[0], m), slices(out.shape[1], n)):
            block = out[some_queries, some_rows]
            some = np.asarray(rows)[:, some_rows] if by_columns else _part(rows, some_rows)
            with self._empty(block.shape) as target:
                self.scores(_part(queries, some_queries), some, metric, target, by_columns)
                block[...] = target.read()

    def _scores_in_slices(
        self, queries: NDArray[Any], rows: NDArray[Any], metric: Metric, out: NDArray[Any], columns: int
    ) -> None:
        """For vectors so long that a few of them exceed the budget."""
        scales: list[Any] = [1, 1]
        if metric is Metric.COSINE:
            for side, vectors in enumerate((queries, rows)):
                self.norms(vectors, lengths := np.empty(len(vectors), np.float32))
                scales[side] = np.where(lengths == 0, 1, lengths)[:, None]
        total, summed = np.zeros(out.shape), Metric.SQEUCLIDEAN if metric.is_distance else Metric.DOT
        for part in slices(queries.shape[1], columns):
            self.scores(queries[:, part] / scales[0], rows[:, part] / scales[1], summed, out)
            total += out
        out[...] = metric.finished(total)

    def _scores(self, queries: Buffer, rows: Buffer, metric: Metric, out: Buffer, by_columns: bool) -> None:
        with ExitStack() as stack:
            operands = [Operand(queries), Operand(rows, by_columns)]
            if metric is Metric.COSINE:
                for side, vectors in enumerate((queries, rows)):
                    lengths = stack.enter_context(self._empty((len(vectors),)))
                    self._norms(vectors, lengths)
                    operands[side] = Operand(vectors, lengths=lengths)
            multiply(self._hardware, operands[0], operands[1], metric, out)


def _part(data: Data, rows: slice) -> Data:
    return data.view(rows.start, rows.stop) if isinstance(data, Buffer) else data[rows]
