"""Stores an index's attributes, as one column of values for each attribute.

A column's *kind* is the type of its values: "integer", "float", "boolean" or "string". It is "undecided"
until the column gets its first value. An integer column becomes a float column when it is given a float.

`prepare_append` and `prepare_update` change no value of an existing row. They return what `IdTable` then
commits, so a change that fails leaves every row as it was.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...compute.engine import Indices
from ...errors import InputError

# The dtype in which each kind is stored. A string is stored as its code in the column's `Dictionary`.
DTYPES = {
    "integer": np.int64,
    "float": np.float64,
    "boolean": np.bool_,
    "string": np.uint32,
    "undecided": np.bool_,
}
NARROW_FLOATS = {2: np.float16, 4: np.float32}  # The floats narrower than float64, by their size in bytes
MAX_ATTRIBUTES = 256  # The most attributes that one index can have
MAX_EXACT_INTEGER = 2**53  # A float64 holds every integer up to this magnitude exactly.
# A dictionary drops its unused strings once it has this many more strings than twice the column's rows.
MAX_SPARE_STRINGS = 1024

# Some of a table's rows, as a slice or as an array of row numbers
Rows: TypeAlias = "slice | Indices"


class Dictionary:
    """Numbers the distinct strings of a column. A string's *code* is its position in ``strings``.

    A dictionary only grows, so a failed change at worst leaves unused strings in it.
    """

    def __init__(self, distinct: list[str]) -> None:
        self.strings = distinct
        self.codes = dict(zip(distinct, itertools.count()))

    def encode(self, distinct: list[str]) -> NDArray[np.uint32]:
        """Return the codes of strings that all differ from each other, and add the strings that are new."""
        codes = self.codes
        new_strings = [string for string in distinct if string not in codes]
        codes.update(zip(new_strings, itertools.count(len(codes))))

        # The list catches up with the dict's last keys. Those include any that an interrupted call has left.
        missing_count = len(codes) - len(self.strings)
        newest_first = list(itertools.islice(reversed(codes), missing_count))
        self.strings += reversed(newest_first)

        return np.fromiter(map(codes.__getitem__, distinct), np.uint32, len(distinct))

    def decode(self, codes: NDArray[Any]) -> list[str]:
        return list(map(self.strings.__getitem__, codes.tolist()))


class Column(NamedTuple):
    """Holds one attribute's value for each row. The arrays may have spare capacity beyond the last row.

    ``widths`` says for each row whether it has a value, and how precise that value was:

    - 0: the row has no value, and its entry in ``values`` is 0.
    - 2 or 4: the value was passed as a float of that many bytes, which affects how filters compare it.
    - 1: the row has any other value.

    ``dictionary`` is empty unless the column holds strings.
    """

    kind: str
    values: NDArray[Any]
    widths: NDArray[np.uint8]
    dictionary: Dictionary

    @staticmethod
    def empty(kind: str, size: int) -> Column:
        """Return a column of ``size`` rows, none of which has a value."""
        return Column(kind, np.zeros(size, DTYPES[kind]), np.zeros(size, np.uint8), Dictionary([]))

    def take(self, rows: Rows) -> Column:
        """Return a copy of some rows, whose dictionary has only the strings that those rows use."""
        values = self.values[rows].copy()
        widths = self.widths[rows].copy()
        if self.kind != "string":
            return Column(self.kind, values, widths, Dictionary([]))

        has_value = widths > 0
        old_codes = values[has_value]
        is_used = np.zeros(len(self.dictionary.strings), np.bool_)
        is_used[old_codes] = True
        # A string's new code is the number of used strings before it.
        values[has_value] = (is_used.cumsum() - 1)[old_codes]
        used_strings = self.dictionary.decode(is_used.nonzero()[0])
        return Column(self.kind, values, widths, Dictionary(used_strings))

    def decode_rows(self, rows: Rows) -> NDArray[Any]:
        """Return the values of some rows as users see them, with None for a row that has no value.

        The array holds objects if the values are strings, or if any value is missing.
        """
        values = self.values[rows]
        has_value = self.widths[rows] > 0
        if self.kind not in ("string", "undecided") and has_value.all():
            return values

        objects = np.full(len(values), None)
        if self.kind == "string":
            objects[has_value] = np.fromiter(self.dictionary.decode(values[has_value]), object)
        else:
            objects[has_value] = values[has_value]
        return objects

    def write(self, rows: Rows, values: Any, widths: Any) -> None:
        """Overwrite some rows. Strings must already be codes of this column's dictionary."""
        self.values[rows] = values
        self.widths[rows] = widths


Columns: TypeAlias = Mapping[str, Column]  # By the attribute's name
# A call of `Column.write` that has yet to be made: the column, the rows, the values and the widths
PendingWrite: TypeAlias = tuple[Column, Rows, Any, Any]


def take_rows(columns: Columns, rows: Rows) -> Columns:
    """Return a copy of some rows of every column."""
    return {name: column.take(rows) for name, column in columns.items()}


