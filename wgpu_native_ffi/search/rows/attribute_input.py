"""Reads the ``attributes`` argument, in any of its shapes, as the columns of attributes.py.

Users may pass a dict of columns, a data frame of pandas, Arrow or polars, or one dict for each row. None of
those libraries is imported here. A dict within any of these is flattened to dotted names, as "meta.page".
column_input.py converts the values.
"""

from __future__ import annotations

import reprlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np

from ..._util.arrays import detach_tensor
from ..._util.checks import checked_option
from ...errors import DimensionMismatchError, InputError
from .attributes import RESERVED_PREFIX, Column, check_attribute_count
from .column_input import column_from_array, column_from_objects
from .kinds import PUBLIC_KINDS, is_value, list_advice

MAX_NESTING = 16  # The most levels of dicts within an attribute


class CheckedColumns(dict[str, Column]):
    """Attributes that are converted already. The package's front ends may pass them to an index's calls."""


def as_attribute_columns(attributes: Any, count: int) -> CheckedColumns:
    """Convert a user's attributes to columns of ``count`` rows.

    In a dict of columns, an attribute may have a single value, which then stands for all the rows.
    """
    if attributes is None:
        return CheckedColumns()
    if isinstance(attributes, CheckedColumns):
        return attributes

    if _is_polars_struct(attributes):
        attributes = attributes.struct.unnest()
    rows = _as_rows(attributes)
    if rows is not None:
        if len(rows) != count:
            raise DimensionMismatchError(f"attributes needs {count:,} dicts, one a row, not {len(rows):,}.")
        return _columns_from_rows(rows)

    columns = CheckedColumns()
    for given_name, value in _flatten(_named_columns(attributes)):
        for name, column in _convert_column(given_name, value, count).items():
            if name in columns:
                raise _repeated_name_error(name)
            columns[name] = column
        check_attribute_count(columns)
    return columns


def has_value_for_each_row(attributes: Any) -> bool:
    """Tell whether valid attributes match any value with a row by position, and not all with every row."""
    if isinstance(attributes, CheckedColumns) or not isinstance(attributes, Mapping):
        return attributes is not None
    return any(_is_column(value) for _, value in _flatten(attributes.items()))


def parse_attribute_types(types: Any) -> dict[str, str]:
    """Check a user's ``attribute_types``, and return the kind of each attribute by its dotted name."""
    if types is None:
        return {}
    if not isinstance(types, Mapping):
        raise InputError(f'attribute_types is a dict, such as {{"year": "integer"}}, not {types!r:.80}.')
    kinds = {}
    for name, kind in _flatten(types.items()):
        if name in kinds:
            raise _repeated_name_error(name)
        kinds[name] = checked_option(f"The type of {name!r}", kind, PUBLIC_KINDS)
    check_attribute_count(kinds)
    return kinds


def parse_column_choice(columns: Any) -> list[str] | None:
    """Check a user's ``columns``, which is one attribute's name, several, or None for all."""
    if columns is None:
        return None
    is_collection = isinstance(columns, Collection) and not isinstance(columns, str | bytes)
    return [as_attribute_name(name) for name in (columns if is_collection else [columns])]


def as_attribute_name(name: Any) -> str:
    """Return an attribute's name as a plain ``str``, or raise if it is not a valid name."""
    if not isinstance(name, str) or name.startswith(RESERVED_PREFIX):
        raise InputError(
            f'An attribute\'s name is a string that does not start with "$", not {reprlib.repr(name)}.'
        )
    return str.__str__(name)  # Unlike str(name), this ignores a subclass's own __str__, such as an enum's.


def _as_rows(attributes: Any) -> list[Any] | None:
    """Return the items of attributes that are given as one dict for each row, or None for any other shape."""
    if isinstance(attributes, list | tuple):
        return list(attributes)
    if isinstance(attributes, Mapping) or hasattr(type(attributes), "columns") or not _is_column(attributes):
        return None
    items = _list_items(attributes)
    has_dicts = any(isinstance(item, Mapping) for item in items)
    # A pandas Series may also be one row of a data frame, with the attributes' names as its labels.
    has_others = any(is_value(item) and not isinstance(item, Mapping) for item in items)
    return items if has_dicts and not has_others else None


def _named_columns(attributes: Any) -> list[tuple[Any, Any]]:
    """Return each name of a dict or a data frame, with what it holds."""
    if hasattr(attributes, "keys"):  # A dict, or a pandas data frame
        names = attributes.keys()
    else:  # The schema's names are a list in Arrow, and a method in polars.
        schema = getattr(attributes, "schema", None)
        names = getattr(schema, "names", None)
    if names is None:
        raise _wrong_shape_error(attributes)
    names = check_attribute_count(names() if callable(names) else names)
    return [(name, attributes[name]) for name in names]


