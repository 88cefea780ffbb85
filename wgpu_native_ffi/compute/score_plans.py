"""Plans matrix products and pairwise scores. plans.py says what a planner is.

The operands of a matrix product (GEMM) are *packed*: copied, a block at a time, into the aligned vectors that
a tile reads. That costs little beside the GEMM itself, and leaves the tile one case to handle.
"""

from __future__ import annotations

from contextlib import ExitStack
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.blocks import fit_block_shape, split_ranges, split_slices
from .._util.sizes import round_up
from ..gpu.buffer import Buffer
from ..gpu.internal import shader_constant, span_of
from . import ops
from .engine import ArrayOrBuffer
from .gpu import Gpu
from .metrics import Metric, nonzero_divisors
from .norm_plans import plan_norms
from .ops import Operand
from .plans import OperationPlan
from .shapes import FLOAT32_TILES, Tile
from .staging import is_float32_buffer, max_staged_values, read, stage

# The most columns that a dot product sums in one pass. More would increase the rounding errors, and fewer
# would take more passes over the result.
MAX_DOT_COLUMNS = 2048
# The same limit for distances and cosines. They add up terms of one sign, whose errors do not cancel.
MAX_DISTANCE_COLUMNS = 512

# If a block cannot hold this many queries and as many rows, arrays are cut into slices of columns.
MIN_BLOCK_VECTORS = 8
# Such a slice is narrow enough for a block to hold this many vectors.
SLICED_BLOCK_VECTORS = 4 * MIN_BLOCK_VECTORS


def plan_scores(
    plan: OperationPlan,
    out: ArrayOrBuffer,
    queries: ArrayOrBuffer,
    rows: ArrayOrBuffer,
    metric: Metric,
    by_columns: bool,
) -> None:
    """Fill ``out`` with scores, staging as many queries and rows at a time as the budget allows."""
    query_count, row_count = out.shape
    max_values = max_staged_values(plan)

    min_vectors = min(query_count, MIN_BLOCK_VECTORS) + min(row_count, MIN_BLOCK_VECTORS)
    are_too_long = min_vectors * queries.shape[1] > max_values
    can_slice = max_values > 2 * SLICED_BLOCK_VECTORS  # A slice must have at least two columns.
    if are_too_long and can_slice and not any(isinstance(data, Buffer) for data in (queries, rows, out)):
        row_vectors = np.asarray(rows).T if by_columns else np.asarray(rows)
        max_columns = max_values // SLICED_BLOCK_VECTORS
        _score_in_slices(plan, np.asarray(queries), row_vectors, metric, np.asarray(out), max_columns)
        return

    max_queries, max_rows = _choose_score_block(queries, rows, out, by_columns, max_values)
    for row_slice in split_slices(row_count, max_rows):
        row_block = _slice_columns(rows, row_slice) if by_columns else _slice_rows(rows, row_slice)
        with stage(plan, row_block) as staged_rows:
            row_operand = Operand(staged_rows, by_columns)
            for query_slice in split_slices(query_count, max_queries):
                with stage(plan, _slice_rows(queries, query_slice)) as staged_queries:
                    out_rows = _slice_rows(out, query_slice)
                    _score_block(plan, Operand(staged_queries), row_operand, metric, out_rows, row_slice)


def _score_block(
    plan: OperationPlan, queries: Operand, rows: Operand, metric: Metric, out: ArrayOrBuffer, columns: slice
) -> None:
    """Score staged queries against staged rows, into some ``columns`` of ``out``."""
    with ExitStack() as stack:
        if metric is Metric.COSINE:
            queries = _attach_norms(plan, queries, stack)
            rows = _attach_norms(plan, rows, stack)
        if isinstance(out, Buffer):
            _plan_gemm(plan, queries, rows, metric, out, columns.start)
        else:
            target = stack.enter_context(plan.scratch(out[:, columns].shape))
            _plan_gemm(plan, queries, rows, metric, target, 0)
            out[:, columns] = read(plan, target)


def _attach_norms(plan: OperationPlan, operand: Operand, stack: ExitStack) -> Operand:
    """Return ``operand`` with the norms of its rows, in scratch memory that ``stack`` holds."""
    norms = stack.enter_context(plan.scratch((len(operand.matrix),)))
    plan_norms(plan, norms, operand.matrix)
    return operand._replace(norms=norms)


def _score_in_slices(
    plan: OperationPlan,
    queries: NDArray[Any],
    rows: NDArray[Any],
    metric: Metric,
    out: NDArray[Any],
    max_columns: int,
) -> None:
    """Score vectors so long that a few of them exceed the budget, by adding up slices on the host."""
    query_divisors: Any = 1
    row_divisors: Any = 1
    if metric is Metric.COSINE:
        query_divisors = _compute_cosine_divisors(plan, queries)
        row_divisors = _compute_cosine_divisors(plan, rows)

    # Squared distances and dot products are the scores that can be added up over slices.
    additive_metric = Metric.SQEUCLIDEAN if metric.is_distance else Metric.DOT
    sums = np.zeros(out.shape)
    for part in split_slices(queries.shape[1], max_columns):
        query_part = queries[:, part] / query_divisors
        row_part = rows[:, part] / row_divisors
        plan_scores(plan, out, query_part, row_part, additive_metric, by_columns=False)
        sums += out
    out[...] = metric.scores_from_sums(sums)


