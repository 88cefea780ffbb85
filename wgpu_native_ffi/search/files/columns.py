"""Stores columns of attributes in an index file, and checks those it reads. docs/files.md has the format.

The format calls a column's ``widths`` "known", as they are nonzero for the rows that have a value.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain, pairwise
from typing import Any

import numpy as np

from ..rows.attributes import Column, Columns, Dictionary, check_attribute_count
from ..rows.kinds import (
    AWARE,
    CODED_KINDS,
    DTYPES,
    MAX_MICROSECONDS,
    MIN_MICROSECONDS,
    NAIVE,
    NARROW_FLOATS,
    VALUELESS_KINDS,
)
from .container import Reader, Writer
from .strings import read_offsets, read_strings, write_ends, write_strings


def write_columns(writer: Writer, names: Iterable[str], columns: Iterable[Column]) -> None:
    """Write attributes' names and their columns, which must have no spare capacity."""
    write_strings(writer, "attribute_name", names)
    for position, column in enumerate(columns):
        array_name = f"attribute_{position}"
        writer.write_array(array_name, column.values)
        writer.write_array(f"{array_name}_known", column.widths)
        if column.is_named is not None:
            writer.write_array(f"{array_name}_named", column.is_named)
        if column.kind == "string":
            write_strings(writer, f"{array_name}_string", column.dictionary.entries)
        elif column.kind == "strings":
            _write_lists(writer, array_name, column.dictionary.entries)


def _write_lists(writer: Writer, array_name: str, lists: list[tuple[str, ...]]) -> None:
    """Write lists of strings: each distinct string once, and the lists' members as positions among those."""
    strings = Dictionary(list(dict.fromkeys(chain.from_iterable(lists))))
    members = map(strings.codes.__getitem__, chain.from_iterable(lists))
    write_strings(writer, f"{array_name}_string", strings.entries)
    write_ends(writer, f"{array_name}_list", lists)
    writer.write_array(f"{array_name}_list_members", np.fromiter(members, np.uint32))


def read_columns(reader: Reader, kinds: Any, count: int) -> Columns:
    """Read the attributes of ``count`` rows. ``kinds`` is the header's "attribute_types", still unchecked."""
    known_kinds = list(DTYPES)  # Looking up a damaged, unhashable entry in the dict would raise TypeError.
    if not isinstance(kinds, list) or not all(kind in known_kinds for kind in kinds):
        raise reader.make_error(f"is damaged, or from a newer release: its attribute_types are {kinds!r:.80}")

    names = check_attribute_count(read_strings(reader, "attribute_name", len(kinds)))
    if len(set(names)) < len(names):
        raise reader.make_damage_error("two attributes have one name")
    return {
        name: _read_column(reader, f"attribute_{position}", kinds[position], count)
        for position, name in enumerate(names)
    }


def _read_column(reader: Reader, array_name: str, kind: str, count: int) -> Column:
    values = reader.read_array(array_name, DTYPES[kind], (count,))
    widths = reader.read_array(f"{array_name}_known", np.uint8, (count,))
    is_named = None
    if f"{array_name}_named" in reader:
        is_named = reader.read_array(f"{array_name}_named", np.bool_, (count,))

    entries: list[Any] = []
    if kind == "string":
        entries = read_strings(reader, f"{array_name}_string")
    elif kind == "strings":
        entries = _read_lists(reader, array_name)

    column = Column(kind, values, widths, Dictionary(entries), is_named)
    if not _is_valid_column(column):
        raise reader.make_damage_error(f"{array_name!r} has values that no {kind} attribute has")
    return column


def _read_lists(reader: Reader, array_name: str) -> list[tuple[str, ...]]:
    strings = read_strings(reader, f"{array_name}_string")
    offsets = read_offsets(reader, f"{array_name}_list")
    positions = reader.read_array(f"{array_name}_list_members", np.uint32, (offsets[-1],))
    if (positions >= len(strings)).any():
        raise reader.make_damage_error(f"a list in {array_name!r} names a string that it does not have")
    members = tuple(map(strings.__getitem__, positions.tolist()))
    return [members[start:end] for start, end in pairwise(offsets)]


def _is_valid_column(column: Column) -> bool:
    """Tell whether a column from a file has only such contents as an index could have written."""
    # A row's width is 0 if it has no value, the size in bytes of a narrow float, and 1 for any other value.
    if column.kind in VALUELESS_KINDS:
        allowed_widths = [0]
    elif column.kind == "float":
        allowed_widths = [0, 1, *NARROW_FLOATS]
    else:
        allowed_widths = [0, 1]
    values = column.values
    is_missing = column.widths == 0
    if not np.isin(column.widths, allowed_widths).all() or values[is_missing].any():
        return False

    if column.kind == "float":
        return not np.isnan(values).any()
    if column.kind in CODED_KINDS:
        entry_count = len(column.dictionary.entries)
        are_entries_distinct = len(column.dictionary.codes) == entry_count
        return are_entries_distinct and bool((values[~is_missing] < entry_count).all())
    if column.kind in (AWARE, NAIVE):
        return bool(((values >= MIN_MICROSECONDS) & (values <= MAX_MICROSECONDS)).all())
    if column.kind == "boolean":
        return bool(values.view(np.uint8).max(initial=0) <= 1)
    return True
