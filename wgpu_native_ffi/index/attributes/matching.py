"""Which rows a parsed ``where=`` matches. Integers and floats are compared exactly, as in Python.

As in NumPy, a float32 or float16 value is compared with a float that has been rounded to its type.
"""

from __future__ import annotations

import math
import reprlib
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from .columns import NARROW_FLOATS, Column, Columns, Rows
from .where import ORDERS, Where

_TAKES = {"integer": "number", "float": "number"}


def matches(where: Where, columns: Columns, rows: Rows, count: int) -> NDArray[np.bool_]:
    """A new flag for each of so many ``rows``. Every term is checked, however few those are."""
    if where[0] in ("$and", "$or"):
        flags, combine = (
            np.full(count, where[0] == "$and"),
            np.logical_and if where[0] == "$and" else np.logical_or,
        )
        for child in where[1]:
            combine(flags, matches(child, columns, rows, count), out=flags)
        return flags
    how, name, kind, value = where
    if (column := columns.get(name)) is None:
        names = reprlib.Repr()
        names.maxlist = 20
        raise InputError(
            f"where: the index has no attribute {reprlib.repr(name)}. It has {names.repr([*columns])}."
        )
    if column.kind == "undecided" or kind is None:
        flags = np.zeros(count, np.bool_)
    elif kind != _TAKES.get(column.kind, column.kind):
        example = next(iter(value)) if isinstance(value, frozenset) else value
        raise InputError(
            f"where: {name!r} holds {column.kind}s, and cannot be compared with {reprlib.repr(example)}."
        )
    else:
        values = column.values[rows]
        widths = column.widths[rows]
        operands = value if isinstance(value, frozenset) else [value]
        flags = _compared(column, values, how, operands) & (widths > 0)
        for width, dtype in NARROW_FLOATS.items() if column.kind == "float" else ():
            is_narrow = widths == width
            if is_narrow.any():
                flags[is_narrow] = _compared(column, values[is_narrow], how, _rounded(operands, dtype))
    return ~flags if how in ("$ne", "$nin") else flags


def _compared(column: Column, values: NDArray[Any], how: str, operands: Iterable[Any]) -> NDArray[np.bool_]:
    return _ordered(column, values, how, *operands) if how in ORDERS else _among(column, values, operands)


def _rounded(operands: Iterable[Any], dtype: Any) -> list[Any]:
    with np.errstate(all="ignore"):
        return [float(dtype(number)) if isinstance(number, float) else number for number in operands]


def _among(column: Column, values: NDArray[Any], wanted: Iterable[Any]) -> NDArray[np.bool_]:
    if column.kind == "string":
        stored = [code for code in map(column.dictionary.codes.get, wanted) if code is not None]
    elif column.kind == "integer":
        stored = [int(each) for each in wanted if -(2**63) <= each < 2**63 and each == int(each)]
    else:
        stored = [each for each in wanted if each == _floats_around(each)[0]]
    array = np.array(stored, values.dtype)
    return np.asarray(values == array[0]) if len(array) == 1 else np.isin(values, array)


def _ordered(column: Column, values: NDArray[Any], how: str, bound: Any) -> NDArray[np.bool_]:
    compare = ORDERS[how]
    if column.kind == "string":
        strings = column.dictionary.strings
        if not strings:
            return np.zeros(len(values), np.bool_)
        if len(values) < len(strings):
            return np.array([compare(each, bound) for each in column.dictionary.decode(values)], np.bool_)
        return np.asarray(np.array([compare(each, bound) for each in strings])[values])
    if column.kind == "float":
        below, above = _floats_around(bound)
    elif -(2**63) <= bound < 2**63:
        below, above = math.floor(bound), math.ceil(bound)
    else:
        return np.full(len(values), compare(0, bound))
    return np.asarray(compare(values, below if how in ("$gt", "$lte") else above))


def _floats_around(number: float) -> tuple[float, float]:
    """The greatest float64 that is not above it, and the least that is not below it."""
    near = float(
        number if isinstance(number, float) else min(max(number, -sys.float_info.max), sys.float_info.max)
    )
    return (
        near if near <= number else math.nextafter(near, -math.inf),
        near if near >= number else math.nextafter(near, math.inf),
    )
