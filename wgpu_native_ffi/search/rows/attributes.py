"""An index's attributes, as one array for each."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import count, islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...compute.engine import Numbers
from ...errors import InputError

# By kind. Strings are dictionary-encoded. A column is "undecided" until it gets its first value.
DTYPES = {
    "integer": np.int64,
    "float": np.float64,
    "boolean": np.bool_,
    "string": np.uint32,
    "undecided": np.bool_,
}
NARROW_FLOATS = {2: np.float16, 4: np.float32}  # By their size in bytes
MAX_ATTRIBUTES = 256
MAX_EXACT_INTEGER = 2**53  # As a float64
MIN_PRUNED = 1024  # Unused strings are dropped once they outnumber the rows by this many.

Rows: TypeAlias = "slice | Numbers"


class Dictionary:
    """Distinct strings and their codes. It only grows, so a failed change at worst leaves unused ones."""

    def __init__(self, distinct: list[str]) -> None:
        self.strings, self.codes = distinct, dict(zip(distinct, count()))

    def encode(self, distinct: list[str]) -> NDArray[np.uint32]:
        codes = self.codes
        codes.update(zip([each for each in distinct if each not in codes], count(len(codes))))
        self.strings += reversed([*islice(reversed(codes), len(codes) - len(self.strings))])
        return np.fromiter(map(codes.__getitem__, distinct), np.uint32, len(distinct))

    def decode(self, codes: NDArray[Any]) -> list[str]:
        return [*map(self.strings.__getitem__, codes.tolist())]


class Column(NamedTuple):
    """One attribute's values. The arrays may have spare capacity.

    A row's ``widths`` entry is 0 if it has no value, which is then stored as 0. It is one of `NARROW_FLOATS`
    if the value was given as such a float, and otherwise 1.
    """

    kind: str
    values: NDArray[Any]
    widths: NDArray[np.uint8]
    dictionary: Dictionary

    @staticmethod
    def empty(kind: str, size: int) -> Column:
        return Column(kind, np.zeros(size, DTYPES[kind]), np.zeros(size, np.uint8), Dictionary([]))

    def take(self, rows: Rows) -> Column:
        """A copy of some rows, with only the strings that they use."""
        values, widths, dictionary = self.values[rows].copy(), self.widths[rows].copy(), Dictionary([])
        if self.kind == "string":
            known = widths > 0
            is_used = np.zeros(len(self.dictionary.strings), np.bool_)
            is_used[codes := values[known]] = True
            values[known] = (is_used.cumsum() - 1)[codes]
            dictionary = Dictionary(self.dictionary.decode(is_used.nonzero()[0]))
        return Column(self.kind, values, widths, dictionary)

    def decoded(self, rows: Rows) -> NDArray[Any]:
        """Strings are objects. So are other values if any is missing, which is None."""
        values, known = self.values[rows], self.widths[rows] > 0
        if self.kind not in ("string", "undecided") and known.all():
            return values
        objects, own = np.full(len(values), None), values[known]
        objects[known] = np.fromiter(self.dictionary.decode(own), object) if self.kind == "string" else own
        return objects

    def write(self, rows: Rows, values: Any, widths: Any) -> None:
        self.values[rows], self.widths[rows] = values, widths


Columns: TypeAlias = Mapping[str, Column]
Write: TypeAlias = tuple[Column, Rows, Any, Any]


def taken(columns: Columns, rows: Rows) -> Columns:
    return {name: column.take(rows) for name, column in columns.items()}


def with_rows(columns: Columns, size: int, capacity: int, given: Columns, replaced: Numbers) -> Columns:
    """The columns with new rows after the first ``size``. Only spare capacity is written to.

    ``replaced`` has the row that each new one replaces, or -1. Attributes that are not ``given`` carry over.
    """
    result, new, inherits = {}, slice(size, size + len(replaced)), replaced >= 0
    for name in within_limit({**columns, **given}):
        own = given.get(name)
        result[name] = column = _fitted(name, columns.get(name), own, size, capacity)
        if own:
            column.write(new, _encoded(column, own), own.widths)
        else:
            column.write(new, 0, 0)
            column.write(
                size + inherits.nonzero()[0],
                column.values[replaced[inherits]],
                column.widths[replaced[inherits]],
            )
    return result


def with_values(
    columns: Columns, size: int, capacity: int, given: Columns, rows: Numbers
) -> tuple[Columns, list[Write]]:
    """The columns, and the writes to them that would give some ``rows`` the ``given`` values."""
    within_limit({**columns, **given})
    fitted = {name: _fitted(name, columns.get(name), own, size, capacity) for name, own in given.items()}
    writes: list[Write] = [
        (fitted[name], rows, _encoded(fitted[name], own), own.widths) for name, own in given.items()
    ]
    return {**columns, **fitted}, writes


def within_limit(attributes: Iterable[str]) -> list[str]:
    """The names, unless there are too many."""
    if len(names := list(attributes)) > MAX_ATTRIBUTES:
        raise InputError(f"An index has at most {MAX_ATTRIBUTES} attributes, not {len(names):,}.")
    return names


def _fitted(name: str, column: Column | None, given: Column | None, size: int, capacity: int) -> Column:
    """The column or a copy, with that capacity and of a kind that takes the ``given`` values."""
    old = column.kind if column else "undecided"
    kind = common_kind(name, old, given.kind if given else old)
    for each, rows in ((column, slice(size)), (given, slice(None))):
        if kind == "float" and each and each.kind == "integer":
            require_exact(name, each.values[rows])
    if column and len(column.dictionary.strings) > 2 * size + MIN_PRUNED:
        column = column.take(slice(size))
    if column and kind == old and len(column.values) >= capacity:
        return column
    fitted = Column.empty(kind, capacity)
    if column is None or old == "undecided":
        return fitted
    fitted.write(slice(size), column.values[:size], column.widths[:size])
    return fitted._replace(dictionary=column.dictionary)


def _encoded(column: Column, given: Column) -> NDArray[Any]:
    """The ``given`` values as the column stores them."""
    if given.kind != "string" or not given.dictionary.strings:
        return given.values
    return np.asarray(column.dictionary.encode(given.dictionary.strings)[given.values] * given.widths)


def common_kind(name: str, old: str, new: str) -> str:
    kinds = {old, new} - {"undecided"}
    if len(kinds) == 2 and kinds != {"integer", "float"}:
        raise InputError(f"The attribute {name!r} holds {old}s, so it cannot take {new}s.")
    return min(kinds, default="undecided")


def require_exact(name: str, integers: NDArray[Any]) -> None:
    if len(large := integers[(integers > MAX_EXACT_INTEGER) | (integers < -MAX_EXACT_INTEGER)]):
        raise InputError(
            f"The attribute {name!r} cannot hold both floats and {large[0]}, which they would round."
        )
