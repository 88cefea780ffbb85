"""The public parallel primitives: reductions, prefix sums, sorting, gathering, counting and compaction.

They take Buffers and return Buffers, without waiting for the GPU. This module checks the arguments and works
out the result's shape. primitive_ops.py plans the dispatches.

The functions here have NumPy's names, so they hide the builtins ``sum``, ``min`` and ``max``.
"""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np

from .._util.checks import checked_bool, checked_int
from .._util.closing import close_on_failure
from .._util.sizes import power_of_two_at_most, round_up
from ..errors import DimensionMismatchError, InputError
from ..gpu.buffer import Buffer
from ..gpu.internal import WORD_BYTES, pooled_buffer, truncate
from ..gpu.sequence import Sequence
from . import plans
from .engine import ComputeTuning
from .operands import common_device, overlaps, require_buffer, result_buffer
from .primitive_ops import (
    Axis,
    count_tiles,
    plan_argsort,
    plan_bincount,
    plan_compaction,
    plan_compress,
    plan_cumsum,
    plan_extreme,
    plan_last_total,
    plan_sort,
    plan_sum,
    plan_take,
    plan_tile_totals,
    result_dtype,
)

UINT32 = np.dtype(np.uint32)
INDEX_DTYPES = (np.dtype(np.int32), UINT32)
NUMBER_DTYPES = (np.dtype(np.float32), *INDEX_DTYPES)
REDUCED_DTYPES = (*NUMBER_DTYPES, np.dtype(np.float16))
CONDITION_DTYPES = (np.dtype(np.bool_), *NUMBER_DTYPES)

ROOM_DIVISOR = 16  # A result of `compress` takes at most 1/16 more memory than its values need.

_TUNING = ComputeTuning()


def sum(
    x: Buffer, *, axis: int | None = None, out: Buffer | None = None, sequence: Sequence | None = None
) -> Buffer:
    """Add up values.

    Integers keep their dtype, and wrap. A float sum has the same bits on every run, and its error is under
    1e-5 of the sum of the values' magnitudes.

    >>> wn.compute.sum(wn.default_device().upload([1, 2, 3], "int32")).item()
    6

    :param x: a `Buffer` of float32, int32, uint32 or float16. float16 gives a float32 result.
    :param axis: the axis to reduce, such as 0 for the first and -1 for the last. None takes all the values.
    :param out: a Buffer with the result's shape and dtype, to write to. None allocates one.
    :param sequence: a `Sequence` to add the operation to, instead of submitting it.
    :returns: a Buffer with the shape of ``x`` less that axis.
    """
    require_buffer("x", x, REDUCED_DTYPES)
    reduced_axis, shape = _split_axis(x, axis)
    with result_buffer({"x": x}, shape, result_dtype(x), out, sequence) as result:
        _run(plan_sum, result, x, reduced_axis, sequence=sequence)
    return result


def min(
    x: Buffer, *, axis: int | None = None, out: Buffer | None = None, sequence: Sequence | None = None
) -> Buffer:
    """Like `compute.sum`, but find the smallest value. If there is a NaN, that is the result.

    :raises InputError: if the axis is empty.
    """
    return _find_extreme(x, axis, out, sequence, is_min=True, wants_position=False)


def max(
    x: Buffer, *, axis: int | None = None, out: Buffer | None = None, sequence: Sequence | None = None
) -> Buffer:
    """Like `compute.min`, but find the largest value."""
    return _find_extreme(x, axis, out, sequence, is_min=False, wants_position=False)


def argmin(
    x: Buffer, *, axis: int | None = None, out: Buffer | None = None, sequence: Sequence | None = None
) -> Buffer:
    """Like `compute.min`, but return the position of the first smallest value, or first NaN, as uint32."""
    return _find_extreme(x, axis, out, sequence, is_min=True, wants_position=True)


def argmax(
    x: Buffer, *, axis: int | None = None, out: Buffer | None = None, sequence: Sequence | None = None
) -> Buffer:
    """Like `compute.min`, but return the position of the first largest value, or first NaN, as uint32."""
    return _find_extreme(x, axis, out, sequence, is_min=False, wants_position=True)


def _find_extreme(
    x: Buffer, axis: Any, out: Buffer | None, sequence: Sequence | None, is_min: bool, wants_position: bool
) -> Buffer:
    require_buffer("x", x, REDUCED_DTYPES)
    reduced_axis, shape = _split_axis(x, axis)
    if not reduced_axis.length:
        raise InputError(f"{x!r} has no values to choose from along that axis.")
    dtype = UINT32 if wants_position else result_dtype(x)
    with result_buffer({"x": x}, shape, dtype, out, sequence) as result:
        _run(plan_extreme, result, x, reduced_axis, is_min, wants_position, sequence=sequence)
    return result