def prepare_append(
    columns: Columns, size: int, capacity: int, new_columns: Columns, replaced_rows: Indices
) -> Columns:
    """Return the columns with new rows after the first ``size``, and with room for ``capacity`` rows.

    Of the existing arrays, only spare capacity is written to. ``replaced_rows`` has, for each new row, the
    row that it replaces, or -1. A new row inherits that row's values of the attributes that ``new_columns``
    lacks.
    """
    new_rows = slice(size, size + len(replaced_rows))
    is_replacement = replaced_rows >= 0
    extended = {}
    for name in check_attribute_count({**columns, **new_columns}):
        incoming = new_columns.get(name)
        column = _adapt_column(name, columns.get(name), incoming, size, capacity)
        if incoming is not None:
            column.write(new_rows, _encode_values(column, incoming), incoming.widths)
        else:
            column.write(new_rows, 0, 0)  # A failed change may have left values in the spare capacity.
            heirs = size + is_replacement.nonzero()[0]
            sources = replaced_rows[is_replacement]
            column.write(heirs, column.values[sources], column.widths[sources])
        extended[name] = column
    return extended


def prepare_update(
    columns: Columns, size: int, capacity: int, new_columns: Columns, rows: Indices
) -> tuple[Columns, list[PendingWrite]]:
    """Work out how to give existing ``rows`` the values in ``new_columns``.

    Return the table's next columns, and the writes to them that complete the change. The table has ``size``
    rows, and room for ``capacity``.
    """
    check_attribute_count({**columns, **new_columns})
    adapted = {
        name: _adapt_column(name, columns.get(name), incoming, size, capacity)
        for name, incoming in new_columns.items()
    }
    writes: list[PendingWrite] = []
    for name, incoming in new_columns.items():
        column = adapted[name]
        writes.append((column, rows, _encode_values(column, incoming), incoming.widths))
    return {**columns, **adapted}, writes


def check_attribute_count(attribute_names: Iterable[str]) -> list[str]:
    """Return the names as a list, or raise if one index cannot have that many attributes."""
    names = list(attribute_names)
    if len(names) > MAX_ATTRIBUTES:
        raise InputError(f"An index has at most {MAX_ATTRIBUTES} attributes, not {len(names):,}.")
    return names


def _adapt_column(
    name: str, column: Column | None, incoming: Column | None, size: int, capacity: int
) -> Column:
    """Return a column that has the first ``size`` rows of ``column``, and can take the ``incoming`` values.

    The result has room for ``capacity`` rows. It is ``column`` itself if that needs no change. ``column`` is
    None for a new attribute, and ``incoming`` is None if the change has no values for this attribute.
    """
    old_kind = "undecided" if column is None else column.kind
    kind = common_kind(name, old_kind, old_kind if incoming is None else incoming.kind)
    if kind == "float":
        if column is not None and column.kind == "integer":
            require_exact_as_floats(name, column.values[:size])
        if incoming is not None and incoming.kind == "integer":
            require_exact_as_floats(name, incoming.values)

    if column is None:
        return Column.empty(kind, capacity)
    if len(column.dictionary.strings) > 2 * size + MAX_SPARE_STRINGS:
        column = column.take(slice(size))  # The copy has no unused strings.
    if kind == old_kind and len(column.values) >= capacity:
        return column

    adapted = Column.empty(kind, capacity)
    if old_kind == "undecided":
        return adapted
    adapted.write(slice(size), column.values[:size], column.widths[:size])
    return adapted._replace(dictionary=column.dictionary)


def _encode_values(column: Column, incoming: Column) -> NDArray[Any]:
    """Return the ``incoming`` values as ``column`` stores them, and add any new strings to its dictionary."""
    if incoming.kind != "string" or not incoming.dictionary.strings:
        return incoming.values
    new_codes = column.dictionary.encode(incoming.dictionary.strings)
    # A string's width is 1 and a missing value's is 0, so the product stores missing values as 0.
    return np.asarray(new_codes[incoming.values] * incoming.widths)


def common_kind(name: str, old: str, new: str) -> str:
    """Return the kind that the attribute ``name`` has after it takes ``new`` values, or raise if it can't."""
    kind = kind_holding({old, new} - {"undecided"})
    if kind is None:
        raise InputError(f"The attribute {name!r} holds {old}s, so it cannot take {new}s.")
    return kind


def kind_holding(kinds: set[str]) -> str | None:
    """Return the kind of column that holds values of all these kinds, or None if they cannot be mixed."""
    if not kinds:
        return "undecided"
    if len(kinds) == 1:
        return next(iter(kinds))
    return "float" if kinds == {"integer", "float"} else None


def require_exact_as_floats(name: str, integers: NDArray[Any]) -> None:
    """Raise if any of the attribute's integers is too large to be sure of surviving conversion to float64."""
    too_large = integers[(integers > MAX_EXACT_INTEGER) | (integers < -MAX_EXACT_INTEGER)]
    if len(too_large):
        raise InputError(
            f"The attribute {name!r} cannot hold both floats and {too_large[0]}, which they would round."
        )
