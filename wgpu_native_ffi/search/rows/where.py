"""Parsing ``where=`` into an immutable tree, and finding the rows that it matches.

The tree is also the filter's key in the cache. Integers and floats are compared exactly, as in Python.

As in NumPy, a float32 or float16 value is compared with a float that has been rounded to its type.
"""

from __future__ import annotations

import math
import reprlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from itertools import count
from operator import ge, gt, le, lt
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from .attribute_input import kind_of
from .attributes import NARROW_FLOATS, Column, Columns, Rows

# ("$and" or "$or", children), or (operator, attribute, kind, value). The kind is "number", "boolean" or
# "string", and keeps True and 1 apart. For $in and $nin the value is a frozenset; an empty one has no kind.
Where: TypeAlias = tuple[Any, ...]
# None allows every row. A list has one filter for each query.
Wheres: TypeAlias = Where | list[Where | None] | None

ORDERS = {"$gt": gt, "$gte": ge, "$lt": lt, "$lte": le}
OPERATORS = ("$eq", "$ne", *ORDERS, "$in", "$nin")
MAX_DEPTH, MAX_TERMS = 16, 1024
_PLAIN: dict[str | None, tuple[str, Callable[[Any], Any]]] = {
    "integer": ("number", int),
    "float": ("number", float),
    "boolean": ("boolean", bool),
    "string": ("string", str.__str__),
}
_COMMON = {kind: _PLAIN[kind_of(kind)] for kind in (str, int, bool, np.str_, np.int64, np.int32)}

_TAKES = {"integer": "number", "float": "number"}


def parsed_each(where: Any) -> Wheres:
    """One filter, or a list or tuple of them."""
    return [*map(parsed, where)] if isinstance(where, list | tuple) else parsed(where)


def parsed(where: Any) -> Where | None:
    if type(where) is dict and len(where) == 1:  # A batch may have thousands of these.
        [(name, value)] = where.items()
        if type(name) is str and name[:1] != "$" and (plain := _COMMON.get(type(value))):
            return "$eq", name, plain[0], plain[1](value)
    return None if where is None or (isinstance(where, Mapping) and not where) else _node(where, 0, count(1))


def attribute_names(where: Where | None) -> list[str]:
    if where is None or where[0] not in ("$and", "$or"):
        return [where[1]] if where else []
    return [*dict.fromkeys(name for child in where[1] for name in attribute_names(child))]


def value_count(where: Where) -> int:
    """In its $in and $nin."""
    if where[0] in ("$and", "$or"):
        return sum(map(value_count, where[1]))
    return len(where[3]) if isinstance(where[3], frozenset) else 0


def is_empty(where: Where | None) -> bool:
    """Does it match every row because of a dict that has no condition?"""
    if where is None or where[0] not in ("$and", "$or"):
        return where is None
    return (all if where[0] == "$and" else any)(map(is_empty, where[1]))


def _node(where: Any, depth: int, terms: Iterator[int]) -> Where:
    if not isinstance(where, Mapping):
        raise InputError(f'where: a filter is a dict, such as {{"year": 2020}}, not {reprlib.repr(where)}.')
    if depth > MAX_DEPTH:
        raise InputError(f"where: $and and $or nest at most {MAX_DEPTH} deep.")
    _count(terms)
    children: list[Where] = []
    for name, value in where.items():
        if name in ("$and", "$or"):
            if not isinstance(value, list | tuple) or not value:
                raise InputError(
                    f"where: {name} takes a list of one or more filters, not {reprlib.repr(value)}."
                )
            children.append((name, tuple(_node(each, depth + 1, terms) for each in value)))
        elif not isinstance(name, str) or name.startswith("$"):
            raise InputError(f"where: a key is an attribute's name, $and or $or, not {reprlib.repr(name)}.")
        else:
            conditions = value.items() if isinstance(value, Mapping) and value else [("$eq", value)]
            children += [_comparison(str.__str__(name), how, own, terms) for how, own in conditions]
    return children[0] if len(children) == 1 else ("$and", tuple(children))


def _count(terms: Iterator[int]) -> None:
    if next(terms) > MAX_TERMS:
        raise InputError(
            f"where: a filter has at most {MAX_TERMS:,} dicts and comparisons. $in takes any number of "
            "values."
        )


def _comparison(name: str, operator: Any, value: Any, terms: Iterator[int]) -> Where:
    _count(terms)
    if operator not in OPERATORS:
        raise InputError(
            f"where: {reprlib.repr(operator)} is not an operator. They are {' '.join(OPERATORS)}."
        )
    if operator not in ("$in", "$nin"):
        kind, plain = _value(name, operator, value)
        if kind == "boolean" and operator in ORDERS:
            raise InputError(f"where: {operator} of {name!r} takes a number or a string, not {plain}.")
        return operator, name, kind, plain
    if not (isinstance(value, list | tuple | Set) or (hasattr(value, "__array__") and np.ndim(value) == 1)):
        raise InputError(f"where: {operator} of {name!r} takes a list of values, not {reprlib.repr(value)}.")
    items = value.to_pylist() if hasattr(value, "to_pylist") else value
    values = [_value(name, operator, each) for each in items]
    if len(kinds := {kind for kind, _ in values}) > 1:
        raise InputError(f"where: {operator} of {name!r} mixes {'s and '.join(sorted(kinds))}s.")
    return operator, name, min(kinds, default=None), frozenset(plain for _, plain in values)


def _value(name: str, operator: str, value: Any) -> tuple[str, Any]:
    plain = _COMMON.get(type(value)) or _PLAIN.get(kind_of(type(value)))
    if plain is None or (plain[1] is float and math.isnan(value)):
        advice = " For any of several values, use $in." if isinstance(value, list | tuple | set) else ""
        raise InputError(
            f"where: {operator} of {name!r} takes a number, a boolean or a string, not "
            f"{reprlib.repr(value)}.{advice}"
        )
    return plain[0], plain[1](value)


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
