"""The C API's parallel primitives. Each views its wn_array structs as Buffers, and calls `compute`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ... import compute
from ..._util.checks import checked_int
from ...errors import InputError
from .. import header
from ..pointers import DTYPES, MAX_BYTES, decode_enum, read_utf8, require_pointer
from .buffers import buffers
from .kernels import MAX_COUNT
from .sequences import sequences

if TYPE_CHECKING:
    from ...gpu.buffer import Buffer
    from ...gpu.sequence import Sequence

_CONSTANTS = header.constants("WN_")
ALL_AXES = _CONSTANTS["ALL_AXES"]
ARRAY_DTYPES = DTYPES | {_CONSTANTS[name]: np.dtype(name.lower()) for name in ("INT32", "UINT32", "BOOL")}
# This maps a wn_reduction to the name of its function in `compute`.
REDUCTIONS = {value: name.lower() for name, value in header.constants("WN_REDUCE_").items()}


def _view_array(name: str, array: Any) -> Buffer:
    """Return the Buffer that a pointer to a wn_array describes."""
    require_pointer(name, array)
    buffer = buffers[array.buffer]
    dtype = decode_enum(f"{name}.dtype", array.dtype, ARRAY_DTYPES, "wn_dtype")
    ndim = checked_int(f"{name}.ndim", array.ndim, 0, len(array.shape))
    shape = tuple(checked_int(f"{name}.shape", length, 0, MAX_BYTES) for length in array.shape[0:ndim])
    if array.offset % dtype.itemsize:
        raise InputError(f"{name}.offset must be a multiple of {dtype.itemsize}, not {array.offset:,}.")
    data = buffer.view(f"{name}.buffer", array.offset, math.prod(shape) * dtype.itemsize)
    return data.reinterpret(dtype).reshape(shape)


def _optional_sequence(handle: Any) -> Sequence | None:
    return sequences[handle].sequence if handle else None


def reduce(handle: Any, reduction: int, x: Any, axis: int, out: Any) -> None:
    sequence = _optional_sequence(handle)
    function = getattr(compute, decode_enum("reduction", reduction, REDUCTIONS, "wn_reduction"))
    chosen_axis = None if axis == ALL_AXES else axis
    function(_view_array("x", x), axis=chosen_axis, out=_view_array("out", out), sequence=sequence)


def cumsum(handle: Any, x: Any, exclusive: int, out: Any) -> None:
    sequence = _optional_sequence(handle)
    values = _view_array("x", x)
    compute.cumsum(values, exclusive=bool(exclusive), out=_view_array("out", out), sequence=sequence)


def sort(handle: Any, keys: Any, out: Any) -> None:
    sequence = _optional_sequence(handle)
    compute.sort(_view_array("keys", keys), out=_view_array("out", out), sequence=sequence)


def argsort(handle: Any, keys: Any, out: Any) -> None:
    sequence = _optional_sequence(handle)
    compute.argsort(_view_array("keys", keys), out=_view_array("out", out), sequence=sequence)


def take(handle: Any, x: Any, indices: Any, out: Any) -> None:
    sequence = _optional_sequence(handle)
    rows = _view_array("x", x)
    numbers = _view_array("indices", indices)
    compute.take(rows, numbers, axis=0, out=_view_array("out", out), sequence=sequence)


def bincount(handle: Any, x: Any, out: Any) -> None:
    sequence = _optional_sequence(handle)
    values = _view_array("x", x)
    counts = _view_array("out", out)
    compute.bincount(values, counts.size, out=counts, sequence=sequence)


def compress(handle: Any, condition: Any, x: Any, out: Any, count: Any) -> None:
    sequence = _optional_sequence(handle)
    compute.compress(
        _view_array("condition", condition),
        _view_array("x", x),
        out=_view_array("out", out),
        count=_view_array("count", count),
        sequence=sequence,
    )


def matmul(handle: Any, a: Any, b: Any, transpose_b: int, out: Any) -> None:
    sequence = _optional_sequence(handle)
    compute.matmul(
        _view_array("a", a),
        _view_array("b", b),
        transpose_b=bool(transpose_b),
        out=_view_array("out", out),
        sequence=sequence,
    )


def elementwise(handle: Any, statements: Any, variables: Any, count: int) -> None:
    sequence = _optional_sequence(handle)
    operation = compute.elementwise(read_utf8("statements", statements))
    require_pointer("variables", variables)

    arguments: dict[str, Any] = {}
    for variable in variables[0 : checked_int("count", count, 1, MAX_COUNT)]:
        name = read_utf8("A variable's name", variable.name)
        if name in arguments or name == "sequence":
            raise InputError(f"The variable {name} is given twice, or has a reserved name.")
        if variable.array.buffer:
            arguments[name] = _view_array(name, variable.array)
        else:
            arguments[name] = _convert_number(name, variable)

    # Python would allocate a missing result, but a C host would have no way to reach it.
    if "out" not in arguments and operation.assigns_out:
        raise InputError("The statements assign out, which is none of the variables.")
    operation(sequence=sequence, **arguments)


def _convert_number(name: str, variable: Any) -> Any:
    """Return a wn_variable's number as the Python value that stands for its dtype."""
    dtype = decode_enum(f"{name}.array.dtype", variable.array.dtype, ARRAY_DTYPES, "wn_dtype")
    number = variable.number
    if dtype.kind == "f":
        return number
    if dtype.kind == "b":
        return bool(number)
    limits = np.iinfo(dtype)
    if not number.is_integer() or not limits.min <= number <= limits.max:
        raise InputError(f"The variable {name} is {number}, which does not fit {dtype}.")
    return dtype.type(number)
