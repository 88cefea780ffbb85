"""Parses a user's ``where=`` filter into an immutable tree. matching.py finds the rows that it matches.

The tree is made of tuples, so it also serves as the filter's key in the cache of masks. A node is one of:

    ("$and", "$or" or "$not", children)   a group, whose children are a tuple of nodes. $not has one child.
    (operator, attribute, kind, operand)  a comparison, such as ("$gt", "year", "number", 2020)

An operand's kind is "number", "boolean", "string" or a kind of datetime, whose operand is in its stored form.
The kind keeps True and 1 apart, which would otherwise be equal keys. For $in the operand is a frozenset, and
the kind is None if that set is empty. For $exists both are None.

The other operators are spelled with those: $ne is the $not of $eq, and $all is the $and of several $eq.
"""

from __future__ import annotations

import itertools
import reprlib
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass
from operator import ge, gt, le, lt
from typing import Any, TypeAlias

import numpy as np

from ...errors import InputError
from .kinds import encode_datetime, is_value, kind_of_type

Where: TypeAlias = tuple[Any, ...]  # A node of the tree
# The filters of a search: one for all the queries, or a list with one for each. None allows every row.
Wheres: TypeAlias = Where | list[Where | None] | None

GROUP_OPERATORS = ("$and", "$or", "$not")
ORDER_OPERATORS = {"$gt": gt, "$gte": ge, "$lt": lt, "$lte": le}
ATTRIBUTE_OPERATORS = ("$eq", "$ne", *ORDER_OPERATORS, "$in", "$nin", "$all", "$exists", "$not")

MAX_DEPTH = 16  # The most levels of $and, $or and $not in a filter, which bounds the recursion
MAX_TERMS = 1024  # The most dicts and comparisons in a filter. Each comparison takes a pass over the rows.

# For each kind of attribute value: its kind as an operand, and what converts it to a plain Python value
_OPERAND_BY_KIND: dict[str | None, tuple[str, Callable[[Any], Any]]] = {
    "integer": ("number", int),
    "float": ("number", float),
    "boolean": ("boolean", bool),
    "string": ("string", str.__str__),  # Unlike str(), this ignores a subclass's __str__, such as an enum's.
}
# The same by exact type, as a shortcut for the commonest types. Floats are left out, as they may be NaN.
_OPERAND_BY_TYPE = {
    value_type: _OPERAND_BY_KIND[kind_of_type(value_type)]
    for value_type in (str, int, bool, np.str_, np.int64, np.int32)
}


@dataclass(frozen=True)
class ParsedFilter:
    """A filter that is a tree already. The package's front ends may pass one as ``where``."""

    tree: Where | None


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

    if isinstance(where, ParsedFilter):
        return where.tree
    if where is None or (isinstance(where, Mapping) and not where):
        return None
    return _parse_dict(where, depth=0, term_counter=itertools.count(1))


def negate(where: Where) -> Where:
    """Return the filter that matches just the rows that ``where`` does not."""
    return "$not", (where,)


def comparisons(where: Where | None) -> Iterator[Where]:
    """Yield a filter's comparisons, from left to right."""
    if where is None:
        return
    if where[0] in GROUP_OPERATORS:
        for child in where[1]:
            yield from comparisons(child)
    else:
        yield where


def attribute_names(where: Where | None) -> list[str]:
    """Return the distinct attributes that a filter compares, in the order in which they first occur."""
    return list(dict.fromkeys(name for _, name, _, _ in comparisons(where)))


def count_set_values(where: Where) -> int:
    """Return the total number of values in a filter's $in operands."""
    return sum(len(operand) for operator, _, _, operand in comparisons(where) if operator == "$in")


def has_no_condition(where: Where | None) -> bool:
    """Return whether a filter matches every row for want of a condition, as None or {"$or": [{}]} does."""
    if where is None:
        return True
    if where[0] == "$and":
        return all(map(has_no_condition, where[1]))  # An empty dict is parsed as an $and with no children.
    if where[0] == "$or":
        return any(map(has_no_condition, where[1]))
    return False


def _join(operator: str, children: list[Where]) -> Where:
    return children[0] if len(children) == 1 else (operator, tuple(children))


def _parse_dict(where: Any, depth: int, term_counter: Iterator[int]) -> Where:
    """Parse one dict of a filter, which lies within ``depth`` groups. All of its entries must hold."""
    if not isinstance(where, Mapping):
        raise InputError(f'where: a filter is a dict, such as {{"year": 2020}}, not {reprlib.repr(where)}.')
    if depth > MAX_DEPTH:
        raise InputError(f"where: $and, $or and $not nest at most {MAX_DEPTH} deep.")
    _count_term(term_counter)

    children: list[Where] = []
    for key, value in where.items():
        if key == "$not":
            children.append(negate(_parse_dict(value, depth + 1, term_counter)))
        elif key in GROUP_OPERATORS:
            if not isinstance(value, list | tuple) or not value:
                raise InputError(
                    f"where: {key} takes a list of one or more filters, not {reprlib.repr(value)}."
                )
            members = tuple(_parse_dict(member, depth + 1, term_counter) for member in value)
            children.append((key, members))
        elif not isinstance(key, str) or key.startswith("$"):
            raise InputError(
                f"where: a key is an attribute's name, $and, $or or $not, not {reprlib.repr(key)}."
            )
        else:
            # The value is a dict of operators and their operands, or else it is short for {"$eq": value}.
            conditions = value.items() if isinstance(value, Mapping) and value else [("$eq", value)]
            name = str.__str__(key)
            for operator, operand in conditions:
                if operator == "$not":
                    children.append(negate(_parse_dict({name: operand}, depth + 1, term_counter)))
                else:
                    children.append(_parse_comparison(name, operator, operand, term_counter))
    return _join("$and", children)