def _flatten(
    entries: Iterable[tuple[Any, Any]], parent: str | None = None, depth: int = 0
) -> Iterator[tuple[str, Any]]:
    """Yield the dotted name and the value of each entry. An entry that is a dict gives its own entries."""
    if depth > MAX_NESTING:
        raise InputError(f"The attribute {parent!r:.80} lies in more than {MAX_NESTING} levels of dicts.")
    for key, value in entries:
        if parent is None:
            name = as_attribute_name(key)
        elif isinstance(key, str):
            name = f"{parent}.{str.__str__(key)}"
        else:
            raise InputError(f"The attribute {parent!r} has a dict whose key {key!r:.80} is not a string.")

        if isinstance(value, Mapping):
            yield from _flatten(value.items(), name, depth + 1)
        else:
            yield name, value


def _columns_from_rows(rows: list[Any]) -> CheckedColumns:
    """Convert one dict for each row. A row may also be None, which names no attribute."""
    items_by_name: dict[str, dict[int, Any]] = {}  # Each attribute's values, by the rows that name it
    for row, entries in enumerate(rows):
        if not isinstance(entries, Mapping):
            if is_value(entries):
                raise _wrong_shape_error(entries)
            continue
        for name, value in _flatten(entries.items()):
            if name not in items_by_name:
                items_by_name[name] = {}
                check_attribute_count(items_by_name)
            if row in items_by_name[name]:
                raise _repeated_name_error(name)
            items_by_name[name][row] = value

    columns = CheckedColumns()
    for name, items in items_by_name.items():
        column = column_from_objects(name, list(map(items.get, range(len(rows)))))
        if len(items) < len(rows):
            is_named = np.zeros(len(rows), np.bool_)
            is_named[list(items)] = True
            column = column._replace(is_named=is_named)
        columns[name] = column
    return columns


def _convert_column(name: str, value: Any, count: int) -> dict[str, Column]:
    """Convert what a dict or a data frame has under one name. A column of dicts gives several attributes."""
    value = detach_tensor(value)
    if isinstance(value, Set):
        raise InputError(f"The attribute {name!r} is a set, which cannot be a column. {list_advice(name)}")
    if _is_polars_struct(value):  # As dicts, its times would lose their nanoseconds without an error.
        return as_attribute_columns({name: value.struct.unnest().to_dict()}, count)
    if not _is_column(value):
        one_row = column_from_objects(name, [value])
        values = one_row.values.repeat(count)
        return {name: one_row._replace(values=values, widths=one_row.widths.repeat(count))}

    holds_objects = isinstance(value, Sequence) or _may_be_nested(value)
    shape = (len(value),) if isinstance(value, Sequence) or _is_arrow(value) else np.shape(value)
    if shape != (count,):
        is_list_of_strings = isinstance(value, Sequence) and all(isinstance(item, str) for item in value)
        advice = f" {list_advice(name)}" if is_list_of_strings else ""
        raise DimensionMismatchError(
            f"The attribute {name!r} needs {count:,} values, not the shape {shape}.{advice}"
        )
    if not holds_objects:
        return {name: column_from_array(name, value)}

    items = _list_items(value)
    if any(issubclass(item_type, Mapping) for item_type in set(map(type, items))):
        return _columns_from_rows([{name: item} for item in items])
    return {name: column_from_objects(name, items)}


def _is_column(value: Any) -> bool:
    """Return True if ``value`` is a column of values, and False if it is one value for all the rows."""
    if isinstance(value, Sequence):
        return not isinstance(value, str | bytes)
    return _is_arrow(value) or (hasattr(value, "__array__") and np.ndim(value) > 0)


def _is_arrow(value: Any) -> bool:
    return hasattr(type(value), "to_pylist")


def _is_polars_struct(value: Any) -> bool:
    return hasattr(type(value), "struct") and type(value.dtype).__name__ == "Struct"


def _may_be_nested(column: Any) -> bool:
    """Tell whether the type of an array or of a data frame's column lets it hold lists or dicts."""
    dtype = getattr(column, "dtype", None)
    if hasattr(dtype, "is_nested"):  # It is from polars.
        return bool(column.dtype.is_nested())
    arrow_type = column.type if _is_arrow(column) else getattr(dtype, "pyarrow_dtype", None)
    if arrow_type is not None:
        return bool(getattr(arrow_type, "storage_type", arrow_type).num_fields)
    return isinstance(dtype, np.dtype) and dtype.hasobject


def _list_items(column: Any) -> list[Any]:
    """Return a column's items, with the lists and structs of Arrow and polars as Python's lists and dicts."""
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(type(column), method):
            return list(getattr(column, method)())
    return list(column)


def _wrong_shape_error(value: Any) -> InputError:
    return InputError(
        'attributes must be a dict of columns, such as {"year": [2020, 2021]}, or a list with one dict for '
        f"each row, not {reprlib.repr(value)}."
    )


def _repeated_name_error(name: str) -> InputError:
    return InputError(f"The attribute {name!r} is given twice. Nested dicts get dotted names.")
