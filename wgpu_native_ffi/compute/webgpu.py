"""The WebGPU engine for the array operations.

Kernels read only buffers. An array, or a buffer of the wrong dtype, is *staged*: copied into a temporary
buffer, a block at a time, so that operands of any size fit the memory budget. Each operation runs as a job of
the pool, which repeats it if the GPU has less memory than expected.

For a matrix product (GEMM), the operands are also *packed*: copied, a block at a time, into the aligned
vectors that a tile reads. That costs little beside the GEMM itself, and leaves the tile one case to handle.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._util.blocks import block_indices, fit_block_shape, split_ranges, split_slices
from .._util.sizes import ceil_div, round_up
from ..gpu.buffer import Buffer
from ..gpu.device import Device
from ..gpu.internal import shader_constant, span_of
from . import ops
from .engine import ArrayOrBuffer, ComputeEngine, ComputeTuning
from .gpu import Gpu
from .metrics import Metric, nonzero_divisors
from .ops import Operand
from .shapes import FLOAT32_TILES, Tile
from .steps import Steps

# The norm of a row with more values than this is taken in pieces, so that a few long rows still fill the GPU.
MAX_PIECE_VALUES = 4096

# The most columns that a dot product sums in one pass. More would increase the rounding errors, and fewer
# would take more passes over the result.
MAX_DOT_COLUMNS = 2048
# The same limit for distances and cosines. They add up terms of one sign, whose errors do not cancel.
MAX_DISTANCE_COLUMNS = 512

# If a block cannot hold this many queries and as many rows, arrays are cut into slices of columns.
MIN_BLOCK_VECTORS = 8
# Such a slice is narrow enough for a block to hold this many vectors.
SLICED_BLOCK_VECTORS = 4 * MIN_BLOCK_VECTORS


class WebGpuComputeEngine(ComputeEngine):
    """Runs the array operations on a WebGPU device. It takes both arrays and buffers."""

    def __init__(self, device: Device, tuning: ComputeTuning) -> None:
        self.device = device
        self.gpu = Gpu(device, tuning)

    def require_usable(self) -> None:
        self.gpu.require_usable()

    def convert(self, values: ArrayOrBuffer, out: ArrayOrBuffer) -> None:
        job = self._convert_buffer if isinstance(out, Buffer) else self._convert_array
        self.gpu.run_job(job, values, out)

    def norms(self, vectors: ArrayOrBuffer, out: ArrayOrBuffer) -> None:
        job = self._compute_buffer_norms if isinstance(out, Buffer) else self._compute_array_norms
        self.gpu.run_job(job, vectors, out)

    def scores(
        self,
        queries: ArrayOrBuffer,
        rows: ArrayOrBuffer,
        metric: Metric,
        out: ArrayOrBuffer,
        by_columns: bool = False,
    ) -> None:
        self.gpu.run_job(self._score_in_blocks, queries, rows, metric, out, by_columns)

    # Staging

    def _max_staged_values(self) -> int:
        """Return how many float32 values may be staged at once. They leave half the workspace for kernels."""
        return max(self.gpu.workspace_bytes() // 8, 4)

    @contextmanager
    def _stage(self, data: ArrayOrBuffer, dtype: DTypeLike = np.float32) -> Iterator[Buffer]:
        """Provide ``data`` as a buffer of ``dtype``, which is a temporary copy unless it already is one."""
        if isinstance(data, Buffer) and data.dtype == dtype:
            yield data
            return
        with self.gpu.pooled_buffer(data.shape, dtype) as buffer:
            if isinstance(data, Buffer):
                self._convert_buffer(data, buffer)
            else:
                buffer.write(data)
            yield buffer

    # Conversions

    def _convert_array(self, values: NDArray[Any], out: NDArray[Any]) -> None:
        max_values = self._max_staged_values() // 2  # The result is staged too.
        for index in block_indices(values, max_values):
            block = values[index]
            with (
                self._stage(block, block.dtype) as source,
                self.gpu.pooled_buffer(block.shape, out.dtype) as target,
            ):
                self._convert_buffer(source, target)
                out[index] = target.read()

    def _convert_buffer(self, values: Buffer, out: Buffer) -> None:
        steps = Steps(self.gpu)
        ops.convert(steps, values, out)
        steps.run()

    # Norms

    def _compute_buffer_norms(self, vectors: Buffer, out: Buffer) -> None:
        """Compute the norms of a buffer. A float16 one is staged as float32, some rows at a time."""
        if _is_float32_buffer(vectors):
            self._compute_float32_norms(vectors, out)
            return

        count = math.prod(out.shape)
        dim = vectors.shape[-1]
        max_rows = max(self._max_staged_values() // dim, 1)
        for part in split_slices(count, max_rows):
            with self._stage(vectors.reshape((count, dim)).view(part.start, part.stop)) as source:
                self._compute_float32_norms(source, out.reshape(count).view(part.start, part.stop))

    def _compute_array_norms(self, vectors: NDArray[Any], out: NDArray[Any]) -> None:
        """Compute the norms of an array. If a row is too long to stage, combine the norms of its slices."""
        max_values = self._max_staged_values() // 2  # The result is staged too.
        for index in block_indices(vectors, max_values, whole_rows=True):
            norms = np.float64(0)
            for columns in split_slices(vectors.shape[-1], max_values):
                block = vectors[index][..., columns]
                with self._stage(block) as source, self.gpu.pooled_buffer(block.shape[:-1]) as target:
                    self._compute_float32_norms(source, target)
                    norms = np.hypot(norms, target.read(), dtype=np.float64)
            out[index] = norms

    def _compute_float32_norms(self, vectors: Buffer, out: Buffer) -> None:
        """Compute the norms of a float32 buffer. A long row's norm is the norm of its pieces' norms."""
        dim = vectors.shape[-1]
        steps = Steps(self.gpu)
        piece = min(dim, MAX_PIECE_VALUES, self.gpu.max_window_bytes // 4)
        if piece == dim:
            ops.norms(steps, span_of(vectors), dim, span_of(out))
            steps.run()
            return

        with self.gpu.pooled_buffer((*vectors.shape[:-1], ceil_div(dim, piece))) as piece_norms:
            ops.norms(steps, span_of(vectors), dim, span_of(piece_norms), piece)
            steps.run()
            self._compute_float32_norms(piece_norms, out)

    # Scores

    def _score_in_blocks(
        self,
        queries: ArrayOrBuffer,
        rows: ArrayOrBuffer,
        metric: Metric,
        out: ArrayOrBuffer,
        by_columns: bool,
    ) -> None:
        """Fill ``out`` with scores, staging as many queries and rows at a time as the budget allows."""
        query_count, row_count = out.shape
        max_values = self._max_staged_values()

        min_vectors = min(query_count, MIN_BLOCK_VECTORS) + min(row_count, MIN_BLOCK_VECTORS)
        are_too_long = min_vectors * queries.shape[1] > max_values
        can_slice = max_values > 2 * SLICED_BLOCK_VECTORS  # A slice must have at least two columns.
        if are_too_long and can_slice and not any(isinstance(data, Buffer) for data in (queries, rows, out)):
            row_vectors = np.asarray(rows).T if by_columns else np.asarray(rows)
            max_columns = max_values // SLICED_BLOCK_VECTORS
            self._score_in_slices(np.asarray(queries), row_vectors, metric, np.asarray(out), max_columns)
            return

        max_queries, max_rows = _choose_score_block(queries, rows, out, by_columns, max_values)
        for row_slice in split_slices(row_count, max_rows):
            row_block = _slice_columns(rows, row_slice) if by_columns else _slice_rows(rows, row_slice)
            with self._stage(row_block) as staged_rows:
                row_operand = Operand(staged_rows, by_columns)
                for query_slice in split_slices(query_count, max_queries):
                    with self._stage(_slice_rows(queries, query_slice)) as staged_queries:
                        out_rows = _slice_rows(out, query_slice)
                        self._score_block(Operand(staged_queries), row_operand, metric, out_rows, row_slice)

    def _score_block(
        self, queries: Operand, rows: Operand, metric: Metric, out: ArrayOrBuffer, columns: slice
    ) -> None:
        """Score staged queries against staged rows, into some ``columns`` of ``out``."""
        with ExitStack() as stack:
            if metric is Metric.COSINE:
                queries = self._attach_norms(queries, stack)
                rows = self._attach_norms(rows, stack)
            if isinstance(out, Buffer):
                _submit_scores(self.gpu, queries, rows, metric, out, columns.start)
            else:
                target = stack.enter_context(self.gpu.pooled_buffer(out[:, columns].shape))
                _submit_scores(self.gpu, queries, rows, metric, target, 0)
                out[:, columns] = target.read()

    def _attach_norms(self, operand: Operand, stack: ExitStack) -> Operand:
        """Return ``operand`` with the norms of its rows, in a buffer that ``stack`` closes."""
        norms = stack.enter_context(self.gpu.pooled_buffer((len(operand.matrix),)))
        self._compute_float32_norms(operand.matrix, norms)
        return operand._replace(norms=norms)

    def _score_in_slices(
        self, queries: NDArray[Any], rows: NDArray[Any], metric: Metric, out: NDArray[Any], max_columns: int
    ) -> None:
        """Score vectors so long that a few of them exceed the budget, by adding up slices on the host."""
        query_divisors: Any = 1
        row_divisors: Any = 1
        if metric is Metric.COSINE:
            query_divisors = self._compute_cosine_divisors(queries)
            row_divisors = self._compute_cosine_divisors(rows)

        # Squared distances and dot products are the scores that can be added up over slices.
        additive_metric = Metric.SQEUCLIDEAN if metric.is_distance else Metric.DOT
        sums = np.zeros(out.shape)
        for part in split_slices(queries.shape[1], max_columns):
            self.scores(queries[:, part] / query_divisors, rows[:, part] / row_divisors, additive_metric, out)
            sums += out
        out[...] = metric.scores_from_sums(sums)

    def _compute_cosine_divisors(self, vectors: NDArray[Any]) -> NDArray[Any]:
        """Return the column by which to divide ``vectors`` to make them unit vectors."""
        norms = np.empty(len(vectors), np.float32)
        self.norms(vectors, norms)
        return nonzero_divisors(norms)[:, None]


def _is_float32_buffer(data: ArrayOrBuffer) -> bool:
    """Return whether the kernels can read ``data`` where it is, without staging."""
    return isinstance(data, Buffer) and data.dtype == np.float32


def _slice_rows(data: ArrayOrBuffer, rows: slice) -> ArrayOrBuffer:
    return data.view(rows.start, rows.stop) if isinstance(data, Buffer) else data[rows]


def _slice_columns(data: ArrayOrBuffer, columns: slice) -> ArrayOrBuffer:
    """Return some columns of an array. A buffer has no such view, so ``columns`` must cover all of one."""
    return data if isinstance(data, Buffer) else data[:, columns]


def _choose_score_block(
    queries: ArrayOrBuffer, rows: ArrayOrBuffer, out: ArrayOrBuffer, by_columns: bool, max_values: int
) -> tuple[int, int]:
    """Return how many queries and how many rows to score at a time, staging at most ``max_values``."""
    query_count, row_count = out.shape
    dim = queries.shape[1]

    # The values to stage for each query, row and score. The count is 0 for data that is used in place.
    # A buffer has no view of some columns, so vectors that are its columns are not cut, and are not counted.
    are_buffer_columns = by_columns and isinstance(rows, Buffer)
    values_per_query = 0 if _is_float32_buffer(queries) else dim
    values_per_row = 0 if _is_float32_buffer(rows) or are_buffer_columns else dim
    values_per_score = 0 if isinstance(out, Buffer) else 1

    def fits(block_queries: int, block_rows: int) -> bool:
        operand_values = block_queries * values_per_query + block_rows * values_per_row
        return operand_values + block_queries * block_rows * values_per_score <= max_values

    # Only a side that takes memory is cut. Any other stays whole, and is passed as 1 so as not to be halved.
    cuts_queries = values_per_query > 0 or values_per_score > 0
    cuts_rows = values_per_row > 0 or values_per_score > 0
    sides = (query_count if cuts_queries else 1, row_count if cuts_rows else 1)
    max_queries, max_rows = fit_block_shape(sides, fits)
    return (max_queries if cuts_queries else query_count, max_rows if cuts_rows else row_count)


def _submit_scores(
    gpu: Gpu, queries: Operand, rows: Operand, metric: Metric, out: Buffer, first_column: int
) -> None:
    """Submit the work that puts the score of each query and each row in ``out``, from ``first_column`` on."""
    query_count, dim = queries.matrix.shape
    row_count = rows.matrix.shape[1] if rows.by_columns else rows.matrix.shape[0]
    tile = FLOAT32_TILES.choose_fastest(gpu, query_count)
    max_queries, max_rows, max_columns = _choose_packed_block(gpu, tile, metric, query_count, row_count, dim)

    vector_bytes = 4 * _packed_pitch(tile, max_columns)
    blocks = product(split_ranges(query_count, max_queries), split_ranges(row_count, max_rows))
    with gpu.scratch((max_queries * vector_bytes, max_rows * vector_bytes)) as packed:
        packed_queries, packed_rows = packed
        for block_number, (query_range, row_range) in enumerate(blocks):
            steps = Steps(gpu)
            out_columns = range(first_column + row_range.start, first_column + row_range.stop)
            out_block = (query_range, out_columns)
            for columns in split_ranges(dim, max_columns):
                pitch = _packed_pitch(tile, len(columns))
                is_first = columns.start == 0
                is_last = columns.stop == dim
                ops.pack(steps, queries, query_range, columns, packed_queries, pitch)
                ops.pack(steps, rows, row_range, columns, packed_rows, pitch)
                ops.gemm(steps, metric, tile, packed, pitch, out, out_block, is_first, is_last)
            if block_number > 0:
                gpu.throttle()
            steps.run()


def _choose_packed_block(
    gpu: Gpu, tile: Tile, metric: Metric, query_count: int, row_count: int, dim: int
) -> tuple[int, int, int]:
    """Return how many queries, rows and columns to pack and multiply at a time."""
    workspace = gpu.workspace_bytes()
    # Both the pack shader and the GEMM must cover a side of the block with one axis of their grid.
    max_grid_vectors = gpu.max_groups * min(shader_constant("ops/pack", "SIDE"), tile.queries)

    def fits_device(queries: int, rows: int, columns: int) -> bool:
        vector_bytes = 4 * _packed_pitch(tile, columns)
        max_vectors = min(gpu.max_window_bytes // vector_bytes, max_grid_vectors)
        return (queries + rows) * vector_bytes <= workspace and max(queries, rows) <= max_vectors

    # The columns are cut first, and by memory alone, so that no rounding depends on the GPU's measured speed.
    column_limit = MAX_DOT_COLUMNS if metric is Metric.DOT else MAX_DISTANCE_COLUMNS
    whole = (query_count, row_count, min(dim, column_limit))
    max_queries, max_rows, max_columns = fit_block_shape(whole, fits_device)

    def fits_submission(queries: int, rows: int) -> bool:
        return queries * rows * max_columns <= gpu.submission_work

    max_queries, max_rows = fit_block_shape((max_queries, max_rows), fits_submission)
    return max_queries, max_rows, max_columns


def _packed_pitch(tile: Tile, columns: int) -> int:
    """Return the values that a packed vector takes. A tile reads ``tile.depth`` vec4s of it at a time."""
    return round_up(columns, 4 * tile.depth)
