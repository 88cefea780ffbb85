"""Matrix products and pairwise scores on buffers of any size and alignment.

The operands are copied a block at a time into the aligned vectors that a tile reads. That is little
beside the GEMM itself, and leaves the tile one case to handle.
"""

from __future__ import annotations

from itertools import product

from ..._util.blocks import block_shape, cut
from ..._util.sizes import round_up
from ...gpu.buffer import Buffer
from ...gpu.internal import Scratch, shader_constant
from ..metrics import Metric
from .hardware import Gpu
from .kernels import ops
from .kernels.shapes import FLOAT32_TILES
from .kernels.steps import Steps

# Columns that are summed in one run. Rounding errors grow with it, and passes over the result shrink.
MAX_COLUMNS = 2048
MAX_SCORED_COLUMNS = 512  # Distances and cosines add up terms of one sign, whose errors do not cancel.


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
    with Scratch(gpu.pool, sizes) as packed:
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
                gpu.queue.throttle()
            steps.run()