def _split_axis(x: Buffer, axis: Any) -> tuple[Axis, tuple[int, ...]]:
    """Return ``x`` as seen along the axis, and the shape that remains without that axis."""
    if axis is None:
        return Axis(1, x.size, 1), ()
    if not x.shape:
        raise InputError(f"{x!r} has no axes, so axis must be None.")
    position = checked_int("axis", axis, -x.ndim, x.ndim - 1) % x.ndim
    before = x.shape[:position]
    after = x.shape[position + 1 :]
    return Axis(math.prod(before), x.shape[position], math.prod(after)), before + after


def cumsum(
    x: Buffer, *, exclusive: bool = False, out: Buffer | None = None, sequence: Sequence | None = None
) -> Buffer:
    """Compute the running totals of all the values, which is also called a prefix sum or a scan.

    Each total is as accurate and repeatable as a `compute.sum`.

    :param x: a `Buffer` of float32, int32 or uint32.
    :param exclusive: whether each total leaves out its own value, so that the first is 0.
    :param out: a flat Buffer with the size and dtype of ``x``, to write to. It may be ``x`` itself.
    :param sequence: a `Sequence` to add the operation to, instead of submitting it.
    :returns: a flat Buffer.
    """
    require_buffer("x", x, NUMBER_DTYPES)
    exclusive = checked_bool("exclusive", exclusive)
    with result_buffer({"x": x}, (x.size,), x.dtype, out, sequence, works_in_place=True) as result:
        _run(plan_cumsum, result, x, exclusive, sequence=sequence)
    return result


def sort(keys: Buffer, *, out: Buffer | None = None, sequence: Sequence | None = None) -> Buffer:
    """Sort values in ascending order, as NumPy's stable sort does: -0.0 equals 0.0, and NaN comes last.

    :param keys: a `Buffer` of float32, int32 or uint32, with one axis.
    :param out: a Buffer with the result's shape and dtype, to write to. It may be ``keys`` itself.
    :param sequence: a `Sequence` to add the operation to, instead of submitting it.
    :returns: a Buffer of the sorted values.
    """
    _require_sortable(keys)
    with result_buffer({"keys": keys}, keys.shape, keys.dtype, out, sequence, works_in_place=True) as result:
        _run(plan_sort, result, keys, sequence=sequence)
    return result


def argsort(keys: Buffer, *, out: Buffer | None = None, sequence: Sequence | None = None) -> Buffer:
    """Like `compute.sort`, but find the order of the values. Equal values keep their order.

    :param out: a Buffer of uint32 with the shape of ``keys``, to write to. None allocates one.
    :returns: a Buffer of uint32, with the position of the smallest value first.
    """
    _require_sortable(keys)
    with result_buffer({"keys": keys}, keys.shape, UINT32, out, sequence) as result:
        _run(plan_argsort, result, keys, sequence=sequence)
    return result


def _require_sortable(keys: Buffer) -> None:
    require_buffer("keys", keys, NUMBER_DTYPES)
    if keys.ndim != 1:
        raise DimensionMismatchError(
            f"keys must have one axis, not the shape {keys.shape}. To sort all its values, pass "
            "keys.reshape(-1)."
        )


def take(
    x: Buffer,
    indices: Buffer,
    *,
    axis: int | None = None,
    out: Buffer | None = None,
    sequence: Sequence | None = None,
) -> Buffer:
    """Gather the values, or the rows, that the indices name.

    An index that is out of range gives zeros, and makes the device's next read or wait raise `InputError`.

    :param x: a `Buffer` of any dtype, records included, whose values or rows are multiples of 4 bytes.
    :param indices: a Buffer of int32 or uint32, of any shape. A negative index counts from the end.
    :param axis: 0 to take rows, or None to take single values as if ``x`` were flat.
    :param out: a Buffer with the result's shape and dtype, to write to. None allocates one.
    :param sequence: a `Sequence` to add the operation to, instead of submitting it.
    :returns: a Buffer with the shape of ``indices``, followed by that of a row if ``axis`` is 0.
    """
    require_buffer("x", x)
    require_buffer("indices", indices, INDEX_DTYPES)
    if axis is not None and (type(axis) is bool or axis != 0 or not x.shape):
        raise InputError(f"axis must be None, or 0 for a Buffer that has rows. It cannot be {axis!r} here.")
    rows = x.reshape(x.size) if axis is None else x
    if indices.size and not len(rows):
        raise InputError(f"{x!r} is empty, so every index is out of range.")
    row_shape = rows.shape[1:]
    if math.prod(row_shape) * x.dtype.itemsize % WORD_BYTES:
        raise InputError(f"Each value or row that is taken from {x!r} must be a multiple of 4 bytes.")

    shape = indices.shape + row_shape
    with result_buffer({"x": x, "indices": indices}, shape, x.dtype, out, sequence) as result:
        _run(plan_take, result, rows, indices, sequence=sequence)
    return result


