"""Stores an index's attributes, as one column of values for each attribute. kinds.py has their types.

`prepare_append` and `prepare_update` change no value of an existing row. They return what `IdTable` then
commits, so a change that fails leaves every row as it was.

A name that starts with `RESERVED_PREFIX` cannot be a user's. Such attributes serve the package's own front
ends, and the public calls of an index do not show them.
"""

from __future__ import annotations

import itertools
import reprlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...compute.engine import Indices
from ...errors import InputError
from .kinds import AWARE, CODED_KINDS, DTYPES, NAIVE, common_kind, decode_datetimes, require_exact_as_floats

MAX_ATTRIBUTES = 256  # The most attributes of users that one index can have
RESERVED_PREFIX = "$"
# A dictionary drops its unused entries once it has this many more entries than twice the column's rows.
MAX_SPARE_ENTRIES = 1024
MAX_NAMES_IN_ERROR = 20  # The error for an unknown attribute lists at most this many of the index's own.

# Some of a table's rows, as a slice or as an array of row numbers
Rows: TypeAlias = "slice | Indices"
Flags: TypeAlias = NDArray[np.bool_]


class Dictionary:
    """Numbers a column's distinct strings, or tuples of strings. An entry's *code* is its position.

    A dictionary only grows, so a failed change at worst leaves unused entries in it.
    """

    def __init__(self, distinct: list[Any]) -> None:
        self.entries = distinct
        self.codes = dict(zip(distinct, itertools.count()))

    def encode(self, distinct: list[Any]) -> NDArray[np.uint32]:
        """Return the codes of entries that all differ from each other, and add the entries that are new."""
        codes = self.codes
        new_entries = [entry for entry in distinct if entry not in codes]
        codes.update(zip(new_entries, itertools.count(len(codes))))

        # The list catches up with the dict's last keys. Those include any that an interrupted call has left.
        missing_count = len(codes) - len(self.entries)
        newest_first = list(itertools.islice(reversed(codes), missing_count))
        self.entries += reversed(newest_first)

        return np.fromiter(map(codes.__getitem__, distinct), np.uint32, len(distinct))

    def decode(self, codes: NDArray[Any]) -> list[Any]:
        return list(map(self.entries.__getitem__, codes.tolist()))


class Column(NamedTuple):
    """Holds one attribute's value for each row. The arrays may have spare capacity beyond the last row.

    ``widths`` says for each row whether it has a value, and how precise that value was:

    - 0: the row has no value, and its entry in ``values`` is 0.
    - 2 or 4: the value was passed as a float of that many bytes, which affects how filters compare it.
    - 1: the row has any other value.

    ``dictionary`` is empty unless the column holds strings or lists of them.
    """

    kind: str
    values: NDArray[Any]
    widths: NDArray[np.uint8]
    dictionary: Dictionary
    # In a change, whether each row names this attribute. A row that does not keeps its old value. None means
    # that every row names it.
    is_named: NDArray[np.bool_] | None = None

    @staticmethod
    def empty(kind: str, size: int) -> Column:
        """Return a column of ``size`` rows, none of which has a value."""
        return Column(kind, np.zeros(size, DTYPES[kind]), np.zeros(size, np.uint8), Dictionary([]))

    def take(self, rows: Rows) -> Column:
        """Return a copy of some rows, whose dictionary has only the entries that those rows use."""
        values = self.values[rows].copy()
        widths = self.widths[rows].copy()
        is_named = None if self.is_named is None else self.is_named[rows]
        if self.kind not in CODED_KINDS:
            return Column(self.kind, values, widths, Dictionary([]), is_named)

        has_value = widths > 0
        old_codes = values[has_value]
        is_used = np.zeros(len(self.dictionary.entries), np.bool_)
        is_used[old_codes] = True
        # An entry's new code is the number of used entries before it.
        values[has_value] = (is_used.cumsum() - 1)[old_codes]
        used_entries = self.dictionary.decode(is_used.nonzero()[0])
        return Column(self.kind, values, widths, Dictionary(used_entries), is_named)

    def decode_rows(self, rows: Indices) -> NDArray[Any]:
        """Return the values of some rows as users see them. A negative row stands for one without a value.

        The array holds objects, with None for a missing value, unless every row has a number or a boolean.
        """
        has_value = rows >= 0
        has_value[has_value] = self.widths[rows[has_value]] > 0
        values = self.values[rows[has_value]]
        if self.kind in ("integer", "float", "boolean") and has_value.all():
            return values

        items: Iterable[Any]
        if self.kind == "string":
            items = self.dictionary.decode(values)
        elif self.kind == "strings":
            items = map(list, self.dictionary.decode(values))
        elif self.kind in (AWARE, NAIVE):
            items = decode_datetimes(self.kind, values)
        else:
            items = values.tolist()
        objects = np.full(len(rows), None)
        objects[has_value] = np.fromiter(items, object, len(values))
        return objects

    def write(self, rows: Rows, values: Any, widths: Any) -> None:
        """Overwrite some rows. Strings must already be codes of this column's dictionary."""
        self.values[rows] = values
        self.widths[rows] = widths


