"""The launchers of shaders/ops."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from .._util.blocks import cut, overlap, pieces
from .._util.sizes import ceil_div, round_up
from ..gpu.buffer import Buffer
from ..gpu.internal import Span, shader_constant, span_of
from .gpu import Gpu
from .metrics import Metric
from .shapes import Teams, Tile
from .steps import READ_COST, UNUSED, Steps

INFINITY = 0x7F800000  # As float32 bits


def convert(steps: Steps, values: Buffer, out: Buffer) -> None:
    """From float32 to float16, or back."""
    gpu, size, out_size = steps.gpu, values.dtype.itemsize, out.dtype.itemsize
    group_words = shader_constant("ops/convert", "4 * THREADS * PER_THREAD")
    step = min(gpu.window_bytes // 4, gpu.max_groups * group_words, gpu.submission_work // 32) // 8 * 8
    for part in cut(math.prod(out.shape), step):
        source, first_value = gpu.window(span_of(values).part(size * part.start, size * len(part)), size)
        nbytes = round_up(out_size * len(part), 16)
        target, first_out = gpu.window(span_of(out).part(out_size * part.start, nbytes), 16)
        params = dict(count=len(part), first_value=first_value, first_out=first_out)
        groups, work = (ceil_div(nbytes, 4 * group_words),), 2 * READ_COST * len(part)
        steps.add(f"ops/to_float{8 * out_size}", {}, groups, work, params, source=source, out=target)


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
    """Of each row of ``values`` or, given a ``piece`` size, of each piece. They go ``pitch`` floats apart.

    The variable "encoded" narrows whole rows to a range, in which the first has the number ``first_row``.
    """
    gpu, piece, size = steps.gpu, piece or dim, 2 if half else 4
    row_pieces, teams = ceil_div(dim, piece), Teams.of(ceil_div(piece, 4))
    settings = dict(LANES=teams.lanes, CENTRED=centre is not None, HALF=half)

    def offset(nth: int) -> int:
        return size * (nth // row_pieces * dim + nth % row_pieces * piece)

    def narrowed(own: range, first_value: int, first_norm: int, rows: range) -> dict[str, int]:
        skip, count = overlap(own, rows)
        return dict(count=count, first_value=first_value + skip * dim, first_norm=first_norm + skip * pitch)

    max_count = min(teams.max_vectors(gpu), gpu.window_bytes // (4 * max(piece, pitch)))
    for first, count in pieces(values.nbytes // (size * dim) * row_pieces, max_count):
        start, stop = offset(first), offset(first + count)
        source, first_value = gpu.window(values.part(start, stop - start), size)
        target, first_norm = gpu.window(out.part(4 * first * pitch, 4 * ((count - 1) * pitch + 1)))
        params = dict(count=count, dim=dim, piece=piece, row_pieces=row_pieces, pitch=pitch)
        params |= dict(first_piece=first % row_pieces, first_value=first_value, first_norm=first_norm)
        launch = "ops/norms", settings, (teams.groups(gpu, count),), count * teams.work
        own = range(first_row + first, first_row + first + count)
        variable = "encoded", partial(narrowed, own, first_value, first_norm)
        steps.add(*launch, params, variable, values=source, centre=centre or UNUSED, norms=target)


class SourceRows(NamedTuple):
    """Rows within one binding, numbered from ``first_row``: all of them, or the ``picks``."""

    values: Span
    dim: int
    half: bool = False
    first_row: int = 0
    picks: Buffer | None = None


def ingest(
    steps: Steps, source: SourceRows, count: int, out: Span, first: int, unit: bool, half: bool
) -> None:
    """Copy rows to ``out`` from its row ``first`` on: padded to vec4s, and normalized if ``unit``."""
    teams = Teams.of(ceil_div(source.dim, 4))
    values, skip = steps.gpu.window(source.values, 2 if source.half else 4)
    settings = dict(LANES=teams.lanes, HALF=source.half, UNIT=unit, TO_HALF=half)
    params = dict(count=count, dim=source.dim, first_value=skip, first_row=source.first_row)
    params |= dict(picked=source.picks is not None, first_out=first)
    launch = "ops/ingest", settings, (teams.groups(steps.gpu, count),), count * teams.work
    steps.add(*launch, params, values=values, picks=source.picks or UNUSED, out=out)


def gather(steps: Steps, moves: Buffer, which: range, source: Buffer, out: Buffer) -> None:
    """Copy rows, as some of the ``moves`` say: each is a row of ``source`` and a row of ``out``."""
    row_bytes, group_bytes = out.nbytes // len(out), shader_constant("ops/gather", "8 * THREADS * PER_THREAD")
    max_bytes = min(steps.gpu.max_groups * group_bytes, steps.gpu.submission_work // READ_COST)
    for first, count in pieces(len(which), max_bytes // row_bytes):
        params = dict(first_move=which[first], count=count * row_bytes // 8, width=row_bytes // 8)
        groups, work = (ceil_div(count * row_bytes, group_bytes),), count * row_bytes * READ_COST
        steps.add("ops/gather", {}, groups, work, params, moves=moves, source=source, out=out)


class Operand(NamedTuple):
    """Vectors that are the rows of ``matrix``, or its columns. Cosine needs their ``norms``."""

    matrix: Buffer
    by_columns: bool = False
    norms: Buffer | None = None


def pack(steps: Steps, operand: Operand, vectors: range, columns: range, packed: Span, pitch: int) -> None:
    """Copy some columns of some vectors, ``pitch`` values apart, for `gemm`."""
    side, (matrix, by_columns, all_norms) = shader_constant("ops/pack", "SIDE"), operand
    if len(columns) < pitch:
        steps.clear(packed.part(0, 4 * pitch * len(vectors)))
    settings = dict(METRIC=Metric.DOT if all_norms is None else Metric.COSINE, TRANSPOSE=by_columns)
    down, along, step = (columns, vectors, 1) if by_columns else (vectors, columns, pitch)
    for first, size, source, skip in _windows(steps.gpu, matrix, down, along):
        own: tuple[Span | bytes, int] = UNUSED, 0
        if all_norms is not None:
            own = steps.gpu.window(span_of(all_norms).part(4 * down[first], 4 * size))
        params = dict(rows=size, columns=len(along), first_source=skip, source_pitch=matrix.shape[1])
        params |= dict(first_packed=first * step, packed_pitch=pitch, first_norm=own[1])
        groups, work = (ceil_div(len(along), side), ceil_div(size, side)), 2 * size * len(along) * READ_COST
        steps.add("ops/pack", settings, groups, work, params, source=source, norms=own[0], packed=packed)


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
    """Add the ``packed`` queries' and rows' scores, over one slice of columns, to a ``block`` of ``out``."""
    settings, rows = dict(tile.settings(tile.depth), METRIC=metric, HALF=False), len(block[1])
    for first, size, target, skip in _windows(steps.gpu, out, *block):
        params = dict(first_query=first, query_count=size, row_count=rows, width=pitch // 4, first_out=skip)
        params |= dict(out_pitch=out.shape[1], is_first=is_first, is_last=is_last, infinity=INFINITY)
        groups = ceil_div(size, tile.queries), ceil_div(rows, tile.rows)
        work = round_up(size, tile.queries) * rows * (pitch + READ_COST)
        steps.add("ops/gemm", settings, groups, work, params, queries=packed[0], rows=packed[1], out=target)


def _windows(gpu: Gpu, matrix: Buffer, rows: range, columns: range) -> Iterator[tuple[int, int, Span, int]]:
    """A block of a matrix, as many rows at a time as one binding reaches.

    For each: the first of those rows within the block, their number, the binding, and where in it they start.
    """
    pitch = matrix.shape[1]
    for first, size in pieces(len(rows), (gpu.window_bytes // 4 - len(columns)) // pitch + 1):
        start, values = rows[first] * pitch + columns.start, (size - 1) * pitch + len(columns)
        yield first, size, *gpu.window(span_of(matrix).part(4 * start, 4 * values))
