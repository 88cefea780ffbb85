"""The launchers of the shaders in shaders/ops.

A launcher adds one shader's dispatches to a `Steps`, and does not run them. It splits the work so that each
dispatch fits the device's limits on bindings, grids and submissions.

A binding must start at an aligned offset. So data is bound through `Gpu.window`, and a shader parameter such
as ``first_value`` says where in the window the data starts. A *pitch* is the distance from the start of one
row or item to the start of the next.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from .._util.blocks import find_overlap, split_evenly, split_ranges
from .._util.sizes import ceil_div, round_up
from ..gpu.buffer import VEC4_BYTES, Buffer
from ..gpu.internal import Span, shader_constant, span_of
from .gpu import Gpu
from .metrics import Metric
from .shapes import Teams, Tile
from .steps import READ_COST, UNUSED_BINDING, Steps

INFINITY_BITS = 0x7F800000  # Positive infinity as a float32.


def convert(steps: Steps, values: Buffer, out: Buffer) -> None:
    """Convert ``values`` from float32 to float16, or back, into ``out``."""
    gpu = steps.gpu
    in_itemsize = values.dtype.itemsize
    out_itemsize = out.dtype.itemsize
    shader = f"ops/to_float{8 * out_itemsize}"
    words_per_group = shader_constant("ops/convert", "4 * THREADS * PER_THREAD")
    work_per_value = 2 * READ_COST  # Each value is read and written.

    # A value takes at most one word, so a limit in words is also safe as a limit in values.
    max_words = min(gpu.max_window_bytes // 4, gpu.max_groups * words_per_group)
    max_values = min(max_words, gpu.submission_work // work_per_value)
    # The shaders write whole vec4s, each of up to 8 values, so every part must start at such a boundary.
    max_values = max_values // 8 * 8

    for part in split_ranges(math.prod(out.shape), max_values):
        in_span = span_of(values).part(in_itemsize * part.start, in_itemsize * len(part))
        source, first_value = gpu.window(in_span, in_itemsize)
        out_bytes = round_up(out_itemsize * len(part), VEC4_BYTES)
        target, first_out = gpu.window(span_of(out).part(out_itemsize * part.start, out_bytes), VEC4_BYTES)

        params = dict(count=len(part), first_value=first_value, first_out=first_out)
        grid = (ceil_div(out_bytes, 4 * words_per_group),)
        steps.add(shader, {}, grid, work_per_value * len(part), params, source=source, out=target)


def norms(
    steps: Steps,
    values: Span,
    dim: int,
    out: Span,
    piece: int | None = None,
    centre: Buffer | None = None,
    half: bool = False,
    pitch: int = 1,
    first_row: int = 0,
) -> None:
    """Compute the Euclidean norm of each row of ``values``, or of each piece of each row, into ``out``.

    The dispatches follow the `Steps` variable "encoded". If the pieces are whole rows, then
    ``steps.update("encoded", rows)`` restricts later runs to that range of row numbers.

    :param piece: the number of values in a piece. None takes whole rows.
    :param centre: a vector to subtract from each row first.
    :param half: whether ``values`` holds float16 rather than float32.
    :param pitch: the number of floats from one norm to the next in ``out``.
    :param first_row: the row number of the first row of ``values``, as "encoded" counts rows.
    """
    gpu = steps.gpu
    piece = piece or dim
    itemsize = 2 if half else 4
    pieces_per_row = ceil_div(dim, piece)
    piece_count = values.nbytes // (itemsize * dim) * pieces_per_row
    teams = Teams.for_width(ceil_div(piece, 4))
    settings = dict(LANES=teams.lanes, CENTRED=centre is not None, HALF=half)

    def byte_offset(piece_number: int) -> int:
        row, piece_in_row = divmod(piece_number, pieces_per_row)
        return itemsize * (row * dim + piece_in_row * piece)

    def restrict(dispatch_rows: range, first_value: int, first_norm: int, rows: range) -> dict[str, int]:
        """Return the parameters with which a dispatch handles only those of its rows that are in ``rows``."""
        skip, count = find_overlap(dispatch_rows, rows)
        return dict(count=count, first_value=first_value + skip * dim, first_norm=first_norm + skip * pitch)

    max_pieces = min(teams.max_vectors(gpu), gpu.max_window_bytes // (4 * max(piece, pitch)))
    for first, count in split_evenly(piece_count, max_pieces):
        start = byte_offset(first)
        stop = byte_offset(first + count)
        source, first_value = gpu.window(values.part(start, stop - start), itemsize)
        out_floats = (count - 1) * pitch + 1
        target, first_norm = gpu.window(out.part(4 * first * pitch, 4 * out_floats))

        params = dict(
            count=count,
            dim=dim,
            piece=piece,
            row_pieces=pieces_per_row,
            first_piece=first % pieces_per_row,
            first_value=first_value,
            first_norm=first_norm,
            pitch=pitch,
        )
        grid = (teams.group_count(gpu, count),)
        dispatch_rows = range(first_row + first, first_row + first + count)
        variable = ("encoded", partial(restrict, dispatch_rows, first_value, first_norm))
        bindings = dict(values=source, centre=centre or UNUSED_BINDING, norms=target)
        steps.add("ops/norms", settings, grid, count * teams.work, params, variable, **bindings)


class SourceRows(NamedTuple):
    """Contiguous rows for a shader to read, which fit one binding."""

    values: Span
    dim: int
    half: bool = False  # Whether the values are float16 rather than float32.
    first_row: int = 0  # The number that ``picks`` gives to the first row of ``values``.
    picks: Buffer | None = None  # The numbers of the rows to read. None reads the rows in order.


def ingest(
    steps: Steps, source: SourceRows, count: int, out: Span, first_out_row: int, normalize: bool, half: bool
) -> None:
    """Copy ``count`` rows into the form that searches read, in which each is padded to whole vec4s.

    :param first_out_row: the row of ``out`` that gets the first copy.
    :param normalize: whether to scale each row to a norm of 1.
    :param half: whether ``out`` holds float16 rather than float32.
    """
    teams = Teams.for_width(ceil_div(source.dim, 4))
    source_itemsize = 2 if source.half else 4
    values, first_value = steps.gpu.window(source.values, source_itemsize)

    settings = dict(LANES=teams.lanes, HALF=source.half, UNIT=normalize, TO_HALF=half)
    params = dict(
        count=count,
        dim=source.dim,
        first_value=first_value,
        first_row=source.first_row,
        picked=source.picks is not None,
        first_out=first_out_row,
    )
    grid = (teams.group_count(steps.gpu, count),)
    work = count * teams.work
    steps.add(
        "ops/ingest",
        settings,
        grid,
        work,
        params,
        values=values,
        picks=source.picks or UNUSED_BINDING,
        out=out,
    )


def gather(steps: Steps, moves: Buffer, move_range: range, source: Buffer, out: Buffer) -> None:
    """Copy rows as the ``moves`` in ``move_range`` say. A move is a row of ``source`` and one of ``out``."""
    gpu = steps.gpu
    row_bytes = out.nbytes // len(out)
    bytes_per_group = shader_constant("ops/gather", "8 * THREADS * PER_THREAD")
    max_bytes = min(gpu.max_groups * bytes_per_group, gpu.submission_work // READ_COST)

    for first, count in split_evenly(len(move_range), max_bytes // row_bytes):
        nbytes = count * row_bytes
        # The shader counts in pairs of words, which are 8 bytes.
        params = dict(first_move=move_range[first], count=nbytes // 8, width=row_bytes // 8)
        grid = (ceil_div(nbytes, bytes_per_group),)
        steps.add("ops/gather", {}, grid, nbytes * READ_COST, params, moves=moves, source=source, out=out)


class Operand(NamedTuple):
    """One side of a matrix product: the vectors in a float32 matrix."""

    matrix: Buffer
    by_columns: bool = False  # Whether the vectors are the matrix's columns rather than its rows.
    norms: Buffer | None = None  # The vectors' norms, which only cosine needs.


def pack(steps: Steps, operand: Operand, vectors: range, columns: range, packed: Span, pitch: int) -> None:
    """Copy some ``columns`` of some of an operand's ``vectors`` into ``packed``, for `gemm` to read.

    Each vector is padded with zeros to ``pitch`` values. If the operand has norms, it is divided by its norm.
    """
    matrix, by_columns, all_norms = operand
    square_side = shader_constant("ops/pack", "SIDE")  # A workgroup copies a square of values.
    if len(columns) < pitch:
        steps.clear(packed.part(0, 4 * pitch * len(vectors)))
    settings = dict(METRIC=Metric.DOT if all_norms is None else Metric.COSINE, TRANSPOSE=by_columns)

    # ``packed_step`` is how far apart two consecutive rows of the matrix start in ``packed``.
    if by_columns:
        matrix_rows = columns
        matrix_columns = vectors
        packed_step = 1
    else:
        matrix_rows = vectors
        matrix_columns = columns
        packed_step = pitch

    for first, count, source, first_source in _block_windows(steps.gpu, matrix, matrix_rows, matrix_columns):
        row_norms: Span | bytes = UNUSED_BINDING
        first_norm = 0
        if all_norms is not None:
            norms_span = span_of(all_norms).part(4 * matrix_rows[first], 4 * count)
            row_norms, first_norm = steps.gpu.window(norms_span)

        params = dict(
            rows=count,
            columns=len(matrix_columns),
            first_source=first_source,
            source_pitch=matrix.shape[1],
            first_packed=first * packed_step,
            packed_pitch=pitch,
            first_norm=first_norm,
            source_stride=0,
            packed_stride=0,
        )
        grid = (ceil_div(len(matrix_columns), square_side), ceil_div(count, square_side))
        work = 2 * count * len(matrix_columns) * READ_COST  # Each value is read and written.
        steps.add("ops/pack", settings, grid, work, params, source=source, norms=row_norms, packed=packed)


def gemm(
    steps: Steps,
    metric: Metric,
    tile: Tile,
    packed: tuple[Span, ...],
    pitch: int,
    out: Buffer,
    block: tuple[range, range],
    is_first: bool,
    is_last: bool,
) -> None:
    """Score packed queries against packed rows over one slice of their columns, and add that to ``out``.

    :param packed: the queries and the rows, as `pack` has written them with this ``pitch``.
    :param block: the rows and the columns of ``out`` that get the scores.
    :param is_first: whether this is the first slice, which overwrites ``out`` instead of adding to it.
    :param is_last: whether this is the last slice, which turns the sums into the metric's scores.
    """
    packed_queries, packed_rows = packed
    out_rows, out_columns = block
    row_count = len(out_columns)
    # The settings depend only on whether the width is a multiple of the depth, which a packed one always is.
    settings = dict(tile.settings(width=tile.depth), METRIC=metric, HALF=False)

    for first_query, query_count, target, first_out in _block_windows(steps.gpu, out, out_rows, out_columns):
        params = dict(
            first_query=first_query,
            query_count=query_count,
            row_count=row_count,
            width=pitch // 4,
            first_out=first_out,
            out_pitch=out.shape[1],
            is_first=is_first,
            is_last=is_last,
            infinity=INFINITY_BITS,
            query_stride=0,
            row_stride=0,
            out_stride=0,
        )
        grid = (ceil_div(query_count, tile.queries), ceil_div(row_count, tile.rows))
        work = round_up(query_count, tile.queries) * row_count * (pitch + READ_COST)
        steps.add(
            "ops/gemm", settings, grid, work, params, queries=packed_queries, rows=packed_rows, out=target
        )


def pack_batch(steps: Steps, matrices: Buffer, packed: Buffer, by_columns: bool) -> None:
    """Pack the rows or the columns of a batch of whole matrices, which fits one binding, for `gemm_batch`."""
    batch, rows, columns = matrices.shape
    _, vector_count, pitch = packed.shape
    if rows * columns < vector_count * pitch:
        steps.clear(span_of(packed))

    source, first_source = steps.gpu.window(span_of(matrices))
    params = dict(
        rows=rows,
        columns=columns,
        first_source=first_source,
        source_pitch=columns,
        first_packed=0,
        packed_pitch=pitch,
        first_norm=0,
        source_stride=rows * columns,
        packed_stride=vector_count * pitch,
    )
    square_side = shader_constant("ops/pack", "SIDE")
    grid = (ceil_div(columns, square_side), ceil_div(rows, square_side), batch)
    settings = dict(METRIC=Metric.DOT, TRANSPOSE=by_columns)
    work = 2 * matrices.size * READ_COST
    steps.add(
        "ops/pack", settings, grid, work, params, source=source, norms=UNUSED_BINDING, packed=span_of(packed)
    )


def product_work(tile: Tile, query_count: int, row_count: int, pitch: int) -> int:
    """Return the work of one product in a batch, where even a small matrix takes a whole tile."""
    return round_up(query_count, tile.queries) * round_up(row_count, tile.rows) * (pitch + READ_COST)


def gemm_batch(steps: Steps, tile: Tile, queries: Buffer, rows: Buffer, out: Buffer) -> None:
    """Multiply two packed batches into ``out``. A batch of one matrix serves every product."""
    batch, query_count, row_count = out.shape
    pitch = queries.shape[2]
    target, first_out = steps.gpu.window(span_of(out))
    params = dict(
        first_query=0,
        query_count=query_count,
        row_count=row_count,
        width=pitch // 4,
        first_out=first_out,
        out_pitch=row_count,
        is_first=True,
        is_last=True,
        infinity=INFINITY_BITS,
        query_stride=query_count if len(queries) > 1 else 0,
        row_stride=row_count if len(rows) > 1 else 0,
        out_stride=query_count * row_count,
    )
    settings = dict(tile.settings(width=tile.depth), METRIC=Metric.DOT, HALF=False)
    grid = (ceil_div(query_count, tile.queries), ceil_div(row_count, tile.rows), batch)
    work = batch * product_work(tile, query_count, row_count, pitch)
    steps.add(
        "ops/gemm", settings, grid, work, params, queries=span_of(queries), rows=span_of(rows), out=target
    )


def _block_windows(
    gpu: Gpu, matrix: Buffer, rows: range, columns: range
) -> Iterator[tuple[int, int, Span, int]]:
    """Split a block of a float32 matrix into runs of rows, each of which fits one binding.

    For each run, yield its first row counted within the block, its number of rows, the window to bind, and
    the position of its first value in that window.
    """
    pitch = matrix.shape[1]
    # A binding must span every row of the run in full, except for the last.
    max_rows = (gpu.max_window_bytes // 4 - len(columns)) // pitch + 1
    for first, count in split_evenly(len(rows), max_rows):
        start = rows[first] * pitch + columns.start
        spanned_values = (count - 1) * pitch + len(columns)
        window, first_value = gpu.window(span_of(matrix).part(4 * start, 4 * spanned_values))
        yield first, count, window, first_value