def _compute_cosine_divisors(plan: OperationPlan, vectors: NDArray[Any]) -> NDArray[Any]:
    """Return the column by which to divide ``vectors`` to make them unit vectors."""
    norms = np.empty(len(vectors), np.float32)
    plan_norms(plan, norms, vectors)
    return nonzero_divisors(norms)[:, None]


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
    values_per_query = 0 if is_float32_buffer(queries) else dim
    values_per_row = 0 if is_float32_buffer(rows) or are_buffer_columns else dim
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


def _plan_gemm(
    plan: OperationPlan, queries: Operand, rows: Operand, metric: Metric, out: Buffer, first_column: int
) -> None:
    """Add the steps that put the score of each query and each row in ``out``, from ``first_column`` on."""
    gpu = plan.gpu
    query_count, dim = queries.matrix.shape
    row_count = rows.matrix.shape[1] if rows.by_columns else rows.matrix.shape[0]
    tile = FLOAT32_TILES.choose_fastest(gpu, query_count)
    max_queries, max_rows, max_columns = _choose_packed_block(gpu, tile, metric, query_count, row_count, dim)

    max_pitch = _packed_pitch(tile, max_columns)
    blocks = product(split_ranges(query_count, max_queries), split_ranges(row_count, max_rows))
    with (
        plan.scratch(max_queries * max_pitch) as query_buffer,
        plan.scratch(max_rows * max_pitch) as row_buffer,
    ):
        packed_queries = span_of(query_buffer)
        packed_rows = span_of(row_buffer)
        packed = (packed_queries, packed_rows)
        for query_range, row_range in blocks:
            out_columns = range(first_column + row_range.start, first_column + row_range.stop)
            out_block = (query_range, out_columns)
            for columns in split_ranges(dim, max_columns):
                pitch = _packed_pitch(tile, len(columns))
                is_first = columns.start == 0
                is_last = columns.stop == dim
                ops.pack(plan, queries, query_range, columns, packed_queries, pitch)
                ops.pack(plan, rows, row_range, columns, packed_rows, pitch)
                ops.gemm(plan, metric, tile, packed, pitch, out, out_block, is_first, is_last)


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


# Batches of matrix products


def plan_products(
    plan: OperationPlan, out: ArrayOrBuffer, a: ArrayOrBuffer, b: ArrayOrBuffer, by_columns: bool
) -> None:
    """Multiply batches of matrices, as `ComputeEngine.products` says. Small ones share their dispatches."""
    batch, query_count, _ = out.shape
    tile = FLOAT32_TILES.choose_fastest(plan.gpu, query_count)
    group_size = _choose_group_size(plan.gpu, tile, out.shape, a.shape[2])
    if group_size < 2:
        for number in range(batch):
            plan_scores(plan, out[number], a[number % len(a)], b[number % len(b)], Metric.DOT, by_columns)
        return

    for part in split_slices(batch, group_size):
        a_part = a if len(a) == 1 else a[part]
        b_part = b if len(b) == 1 else b[part]
        with stage(plan, a_part) as queries, stage(plan, b_part) as rows:
            if isinstance(out, Buffer):
                _plan_group(plan, tile, out[part], queries, rows, by_columns)
                continue
            with plan.scratch(out[part].shape) as target:
                _plan_group(plan, tile, target, queries, rows, by_columns)
                out[part] = read(plan, target)


def _choose_group_size(gpu: Gpu, tile: Tile, out_shape: tuple[int, ...], dim: int) -> int:
    """Return how many whole products fit one dispatch, together with their staged and packed operands."""
    if dim > MAX_DOT_COLUMNS:
        return 0
    _, query_count, row_count = out_shape
    pitch = _packed_pitch(tile, dim)
    values = (query_count + row_count) * (dim + pitch) + query_count * row_count
    max_bytes = min(gpu.workspace_bytes(), gpu.max_window_bytes)
    work = ops.product_work(tile, query_count, row_count, pitch)
    return min(max_bytes // (4 * values), gpu.submission_work // work, gpu.max_groups)


def _plan_group(
    plan: OperationPlan, tile: Tile, out: Buffer, queries: Buffer, rows: Buffer, by_columns: bool
) -> None:
    """Multiply a group of float32 matrices with one dispatch of the GEMM."""
    _, query_count, row_count = out.shape
    pitch = _packed_pitch(tile, queries.shape[2])
    with (
        plan.scratch((len(queries), query_count, pitch)) as packed_queries,
        plan.scratch((len(rows), row_count, pitch)) as packed_rows,
    ):
        ops.pack_batch(plan, queries, packed_queries, by_columns=False)
        ops.pack_batch(plan, rows, packed_rows, by_columns)
        ops.gemm_batch(plan, tile, packed_queries, packed_rows, out)
