"""The planners of the parallel primitives, which launch the shaders in shaders/primitives.

plans.py says what a planner is. Each takes checked arguments, and treats a Buffer as flat unless it says
otherwise. No workgroup waits for another, so whatever spans several tiles takes several dispatches.
"""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from .._util.sizes import ceil_div, power_of_two_at_least
from ..gpu.buffer import Buffer
from ..gpu.internal import WORD_BYTES, Span, shader_constant, span_of
from .gpu import THREADS, require_bindable
from .plans import OperationPlan
from .steps import READ_COST, UNUSED_BINDING

# The shaders' setting DTYPE for each dtype that they read
DTYPE_NUMBERS = {
    np.dtype(dtype): shader_constant("primitives/values", np.dtype(dtype).name.upper())
    for dtype in (np.uint32, np.int32, np.float32, np.float16, np.bool_)
}
TILE = shader_constant("primitives/tile", "TILE")  # The values that a workgroup scans or sorts
LOADS = shader_constant("primitives/reduce", "LOADS")  # The values that a thread reduces at a time

# The most values that one thread reduces. This bounds a sum's rounding error, and with it two levels of a
# reduction cover 2^28 values.
MAX_VALUES_PER_LANE = 8 * LOADS
# Along the first axis, a workgroup takes up to this many neighbouring columns, which fill a 128-byte read.
MAX_COLUMNS = 32

MAX_SCANNED_TILES = 4  # A workgroup of the scan takes up to this many tiles, to hide their loads' latency.
MIN_SCANNING_GROUPS = 1024  # It takes fewer if that leaves under this many workgroups to fill the GPU.

DIGIT_BITS = 8  # The radix sort takes this many bits of the keys in each pass.
SORT_COST = 8 * READ_COST  # A pass's work for one value, which goes through workgroup memory many times


class Axis(NamedTuple):
    """An array seen as having the shape (outer, length, inner), for a reduction along the middle axis."""

    outer: int
    length: int
    inner: int


