"""Parses a user's ``where=`` filter into an immutable tree, and finds the rows that the tree matches.

The tree is made of tuples, so it also serves as the filter's key in the cache of masks. A node is one of:

    ("$and" or "$or", children)           a group, whose children are a tuple of nodes
    (operator, attribute, kind, operand)  a comparison, such as ("$gt", "year", "number", 2020)

An operand's kind is "number", "boolean" or "string". It keeps True and 1 apart, which would otherwise be
equal keys. For $in and $nin the operand is a frozenset, and the kind is None if that set is empty.

Integers and floats are compared exactly, as in Python. The exception is a value that was added as a float32
or a float16. As in NumPy, a float operand is rounded to that type before it is compared with the value.
"""

from __future__ import annotations

import itertools
import math
import reprlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from operator import ge, gt, le, lt
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from .attribute_input import attribute_kind_of
from .attributes import NARROW_FLOATS, Column, Columns, Rows

Where: TypeAlias = tuple[Any, ...]  # A node of the tree
# The filters of a search: one for all the queries, or a list with one for each. None allows every row.
Wheres: TypeAlias = Where | list[Where | None] | None

GROUP_OPERATORS = ("$and", "$or")
ORDER_OPERATORS = {"$gt": gt, "$gte": ge, "$lt": lt, "$lte": le}
COMPARISON_OPERATORS = ("$eq", "$ne", *ORDER_OPERATORS, "$in", "$nin")

MAX_DEPTH = 16  # The most levels of $and and $or in a filter, which bounds the recursion
MAX_TERMS = 1024  # The most dicts and comparisons in a filter. Each comparison takes a pass over the rows.
MAX_NAMES_IN_ERROR = 20  # The error for an unknown attribute lists at most this many of the index's own.

# For each kind of attribute value: its kind as an operand, and what converts it to a plain Python value
_OPERAND_BY_KIND: dict[str | None, tuple[str, Callable[[Any], Any]]] = {
    "integer": ("number", int),
    "float": ("number", float),
    "boolean": ("boolean", bool),
    "string": ("string", str.__str__),  # Unlike str(), this ignores a subclass's __str__, such as an enum's.
}
# The same by exact type, as a shortcut for the commonest types. Floats are left out, as they may be NaN.
_OPERAND_BY_TYPE = {
    value_type: _OPERAND_BY_KIND[attribute_kind_of(value_type)]
    for value_type in (str, int, bool, np.str_, np.int64, np.int32)
}


def parse_wheres(where: Any) -> Wheres:
    """Parse one filter for all the queries, or a list or tuple with a filter for each query."""
    if isinstance(where, list | tuple):
        return list(map(parse_where, where))
    return parse_where(where)


def parse_where(where: Any) -> Where | None:
    """Parse one filter into its tree. Return None for None or an empty dict, which both allow every row."""
    # A simple equality takes a shortcut, because a batch may have thousands of filters like {"tenant": 7}.
    if type(where) is dict and len(where) == 1:
        [(name, value)] = where.items()
        if type(name) is str and name[:1] != "$":
            operand_type = _OPERAND_BY_TYPE.get(type(value))
            if operand_type is not None:
                kind, convert = operand_type
                return "$eq", name, kind, convert(value)

    if where is None or (isinstance(where, Mapping) and not where):
        return None
    return _parse_dict(where, depth=0, term_counter=itertools.count(1))


def attribute_names(where: Where | None) -> list[str]:
    """Return the distinct attributes that a filter compares, in the order in which they first occur."""
    if where is None:
        return []
    if where[0] not in GROUP_OPERATORS:
        return [where[1]]
    names = (name for child in where[1] for name in attribute_names(child))
    return list(dict.fromkeys(names))


def count_set_values(where: Where) -> int:
    """Return the total number of values in a filter's $in and $nin operands."""
    if where[0] in GROUP_OPERATORS:
        return sum(map(count_set_values, where[1]))
    operand = where[3]
    return len(operand) if isinstance(operand, frozenset) else 0


