"""Finds the rows that a filter's tree matches. where.py describes the tree.

Integers and floats are compared exactly, as in Python. The exception is a value that was added as a float32
or a float16. As in NumPy, a float operand is rounded to that type before it is compared with the value.
"""

from __future__ import annotations

import math
import reprlib
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from .attributes import Column, Columns, Rows, nested_names, unknown_attribute_error
from .kinds import AWARE, NAIVE, NARROW_FLOATS, VALUELESS_KINDS, plural, public_kind
from .where import GROUP_OPERATORS, ORDER_OPERATORS, Where

# The kind of operand that a kind of attribute is compared with, where the two differ
_OPERAND_KINDS = {"integer": "number", "float": "number", "strings": "string"}


def operand_kind(attribute_kind: str) -> str:
    """Return the kind of operand that an attribute of this kind can be compared with."""
    return _OPERAND_KINDS.get(attribute_kind, attribute_kind)


def match_rows(where: Where, columns: Columns, rows: Rows, count: int) -> NDArray[np.bool_]:
    """Return a new array that says whether each of the ``count`` rows matches the filter.

    Every comparison is checked against its column, and so can raise, even if there are no rows.
    """
    if where[0] == "$exists":
        return _match_existence(where[1], columns, rows, count)
    if where[0] not in GROUP_OPERATORS:
        return _match_comparison(where, columns, rows, count)

    operator, children = where
    if operator == "$not":
        return ~match_rows(children[0], columns, rows, count)
    if operator == "$and":
        flags = np.ones(count, np.bool_)
        for child in children:
            flags &= match_rows(child, columns, rows, count)
    else:
        flags = np.zeros(count, np.bool_)
        for child in children:
            flags |= match_rows(child, columns, rows, count)
    return flags


def _match_existence(name: str, columns: Columns, rows: Rows, count: int) -> NDArray[np.bool_]:
    """Return whether each row has a value for an attribute, or for any that is nested within it."""
    names = nested_names(columns, name)
    if name in columns:
        names.append(name)
    if not names:
        raise unknown_attribute_error("where", name, columns)

    flags = np.zeros(count, np.bool_)
    for column in map(columns.__getitem__, names):
        if column.kind not in VALUELESS_KINDS:
            flags |= column.widths[rows] > 0
    return flags


def _match_comparison(comparison: Where, columns: Columns, rows: Rows, count: int) -> NDArray[np.bool_]:
    """Return whether each row matches one comparison. A row with no value matches none."""
    operator, name, kind, operand = comparison
    column = columns.get(name)
    if column is None:
        raise unknown_attribute_error("where", name, columns)
    if column.kind == "undecided" or kind is None:  # No row has a value, or the set of operands is empty.
        return np.zeros(count, np.bool_)

    operands = operand if isinstance(operand, frozenset) else [operand]
    if operand_kind(column.kind) not in (kind, public_kind(kind)):
        example = plural(kind) if kind in (AWARE, NAIVE) else reprlib.repr(next(iter(operands)))
        raise InputError(
            f"where: {name!r} holds {plural(column.kind)}, and cannot be compared with {example}."
        )
    if column.kind == "strings" and operator in ORDER_OPERATORS:
        raise InputError(f"where: {name!r} holds lists of strings, which have no order for {operator}.")
    return _compare_rows(column, rows, operator, operands)


def _compare_rows(column: Column, rows: Rows, operator: str, operands: Iterable[Any]) -> NDArray[np.bool_]:
    """Return whether each row has a value that passes `_compare_values`, at the precision it was added in."""
    values = column.values[rows]
    widths = column.widths[rows]
    flags = _compare_values(column, values, operator, operands) & (widths > 0)
    if column.kind == "float":
        for width, float_type in NARROW_FLOATS.items():
            is_narrow = widths == width
            if is_narrow.any():
                rounded = _round_floats(operands, float_type)
                flags[is_narrow] = _compare_values(column, values[is_narrow], operator, rounded)
    return flags


def _compare_values(
    column: Column, values: NDArray[Any], operator: str, operands: Iterable[Any]
) -> NDArray[np.bool_]:
    """Compare some of a column's stored values. A list of strings matches if any of its members does."""
    if operator in ORDER_OPERATORS:
        [bound] = operands
        return _compare_order(column, values, operator, bound)
    if column.kind == "strings":
        return ~_test_entries(column, values, frozenset(operands).isdisjoint)
    return _is_among(column, values, operands)


def _test_entries(column: Column, codes: NDArray[Any], test: Callable[[Any], bool]) -> NDArray[np.bool_]:
    """Return the result of ``test`` for the dictionary's entry of each code."""
    entries = column.dictionary.entries
    if not entries:  # No row has a value, so any answer will do.
        return np.zeros(len(codes), np.bool_)
    # Either each row's entry or each distinct entry is tested, whichever are fewer.
    if len(codes) < len(entries):
        return np.fromiter(map(test, column.dictionary.decode(codes)), np.bool_, len(codes))
    passes_by_code = np.fromiter(map(test, entries), np.bool_, len(entries))
    return np.asarray(passes_by_code[codes])


def _round_floats(operands: Iterable[Any], float_type: Any) -> list[Any]:
    """Return the operands with each float rounded to a narrower type. Integers stay exact."""
    with np.errstate(all="ignore"):
        return [float(float_type(number)) if isinstance(number, float) else number for number in operands]


def _is_among(column: Column, values: NDArray[Any], operands: Iterable[Any]) -> NDArray[np.bool_]:
    """Return whether each stored value equals one of the operands."""
    # An operand that the column cannot store exactly equals no value, so it is dropped.
    if column.kind == "string":
        storable = [code for code in map(column.dictionary.codes.get, operands) if code is not None]
    elif values.dtype == np.int64:
        storable = [
            int(number) for number in operands if -(2**63) <= number < 2**63 and number == int(number)
        ]
    else:
        storable = [number for number in operands if number == _floats_around(number)[0]]

    targets = np.array(storable, values.dtype)
    if len(targets) == 1:
        return np.asarray(values == targets[0])
    return np.isin(values, targets)


def _compare_order(column: Column, values: NDArray[Any], operator: str, bound: Any) -> NDArray[np.bool_]:
    """Return whether each stored value is $gt, $gte, $lt or $lte the ``bound``."""
    compare = ORDER_OPERATORS[operator]
    if column.kind == "string":
        return _test_entries(column, values, lambda string: compare(string, bound))

    # The bound is replaced by a neighbour that the column's dtype holds exactly, and that gives the same
    # answers. For integers, x > 2.5 becomes x > 2, and x >= 2.5 becomes x >= 3.
    if column.kind == "float":
        below, above = _floats_around(bound)
    elif -(2**63) <= bound < 2**63:
        below = math.floor(bound)
        above = math.ceil(bound)
    else:  # The bound is beyond int64, so every value compares with it as 0 does.
        return np.full(len(values), compare(0, bound))
    exact_bound = below if operator in ("$gt", "$lte") else above
    return np.asarray(compare(values, exact_bound))


def _floats_around(number: float) -> tuple[float, float]:
    """Return the greatest float64 that is not above ``number``, and the least that is not below it.

    The two differ only for an integer that no float64 equals.
    """
    if isinstance(number, float):
        nearest = float(number)
    else:  # float() would raise for an integer beyond the range of float64.
        nearest = float(min(max(number, -sys.float_info.max), sys.float_info.max))
    below = nearest if nearest <= number else math.nextafter(nearest, -math.inf)
    above = nearest if nearest >= number else math.nextafter(nearest, math.inf)
    return below, above
