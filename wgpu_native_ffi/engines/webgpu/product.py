"""Matrix products and pairwise scores on buffers of any size and alignment.

The operands are copied a block at a time into the aligned vectors that a tile reads. That is little
beside the product itself, and leaves the tile one case to handle.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from ..._util.blocks import block_shape, cut, pieces
from ..._util.sizes import ceil_div, round_up
from ...gpu.buffer import Buffer
from ...gpu.internal import Scratch, Span, queue_of, span_of
from ..metrics import Metric
from . import shaders
from .steps import Steps, words
from .tuning import EXACT_COST, Hardware, Tile

INFINITY = 0x7F800000  # As float32 bits
PACK_SIDE = 32  # SIDE in shaders/pack.wgsl
# Columns that are summed in one run. Rounding errors grow with it, and passes over the result shrink.
MOST_COLUMNS = 2048
MOST_SCORED_COLUMNS = 512  # Distances and cosines add up terms of one sign, whose errors do not cancel.


class Operand(NamedTuple):
    """Vectors that are the rows of ``matrix``, or its columns. Cosine needs their ``lengths``."""

    matrix: Buffer
    by_columns: bool = False
    lengths: Buffer | None = None


def multiply(
    hardware: Hardware, queries: Operand, rows: Operand, metric: Metric, out: Buffer, first_column: int
) -> None:
    """Submit the work that puts the score of each query and each row in ``out``, from ``first_column`` on."""
    device, (count, dim), row_count = out.device, queries.matrix.shape, rows.matrix.shape[rows.by_columns]
    tile = hardware.tile(count)
    kernel = shaders.kernel(device, "product", METRIC=metric, HALF=False, **tile.settings(tile.depth))
    allowance = hardware.allowance(queue_of(device).pool.available)

    def fits(m: int, n: int, k: int) -> bool:
        vector_bytes = 4 * round_up(k, 4 * tile.depth)
        return (
            (m + n) * vector_bytes <= allowance
            and max(m, n) * vector_bytes <= hardware.window_bytes
            and max(m, n) <= hardware.groups * min(PACK_SIDE, tile.queries)
        )

    shape = block_shape(
        (count, row_count, min(dim, MOST_COLUMNS if metric is Metric.DOT else MOST_SCORED_COLUMNS)), fits
    )
    # The columns are cut first, and by memory alone, so that no rounding depends on the GPU's measured speed.
    shape = (*block_shape(shape[:2], lambda m, n: m * n * shape[2] <= hardware.submission_work), shape[2])
    sizes = tuple(4 * vectors * round_up(shape[2], 4 * tile.depth) for vectors in shape[:2])
    with Scratch(queue_of(device).pool, sizes) as (packed_queries, packed_rows):
        for nth, (some_queries, some_rows) in enumerate(
            product(cut(count, shape[0]), cut(row_count, shape[1]))
        ):
            steps = Steps(device, hardware)
            out_columns = range(first_column + some_rows.start, first_column + some_rows.stop)
            for columns in cut(dim, shape[2]):
                pitch = round_up(len(columns), 4 * tile.depth)
                _add_pack(steps, queries, some_queries, columns, packed_queries, pitch)
                _add_pack(steps, rows, some_rows, columns, packed_rows, pitch)
                ends = (columns.start == 0, columns.stop == dim)
                for first, size, target, skip in _windows(hardware, out, some_queries, out_columns):
                    steps.add(
                        kernel,
                        words(first, size, len(some_rows), pitch // 4, skip, out.shape[1], *ends, INFINITY),
                        *(packed_queries, packed_rows, target),
                        groups=(ceil_div(size, tile.queries), ceil_div(len(some_rows), tile.rows)),
                        work=_work(tile, size, len(some_rows), pitch),
                    )
            if nth:
                queue_of(device).throttle()
            steps.run()


def _work(tile: Tile, queries: int, rows: int, pitch: int) -> int:
    return round_up(queries, tile.queries) * rows * (pitch + EXACT_COST)


def _add_pack(
    steps: Steps, operand: Operand, vectors: range, columns: range, packed: Span, pitch: int
) -> None:
    if len(columns) < pitch:
        steps.clear(packed.part(0, 4 * pitch * len(vectors)))
    metric = Metric.DOT if operand.lengths is None else Metric.COSINE
    kernel = shaders.kernel(steps.device, "pack", METRIC=metric, TRANSPOSE=operand.by_columns)
    down, along = (columns, vectors) if operand.by_columns else (vectors, columns)
    for first, size, source, skip in _windows(steps.hardware, operand.matrix, down, along):
        lengths: tuple[Span | bytes, int] = (bytes(4), 0)
        if operand.lengths is not None:
            lengths = steps.hardware.window(span_of(operand.lengths).part(4 * down[first], 4 * size))
        first_packed = first if operand.by_columns else first * pitch
        steps.add(
            kernel,
            words(size, len(along), skip, operand.matrix.shape[1], first_packed, pitch, lengths[1]),
            *(source, lengths[0], packed),
            groups=(ceil_div(len(along), PACK_SIDE), ceil_div(size, PACK_SIDE)),
            work=2 * size * len(along) * EXACT_COST,
        )


def _windows(
    hardware: Hardware, matrix: Buffer, rows: range, columns: range
) -> Iterator[tuple[int, int, Span, int]]:
    """A block of a matrix, as many rows at a time as one binding reaches.

    For each: the first of those rows within the block, their number, the binding, and where in it they start.
    """
    pitch = matrix.shape[1]
    for first, size in pieces(len(rows), (hardware.window_bytes // 4 - len(columns)) // pitch + 1):
        start, values = rows[first] * pitch + columns.start, (size - 1) * pitch + len(columns)
        yield first, size, *hardware.window(span_of(matrix).part(4 * start, 4 * values))