def has_no_condition(where: Where | None) -> bool:
    """Return whether a filter matches every row for want of a condition, as None or {"$or": [{}]} does."""
    if where is None:
        return True
    if where[0] == "$and":
        return all(map(has_no_condition, where[1]))  # An empty dict is parsed as an $and with no children.
    if where[0] == "$or":
        return any(map(has_no_condition, where[1]))
    return False


def _parse_dict(where: Any, depth: int, term_counter: Iterator[int]) -> Where:
    """Parse one dict of a filter, which lies within ``depth`` groups. All of its entries must hold."""
    if not isinstance(where, Mapping):
        raise InputError(f'where: a filter is a dict, such as {{"year": 2020}}, not {reprlib.repr(where)}.')
    if depth > MAX_DEPTH:
        raise InputError(f"where: $and and $or nest at most {MAX_DEPTH} deep.")
    _count_term(term_counter)

    children: list[Where] = []
    for key, value in where.items():
        if key in GROUP_OPERATORS:
            if not isinstance(value, list | tuple) or not value:
                raise InputError(
                    f"where: {key} takes a list of one or more filters, not {reprlib.repr(value)}."
                )
            members = tuple(_parse_dict(member, depth + 1, term_counter) for member in value)
            children.append((key, members))
        elif not isinstance(key, str) or key.startswith("$"):
            raise InputError(f"where: a key is an attribute's name, $and or $or, not {reprlib.repr(key)}.")
        else:
            # The value is a dict of operators and their operands, or else it is short for {"$eq": value}.
            conditions = value.items() if isinstance(value, Mapping) and value else [("$eq", value)]
            name = str.__str__(key)
            for operator, operand in conditions:
                children.append(_parse_comparison(name, operator, operand, term_counter))
    return children[0] if len(children) == 1 else ("$and", tuple(children))


def _count_term(term_counter: Iterator[int]) -> None:
    """Count one more dict or comparison of a filter, and raise if it has too many."""
    if next(term_counter) > MAX_TERMS:
        raise InputError(
            f"where: a filter has at most {MAX_TERMS:,} dicts and comparisons. $in takes any number of "
            "values."
        )


def _parse_comparison(name: str, operator: Any, operand: Any, term_counter: Iterator[int]) -> Where:
    """Parse one comparison of the attribute ``name``."""
    _count_term(term_counter)
    if operator not in COMPARISON_OPERATORS:
        raise InputError(
            f"where: {reprlib.repr(operator)} is not an operator. They are {' '.join(COMPARISON_OPERATORS)}."
        )
    if operator in ("$in", "$nin"):
        return _parse_membership(name, operator, operand)

    kind, value = _parse_value(name, operator, operand)
    if kind == "boolean" and operator in ORDER_OPERATORS:
        raise InputError(f"where: {operator} of {name!r} takes a number or a string, not {value}.")
    return operator, name, kind, value


def _parse_membership(name: str, operator: str, operand: Any) -> Where:
    """Parse an $in or a $nin, whose operand is a collection or a 1-D array of values of one kind."""
    is_collection = isinstance(operand, list | tuple | Set)
    if not is_collection and not (hasattr(operand, "__array__") and np.ndim(operand) == 1):
        raise InputError(
            f"where: {operator} of {name!r} takes a list of values, not {reprlib.repr(operand)}."
        )

    items = operand.to_pylist() if hasattr(operand, "to_pylist") else operand  # Arrow has its own scalars.
    kinds_and_values = [_parse_value(name, operator, item) for item in items]
    kinds = {kind for kind, _ in kinds_and_values}
    if len(kinds) > 1:
        raise InputError(f"where: {operator} of {name!r} mixes {'s and '.join(sorted(kinds))}s.")
    only_kind = kinds.pop() if kinds else None
    return operator, name, only_kind, frozenset(value for _, value in kinds_and_values)