def bincount(
    x: Buffer, length: int, *, out: Buffer | None = None, sequence: Sequence | None = None
) -> Buffer:
    """Count how often each number from 0 to ``length - 1`` occurs.

    Any other number is not counted, and makes the device's next read or wait raise `InputError`.

    :param x: a `Buffer` of int32 or uint32, of any shape.
    :param length: the number of bins, at least 1.
    :param out: a Buffer of ``length`` uint32 values, to write to. None allocates one.
    :param sequence: a `Sequence` to add the operation to, instead of submitting it.
    :returns: a Buffer of the counts, as uint32.
    """
    require_buffer("x", x, INDEX_DTYPES)
    length = checked_int("length", length, 1)
    with result_buffer({"x": x}, (length,), UINT32, out, sequence) as result:
        _run(plan_bincount, result, x, sequence=sequence)
    return result


def compress(
    condition: Buffer,
    x: Buffer,
    *,
    out: Buffer | None = None,
    count: Buffer | None = None,
    sequence: Sequence | None = None,
) -> Buffer:
    """Keep the values whose condition is true, in their order. This is also called stream compaction.

    The result's length depends on the data, so the call waits for the GPU to count the values. It does not
    wait if it is given both ``out`` and ``count``. If ``out`` is then too short, the device's next read or
    wait raises `InputError`.

    :param condition: a `Buffer` of bool, float32, int32 or uint32. Any value but zero is true.
    :param x: a Buffer of float32, int32 or uint32, with the shape of ``condition``.
    :param out: a flat Buffer with the dtype of ``x``, whose start gets the values. The rest may be changed.
    :param count: a Buffer of one uint32, which gets the number of values that are kept.
    :param sequence: a `Sequence` to add the operation to. That needs both ``out`` and ``count``.
    :returns: a flat Buffer of the values that are kept or, if the call does not wait, all of ``out``.
    """
    require_buffer("condition", condition, CONDITION_DTYPES)
    require_buffer("x", x, NUMBER_DTYPES)
    if condition.shape != x.shape:
        raise DimensionMismatchError(f"condition has the shape {condition.shape}, but x has {x.shape}.")
    inputs = {"condition": condition, "x": x}
    if out is not None:
        require_buffer("out", out)
    if count is not None:
        _require_count(count, inputs if out is None else {**inputs, "out": out})

    if out is not None and count is not None:
        with result_buffer(inputs, (out.size,), x.dtype, out, sequence):
            _run(plan_compress, out, condition, x, count, sequence=sequence)
        return out
    if sequence is not None:
        raise InputError("A sequence cannot wait for the result's length, so pass both out= and count=.")

    return _count_and_compress(inputs, out, count)


def _count_and_compress(inputs: dict[str, Buffer], out: Buffer | None, count: Buffer | None) -> Buffer:
    """Wait for the number of true values, and return a Buffer of exactly the values that are kept."""
    condition, x = inputs.values()
    tile_count = count_tiles(x)
    # The totals are dropped, not closed, so that the next call's cached steps find the very same block.
    totals = pooled_buffer(common_device(inputs, None), (tile_count,), UINT32)
    with close_on_failure(totals):
        _run(plan_tile_totals, totals, condition, True)
        length = int(totals.view(tile_count - 1).item())
        # The room is rounded up, so that calls with similar counts reuse its memory and their bindings.
        room = builtins.min(round_up(length, power_of_two_at_most(length // ROOM_DIVISOR)), x.size)
        if out is not None and out.ndim == 1:
            if len(out) < length:
                raise DimensionMismatchError(
                    f"out has room for {len(out):,} values, but {length:,} are kept."
                )
            out = out[:room]
            room = len(out)

        with result_buffer(inputs, (room,), x.dtype, out, None) as result:
            _run(plan_compaction, result, condition, x, totals)
            if count is not None:
                _run(plan_last_total, count, totals)
    return truncate(result, length) if out is None else out.view(0, length)


def _require_count(count: Buffer, others: dict[str, Buffer]) -> None:
    """Check the ``count`` of `compress` against the call's other Buffers."""
    require_buffer("count", count, [UINT32])
    common_device({**others, "count": count}, None)
    if count.size != 1:
        raise DimensionMismatchError(f"count must have one element, not the shape {count.shape}.")
    for name, buffer in others.items():
        if overlaps(count, buffer):
            raise InputError(f"count overlaps {name}.")


def _run(planner: plans.Planner, out: Buffer, *arguments: Any, sequence: Sequence | None = None) -> None:
    plans.run(out.device, _TUNING, planner, out, *arguments, sequence=sequence)