def _count_term(term_counter: Iterator[int]) -> None:
    """Count one more dict or comparison of a filter, and raise if it has too many."""
    if next(term_counter) > MAX_TERMS:
        raise InputError(
            f"where: a filter has at most {MAX_TERMS:,} dicts and comparisons. $in takes any number of "
            "values."
        )


def _parse_comparison(name: str, operator: Any, operand: Any, term_counter: Iterator[int]) -> Where:
    """Parse one comparison of the attribute ``name``."""
    if operator not in ATTRIBUTE_OPERATORS:
        is_key = isinstance(operator, str) and not operator.startswith("$")
        advice = f" For a nested key, write {reprlib.repr(f'{name}.{operator}')}." if is_key else ""
        raise InputError(
            f"where: {reprlib.repr(operator)} is not an operator. They are "
            f"{' '.join(ATTRIBUTE_OPERATORS)}.{advice}"
        )
    if operator == "$all":
        return _parse_all(name, operand, term_counter)

    _count_term(term_counter)
    if operator == "$exists":
        if not isinstance(operand, bool | np.bool_):
            raise InputError(f"where: $exists of {name!r} takes True or False, not {reprlib.repr(operand)}.")
        exists = (operator, name, None, None)
        return exists if operand else negate(exists)
    if operator in ("$in", "$nin"):
        is_among = _parse_membership(name, operator, operand)
        return is_among if operator == "$in" else negate(is_among)

    kind, value = _parse_value(name, operator, operand)
    if kind == "boolean" and operator in ORDER_OPERATORS:
        raise InputError(f"where: {operator} of {name!r} takes a number, a string or a time, not {value}.")
    if operator == "$ne":
        return negate(("$eq", name, kind, value))
    return operator, name, kind, value


def _parse_all(name: str, operand: Any, term_counter: Iterator[int]) -> Where:
    """Parse an $all. One without values is refused, as some stores match it with every row and some none."""
    equalities: list[Where] = []
    for kind, value in _parse_values(name, "$all", operand):
        _count_term(term_counter)
        equalities.append(("$eq", name, kind, value))
    if not equalities:
        raise InputError(f"where: $all of {name!r} takes a list of one or more values.")
    return _join("$and", equalities)


def _parse_membership(name: str, operator: str, operand: Any) -> Where:
    """Parse the operand of an $in or a $nin as an $in. Values of several kinds give one $in for each."""
    values_by_kind: dict[str, set[Any]] = {}
    for kind, value in _parse_values(name, operator, operand):
        values_by_kind.setdefault(kind, set()).add(value)
    if not values_by_kind:
        return "$in", name, None, frozenset()
    return _join("$or", [("$in", name, kind, frozenset(values)) for kind, values in values_by_kind.items()])


def _parse_values(name: str, operator: str, operand: Any) -> list[tuple[str, Any]]:
    """Return the result of `_parse_value` for each item of a collection or a 1-D array."""
    is_collection = isinstance(operand, list | tuple | Set)
    if not is_collection and not (hasattr(operand, "__array__") and np.ndim(operand) == 1):
        raise InputError(
            f"where: {operator} of {name!r} takes a list of values, not {reprlib.repr(operand)}."
        )
    items = operand.to_pylist() if hasattr(operand, "to_pylist") else operand  # Arrow has its own scalars.
    return [_parse_value(name, operator, item) for item in items]


def _parse_value(name: str, operator: str, value: Any) -> tuple[str, Any]:
    """Return the kind of a single operand, and the operand as a plain Python value."""
    operand_type = _OPERAND_BY_TYPE.get(type(value))
    if operand_type is None and is_value(value):
        value_kind = kind_of_type(type(value))
        if value_kind == "datetime":
            return encode_datetime(name, value)
        operand_type = _OPERAND_BY_KIND.get(value_kind)
    if operand_type is not None:
        kind, convert = operand_type
        return kind, convert(value)

    advice = ""
    if isinstance(value, list | tuple | set):
        advice = " For any of several values, use $in, and for all of them, $all."
    elif value is None:
        advice = " To find missing values, use $exists."
    raise InputError(
        f"where: {operator} of {name!r} takes a number, a boolean, a string or a datetime, not "
        f"{reprlib.repr(value)}.{advice}"
    )