Columns: TypeAlias = Mapping[str, Column]  # By the attribute's name
# A call of `Column.write` that has yet to be made: the column, the rows, the values and the widths
PendingWrite: TypeAlias = tuple[Column, Rows, Any, Any]


def public_columns(columns: Columns) -> Columns:
    """Return the columns whose names are not reserved."""
    return {name: column for name, column in columns.items() if not name.startswith(RESERVED_PREFIX)}


def unknown_attribute_error(argument: str, name: Any, columns: Columns) -> InputError:
    """Return the error for an ``argument`` that names an attribute which is not among the ``columns``."""
    shortener = reprlib.Repr()
    shortener.maxlist = MAX_NAMES_IN_ERROR
    known_names = shortener.repr(list(public_columns(columns)))
    return InputError(f"{argument}: the index has no attribute {reprlib.repr(name)}. It has {known_names}.")


def nested_names(names: Iterable[str], parent: str) -> list[str]:
    """Return those of the ``names`` that lie within ``parent``, as "meta.page" lies within "meta"."""
    return [name for name in names if name.startswith(f"{parent}.")]


def choose_names(known_names: Collection[str], chosen_names: list[str] | None) -> list[str]:
    """Return the chosen names, with that of a dict replaced by the names within it. None chooses all."""
    if chosen_names is None:
        return list(known_names)
    names = []
    for name in chosen_names:
        nested = [] if name in known_names else nested_names(known_names, name)
        names += nested or [name]
    return names


def take_rows(columns: Columns, rows: Rows) -> Columns:
    """Return a copy of some rows of every column."""
    return {name: column.take(rows) for name, column in columns.items()}


def prepare_append(
    columns: Columns, is_present: Flags, capacity: int, new_columns: Columns, replaced_rows: Indices
) -> Columns:
    """Return the columns with new rows at their end, and with room for ``capacity`` rows.

    ``is_present`` has a flag for each existing row. Of the existing arrays, only spare capacity is written
    to. ``replaced_rows`` has, for each new row, the row that it replaces, or -1. A new row inherits that
    row's values of the attributes that it does not name.
    """
    new_columns = _delete_nested_values(columns, new_columns)
    new_rows = len(is_present) + np.arange(len(replaced_rows))
    is_replacement = replaced_rows >= 0
    extended = {}
    for name in check_attribute_count({**columns, **new_columns}):
        incoming = new_columns.get(name)
        column = _adapt_column(name, columns.get(name), incoming, is_present, capacity)
        if incoming is None or incoming.is_named is not None:
            column.write(new_rows, 0, 0)  # A failed change may have left values in the spare capacity.
            sources = replaced_rows[is_replacement]
            column.write(new_rows[is_replacement], column.values[sources], column.widths[sources])
        if incoming is not None:
            Column.write(*_prepare_write(column, new_rows, incoming))
        extended[name] = column
    return extended


