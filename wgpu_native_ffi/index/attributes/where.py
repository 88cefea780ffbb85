"""Parsing ``where=`` into an immutable tree, which is also its key in the cache."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Callable, Iterator, Mapping, Set
from itertools import count
from operator import ge, gt, le, lt
from typing import Any, TypeAlias

import numpy as np

from ...errors import InputError
from .given import kind_of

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