def _parse_value(name: str, operator: str, value: Any) -> tuple[str, Any]:
    """Return the kind of a single operand, and the operand as a plain Python value."""
    operand_type = _OPERAND_BY_TYPE.get(type(value))
    if operand_type is None:
        operand_type = _OPERAND_BY_KIND.get(attribute_kind_of(type(value)))
    if operand_type is not None:
        kind, convert = operand_type
        is_nan = convert is float and math.isnan(value)
        if not is_nan:
            return kind, convert(value)

    advice = " For any of several values, use $in." if isinstance(value, list | tuple | set) else ""
    raise InputError(
        f"where: {operator} of {name!r} takes a number, a boolean or a string, not "
        f"{reprlib.repr(value)}.{advice}"
    )


def match_rows(where: Where, columns: Columns, rows: Rows, count: int) -> NDArray[np.bool_]:
    """Return a new array that says whether each of the ``count`` rows matches the filter.

    Every comparison is checked against its column, and so can raise, even if there are no rows.
    """
    if where[0] not in GROUP_OPERATORS:
        return _match_comparison(where, columns, rows, count)

    operator, children = where
    if operator == "$and":
        flags = np.ones(count, np.bool_)
        for child in children:
            flags &= match_rows(child, columns, rows, count)
    else:
        flags = np.zeros(count, np.bool_)
        for child in children:
            flags |= match_rows(child, columns, rows, count)
    return flags


def _match_comparison(comparison: Where, columns: Columns, rows: Rows, count: int) -> NDArray[np.bool_]:
    """Return whether each row matches one comparison. A row with no value matches only $ne and $nin."""
    operator, name, kind, operand = comparison
    column = columns.get(name)
    if column is None:
        shortener = reprlib.Repr()
        shortener.maxlist = MAX_NAMES_IN_ERROR
        raise InputError(
            f"where: the index has no attribute {reprlib.repr(name)}. It has {shortener.repr(list(columns))}."
        )

    operands = operand if isinstance(operand, frozenset) else [operand]
    accepted_kind = "number" if column.kind in ("integer", "float") else column.kind
    if column.kind == "undecided" or kind is None:  # No row has a value, or the set of operands is empty.
        flags = np.zeros(count, np.bool_)
    elif kind != accepted_kind:
        example = next(iter(operands))
        raise InputError(
            f"where: {name!r} holds {column.kind}s, and cannot be compared with {reprlib.repr(example)}."
        )
    else:
        flags = _compare_rows(column, rows, operator, operands)
    return ~flags if operator in ("$ne", "$nin") else flags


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
    """Compare some of a column's stored values. $ne and $nin count as $eq and $in: the caller negates."""
    if operator in ORDER_OPERATORS:
        [bound] = operands
        return _compare_order(column, values, operator, bound)
    return _is_among(column, values, operands)


def _round_floats(operands: Iterable[Any], float_type: Any) -> list[Any]:
    """Return the operands with each float rounded to a narrower type. Integers stay exact."""
    with np.errstate(all="ignore"):
        return [float(float_type(number)) if isinstance(number, float) else number for number in operands]


def _is_among(column: Column, values: NDArray[Any], operands: Iterable[Any]) -> NDArray[np.bool_]:
    """Return whether each stored value equals one of the operands."""
    # An operand that the column cannot store exactly equals no value, so it is dropped.
    if column.kind == "string":
        storable = [code for code in map(column.dictionary.codes.get, operands) if code is not None]
    elif column.kind == "integer":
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
        strings = column.dictionary.strings
        if not strings:
            return np.zeros(len(values), np.bool_)
        # Either each row's string or each distinct string is compared, whichever are fewer.
        if len(values) < len(strings):
            return np.array([compare(string, bound) for string in column.dictionary.decode(values)], np.bool_)
        passes_by_code = np.array([compare(string, bound) for string in strings])
        return np.asarray(passes_by_code[values])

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