def prepare_update(
    columns: Columns, is_present: Flags, capacity: int, new_columns: Columns, rows: Indices
) -> tuple[Columns, list[PendingWrite]]:
    """Work out how to give existing ``rows`` the values in ``new_columns``.

    Return the table's next columns, and the writes to them that complete the change. ``is_present`` and
    ``capacity`` are as for `prepare_append`.
    """
    new_columns = _delete_nested_values(columns, new_columns)
    check_attribute_count({**columns, **new_columns})
    adapted = {
        name: _adapt_column(name, columns.get(name), incoming, is_present, capacity)
        for name, incoming in new_columns.items()
    }
    writes = [_prepare_write(adapted[name], rows, incoming) for name, incoming in new_columns.items()]
    return {**columns, **adapted}, writes


def check_attribute_count(attribute_names: Iterable[Any]) -> list[Any]:
    """Return the names as a list, or raise if one index cannot have that many attributes."""
    names = list(attribute_names)
    if len(names) > MAX_ATTRIBUTES:
        count = sum(not str(name).startswith(RESERVED_PREFIX) for name in names)
        if count > MAX_ATTRIBUTES:
            raise InputError(f"An index has at most {MAX_ATTRIBUTES} attributes, not {count:,}.")
    return names


def _delete_nested_values(columns: Columns, new_columns: Columns) -> Columns:
    """Return a change's columns, with each None that stands for a whole dict applied to that dict's keys.

    So None for "meta" deletes "meta.page", unless "meta" has had values of its own.
    """
    changed = dict(new_columns)
    for parent, incoming in new_columns.items():
        has_own_values = parent in columns and columns[parent].kind != "undecided"
        if has_own_values or incoming.widths.all():
            continue
        is_none = incoming.widths == 0
        if incoming.is_named is not None:
            is_none &= incoming.is_named

        children = nested_names({**columns, **new_columns}, parent)
        for name in children:
            child = changed.get(name)
            if child is None:
                changed[name] = Column.empty("undecided", len(is_none))._replace(is_named=is_none)
            elif child.is_named is not None:
                changed[name] = child._replace(is_named=child.is_named | is_none)

        # The parent becomes no attribute, unless it has values or is a whole column beside its children's.
        is_whole_column = incoming.is_named is None and bool(nested_names(new_columns, parent))
        if children and incoming.kind == "undecided" and not is_whole_column:
            del changed[parent]
    return changed


def _adapt_column(
    name: str, column: Column | None, incoming: Column | None, is_present: Flags, capacity: int
) -> Column:
    """Return a column that has the existing rows of ``column``, and can take the ``incoming`` values.

    The result has room for ``capacity`` rows. It is ``column`` itself if that needs no change. ``column`` is
    None for a new attribute, and ``incoming`` is None if the change has no values for this attribute.
    """
    size = len(is_present)
    old_kind = "undecided" if column is None else column.kind
    kind = common_kind(name, old_kind, old_kind if incoming is None else incoming.kind)
    if kind == "float":
        if column is not None and column.kind == "integer":
            # Removed rows must not count. A replay of the same changes may drop them at other moments.
            require_exact_as_floats(name, column.values[:size][is_present])
        if incoming is not None and incoming.kind == "integer":
            require_exact_as_floats(name, incoming.values)

    if column is None:
        return Column.empty(kind, capacity)
    if len(column.dictionary.entries) > 2 * size + MAX_SPARE_ENTRIES:
        column = column.take(slice(size))  # The copy has no unused entries.
    if kind == old_kind and len(column.values) >= capacity:
        return column

    adapted = Column.empty(kind, capacity)
    if old_kind == "undecided":
        return adapted
    adapted.write(slice(size), column.values[:size], column.widths[:size])
    return adapted._replace(dictionary=column.dictionary)


def _prepare_write(column: Column, rows: Indices, incoming: Column) -> PendingWrite:
    """Return the write that gives ``rows`` the ``incoming`` values, and extend the column's dictionary."""
    values = incoming.values
    if incoming.dictionary.entries:
        new_codes = column.dictionary.encode(incoming.dictionary.entries)
        # An entry's width is 1 and a missing value's is 0, so the product stores missing values as 0.
        values = new_codes[values] * incoming.widths
    named = slice(None) if incoming.is_named is None else incoming.is_named
    return column, rows[named], values[named], incoming.widths[named]