class _Level(NamedTuple):
    """One level of a reduction, in which teams of ``lanes`` threads each reduce ``piece`` values."""

    axis: Axis
    piece: int
    lanes: int

    @classmethod
    def choose(cls, axis: Axis) -> _Level:
        columns = min(power_of_two_at_least(axis.inner), MAX_COLUMNS)
        lanes = min(power_of_two_at_least(ceil_div(axis.length, LOADS)), THREADS // columns)
        return cls(axis, min(axis.length, lanes * MAX_VALUES_PER_LANE), lanes)

    @property
    def next_axis(self) -> Axis:
        """The shape of this level's output, which is the next level's input."""
        return self.axis._replace(length=ceil_div(self.axis.length, self.piece))

    @property
    def out_count(self) -> int:
        outer, pieces, inner = self.next_axis
        return outer * pieces * inner

    @property
    def is_last(self) -> bool:
        return self.piece >= self.axis.length


def result_dtype(values: Buffer) -> np.dtype[Any]:
    """Return the dtype of a sum or an extreme of ``values``."""
    return np.dtype(np.float32) if values.dtype == np.float16 else values.dtype


def _bind(plan: OperationPlan, buffer: Buffer, unit: int | None = None) -> tuple[Span, int]:
    """Return the window that binds a buffer, and where the buffer starts in it.

    The start is counted in the buffer's values, or else in items of ``unit`` bytes.
    """
    window, first = plan.gpu.window(span_of(buffer), unit or buffer.dtype.itemsize)
    require_bindable(buffer, window, plan.gpu.max_binding_bytes)
    return window, first


# Reductions


def _add_level(
    plan: OperationPlan,
    shader: str,
    level: _Level,
    values: Buffer,
    out: Buffer,
    more_params: dict[str, int],
    **more_bindings: Span | bytes,
) -> None:
    """Add a dispatch of a shader that includes reduce.wgsl."""
    source, first_value = _bind(plan, values)
    target, first_out = _bind(plan, out)
    params = dict(
        first_value=first_value,
        length=level.axis.length,
        inner=level.axis.inner,
        piece=level.piece,
        pieces=level.next_axis.length,
        out_count=level.out_count,
        lanes=level.lanes,
        first_out=first_out,
        first_position=0,
        has_positions=0,
        is_min=0,
    )
    plan.add(
        shader,
        dict(DTYPE=DTYPE_NUMBERS[values.dtype]),
        (ceil_div(level.out_count * level.lanes, THREADS),),
        values.size * READ_COST,
        params | more_params,
        values=source,
        out=target,
        **more_bindings,
    )


def plan_sum(plan: OperationPlan, out: Buffer, values: Buffer, axis: Axis) -> None:
    """Sum along an axis."""
    if not values.size:
        plan.clear_buffer(out)
        return

    level = _Level.choose(axis)
    if level.is_last:
        _add_level(plan, "primitives/sum", level, values, out, {})
        return
    with plan.scratch(level.out_count, out.dtype) as sums:
        _add_level(plan, "primitives/sum", level, values, sums, {})
        plan_sum(plan, out, sums, level.next_axis)


def plan_extreme(
    plan: OperationPlan,
    out: Buffer,
    values: Buffer,
    axis: Axis,
    is_min: bool,
    wants_position: bool,
    positions: Buffer | None = None,
) -> None:
    """Find the largest or the smallest value along an axis, or its position.

    ``positions`` is for the later levels. It has each value's position in the original input.
    """
    if not out.size:
        return

    level = _Level.choose(axis)
    with ExitStack() as stack:
        # The shader always writes both values and positions. Whichever is not the result goes to scratch.
        if level.is_last and not wants_position:
            best_values = out
        else:
            best_values = stack.enter_context(plan.scratch(level.out_count, result_dtype(values)))
        if level.is_last and wants_position:
            best_positions = out
        else:
            best_positions = stack.enter_context(plan.scratch(level.out_count, np.uint32))

        out_positions, first_position = _bind(plan, best_positions)
        _add_level(
            plan,
            "primitives/extreme",
            level,
            values,
            best_values,
            dict(first_position=first_position, has_positions=positions is not None, is_min=is_min),
            positions=UNUSED_BINDING if positions is None else span_of(positions),
            out_positions=out_positions,
        )
        if not level.is_last:
            plan_extreme(plan, out, best_values, level.next_axis, is_min, wants_position, best_positions)


# Prefix sums and compaction


def count_tiles(values: Buffer) -> int:
    """Return the number of tiles that hold the values. No values count as one tile, whose sum is 0."""
    return max(ceil_div(values.size, TILE), 1)


def plan_tile_totals(plan: OperationPlan, out: Buffer, values: Buffer, counts_true: bool) -> None:
    """Sum the values up to the end of each tile or, if ``counts_true``, count the true ones."""
    if not values.size:
        plan.clear_buffer(out)
        return
    source, first_value = _bind(plan, values)
    with plan.scratch(out.shape, out.dtype) as sums:
        plan.add(
            "primitives/sum_tiles",
            dict(COUNTS=counts_true, DTYPE=DTYPE_NUMBERS[values.dtype]),
            (out.size,),
            values.size * READ_COST,
            dict(first_value=first_value, count=values.size),
            values=source,
            out=span_of(sums),
        )
        plan_cumsum(plan, out, sums, exclusive=False)


def plan_cumsum(plan: OperationPlan, out: Buffer, values: Buffer, exclusive: bool) -> None:
    """Compute the prefix sums of ``values``."""
    if not values.size:
        return

    tile_count = count_tiles(values)
    with ExitStack() as stack:
        totals: Buffer | bytes = UNUSED_BINDING
        if tile_count > 1:
            totals = stack.enter_context(plan.scratch(tile_count, values.dtype))
            plan_tile_totals(plan, totals, values, counts_true=False)

        source, first_value = _bind(plan, values)
        target, first_out = _bind(plan, out)
        tiles_each = min(max(tile_count // MIN_SCANNING_GROUPS, 1), MAX_SCANNED_TILES)
        params = dict(
            first_value=first_value,
            count=values.size,
            first_out=first_out,
            is_inclusive=not exclusive,
            tiles_each=tiles_each,
        )
        plan.add(
            "primitives/scan",
            dict(DTYPE=DTYPE_NUMBERS[values.dtype]),
            (ceil_div(tile_count, tiles_each),),
            2 * values.size * READ_COST,
            params,
            values=source,
            totals=totals,
            out=target,
        )


def plan_compress(plan: OperationPlan, out: Buffer, condition: Buffer, values: Buffer, count: Buffer) -> None:
    """Copy the values whose condition is true to the start of ``out``, and put their number in ``count``.

    If they do not all fit, that is reported as a bad index.
    """
    with plan.scratch(count_tiles(values), np.uint32) as totals:
        plan_tile_totals(plan, totals, condition, counts_true=True)
        plan_last_total(plan, count, totals)
        plan_compaction(plan, out, condition, values, totals)


def plan_last_total(plan: OperationPlan, out: Buffer, totals: Buffer) -> None:
    """Copy the last of the totals. A sum of that one value does so without ending the compute pass."""
    plan_sum(plan, out, totals[-1], Axis(1, 1, 1))


def plan_compaction(
    plan: OperationPlan, out: Buffer, condition: Buffer, values: Buffer, totals: Buffer
) -> None:
    """Do the copying of `plan_compress`, given the condition's ``totals`` from `plan_tile_totals`."""
    if not values.size:
        return
    flags, first_value = _bind(plan, condition)
    source, first_source = _bind(plan, values)
    with ExitStack() as stack:
        # An empty buffer cannot be bound.
        target, first_out = _bind(plan, out if out.size else stack.enter_context(plan.scratch(1)))
        params = dict(
            first_value=first_value,
            count=values.size,
            first_source=first_source,
            first_out=first_out,
            out_count=out.size,
        )
        plan.add(
            "primitives/compress",
            dict(DTYPE=DTYPE_NUMBERS[condition.dtype]),
            (totals.size,),
            3 * values.size * READ_COST,
            params,
            values=flags,
            source=source,
            totals=totals,
            out=target,
            receipt=plan.gpu.receipt,
        )
    _count_bad_indices(plan)


# Sorting


def plan_sort(plan: OperationPlan, out: Buffer, keys: Buffer) -> None:
    """Sort the keys. The passes move them back and forth between scratch memory and ``out``."""
    if not keys.size:
        return
    with plan.scratch(keys.shape, keys.dtype) as spare, plan.scratch(1) as unused:
        source = keys
        for pass_number, target in enumerate((spare, out, spare, out)):
            _add_sort_pass(plan, pass_number, source, target, None, unused, writes_positions=False)
            source = target


def plan_argsort(plan: OperationPlan, out: Buffer, keys: Buffer) -> None:
    """Find the positions that sort the keys. The passes move the keys and their positions together."""
    if not keys.size:
        return
    with (
        plan.scratch(keys.shape, keys.dtype) as keys_a,
        plan.scratch(keys.shape, keys.dtype) as keys_b,
        plan.scratch(keys.shape, np.uint32) as positions,
    ):
        _add_sort_pass(plan, 0, keys, keys_a, None, positions)
        _add_sort_pass(plan, 1, keys_a, keys_b, positions, out)
        _add_sort_pass(plan, 2, keys_b, keys_a, out, positions)
        _add_sort_pass(plan, 3, keys_a, keys_b, positions, out, writes_keys=False)


def _add_sort_pass(
    plan: OperationPlan,
    pass_number: int,
    keys: Buffer,
    out_keys: Buffer,
    positions: Buffer | None,
    out_positions: Buffer,
    writes_keys: bool = True,
    writes_positions: bool = True,
) -> None:
    """Sort stably by one digit of the keys; pass 0 takes the lowest. Without ``positions``, they count up."""
    tile_count = count_tiles(keys)
    source, first_value = _bind(plan, keys)
    target, first_out = _bind(plan, out_keys)
    position_source, first_position = (UNUSED_BINDING, 0) if positions is None else _bind(plan, positions)
    position_target, first_out_position = _bind(plan, out_positions)
    params = dict(
        first_value=first_value,
        count=keys.size,
        tile_count=tile_count,
        shift=pass_number * DIGIT_BITS,
        first_out=first_out,
        writes_values=writes_keys,
        first_position=first_position,
        has_positions=positions is not None,
        first_out_position=first_out_position,
        writes_positions=writes_positions,
    )
    settings = dict(DTYPE=DTYPE_NUMBERS[keys.dtype])
    grid = (tile_count,)

    table_size = 2**DIGIT_BITS * tile_count
    with plan.scratch(table_size, np.uint32) as counts, plan.scratch(table_size, np.uint32) as offsets:
        work = keys.size * READ_COST
        plan.add(
            "primitives/count_digits", settings, grid, work, params, values=source, counts=span_of(counts)
        )
        plan_cumsum(plan, offsets, counts, exclusive=True)
        plan.add(
            "primitives/scatter_digits",
            settings,
            grid,
            keys.size * SORT_COST,
            params,
            values=source,
            offsets=span_of(offsets),
            positions=position_source,
            out=target,
            out_positions=position_target,
        )


# Operations that take indices


def plan_take(plan: OperationPlan, out: Buffer, rows: Buffer, indices: Buffer) -> None:
    """Copy the ``rows`` that the indices name. Each row is whole words."""
    if not out.size:
        return
    numbers, first_value = _bind(plan, indices)
    source, first_source = _bind(plan, rows, WORD_BYTES)
    target, first_out = _bind(plan, out, WORD_BYTES)
    out_words = out.nbytes // WORD_BYTES
    params = dict(
        first_value=first_value,
        first_source=first_source,
        row_count=len(rows),
        row_words=out_words // indices.size,
        first_out=first_out,
        out_words=out_words,
    )
    plan.add(
        "primitives/take",
        dict(DTYPE=DTYPE_NUMBERS[indices.dtype]),
        (ceil_div(out_words, shader_constant("primitives/take", "THREADS * PER_THREAD")),),
        3 * out_words * READ_COST,
        params,
        values=numbers,
        source=source,
        out=target,
        receipt=plan.gpu.receipt,
    )
    _count_bad_indices(plan)


def plan_bincount(plan: OperationPlan, out: Buffer, values: Buffer) -> None:
    """Count how often each bin of ``out`` occurs among the values."""
    plan.clear_buffer(out)
    if not values.size:
        return
    source, first_value = _bind(plan, values)
    target, first_out = _bind(plan, out)
    params = dict(first_value=first_value, count=values.size, first_out=first_out, length=out.size)
    grid = (ceil_div(values.size, shader_constant("primitives/bincount", "PER_GROUP")),)
    work = 2 * values.size * READ_COST
    plan.add(
        "primitives/bincount", {}, grid, work, params, values=source, out=target, receipt=plan.gpu.receipt
    )
    _count_bad_indices(plan)


def _count_bad_indices(plan: OperationPlan) -> None:
    """Follow a dispatch that may report bad indices, so that the next read or wait raises if it has."""
    plan.add("primitives/count_bad_indices", {}, (1,), 0, None, receipt=plan.gpu.receipt)
