"""Checks the attributes that users pass, and converts them to the columns of attributes.py.

Users may pass a dict, or a data frame of pandas, Arrow or polars. None of those libraries is imported here.
"""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.arrays import detach_tensor
from ..._util.columns import has_nulls
from ...errors import DimensionMismatchError, InputError
from .attributes import (
    DTYPES,
    NARROW_FLOATS,
    Column,
    Columns,
    Dictionary,
    check_attribute_count,
    kind_holding,
    require_exact_as_floats,
)

# The kind of column that an array becomes, by its NumPy `dtype.kind`
_KIND_BY_DTYPE = {"i": "integer", "u": "integer", "f": "float", "b": "boolean"}
# A row's *width*, in `Column.widths`, is 0 if it has no value. A float16 or float32 value has its size in
# bytes as its width, so that filters know its precision. Any other value has the width 1.
_WIDTH_BY_TYPE = {float_type: width for width, float_type in NARROW_FLOATS.items()}


def as_attribute_columns(attributes: Any, count: int) -> Columns:
    """Convert a dict or a data frame of attributes to columns of ``count`` rows.

    An attribute may have a single value in place of a column. That value then stands for all the rows.
    """
    if attributes is None:
        return {}

    if hasattr(attributes, "keys"):  # A dict, or a pandas data frame
        names = attributes.keys()
    else:  # The schema's names are a list in Arrow, and a method in polars.
        schema = getattr(attributes, "schema", None)
        names = getattr(schema, "names", None)
    if names is None:
        raise InputError(
            f'attributes must be a dict of columns, such as {{"year": [2020, 2021]}}, not '
            f"{reprlib.repr(attributes)}."
        )

    names = list(names() if callable(names) else names)
    check_attribute_count(names)
    return {as_attribute_name(name): _as_column(name, attributes[name], count) for name in names}


def as_attribute_name(name: Any) -> str:
    """Return an attribute's name as a plain ``str``, or raise if it is not a valid name."""
    if not isinstance(name, str) or name.startswith("$"):
        raise InputError(
            f'An attribute\'s name is a string that does not start with "$", not {reprlib.repr(name)}.'
        )
    return str.__str__(name)  # Unlike str(name), this ignores a subclass's own __str__, such as an enum's.


def attribute_kind_of(value_type: type) -> str | None:
    """Return the kind of attribute that holds values of this type, or None if no attribute can."""
    if issubclass(value_type, str):
        return "string"
    if issubclass(value_type, bool | np.bool_):
        return "boolean"
    if issubclass(value_type, int | np.integer) and not issubclass(value_type, np.timedelta64):
        return "integer"
    if issubclass(value_type, float | np.floating):
        return "float"
    return None


def has_value_for_each_row(value: Any) -> bool:
    """Return True if ``value`` is a column of values, and False if it is one value for all the rows."""
    if isinstance(value, Sequence):
        return not isinstance(value, str | bytes)
    return hasattr(value, "__array__") and np.ndim(value) > 0


def _as_column(name: str, value: Any, count: int) -> Column:
    """Convert what a user has passed for one attribute to a column of ``count`` rows."""
    if isinstance(value, Column):  # A shard of a Dask index gets columns that are checked already.
        return value

    value = detach_tensor(value)
    if not has_value_for_each_row(value):
        scalar = value[()] if isinstance(value, np.ndarray) else value
        one_row = _column_from_objects(name, [scalar])
        return one_row._replace(values=one_row.values.repeat(count), widths=one_row.widths.repeat(count))

    is_sequence = isinstance(value, Sequence)
    shape = (len(value),) if is_sequence else np.shape(value)
    if shape != (count,):
        raise DimensionMismatchError(f"The attribute {name!r} needs {count:,} values, not the shape {shape}.")
    if is_sequence:
        return _column_from_objects(name, list(value))

    if has_nulls(value):
        # Nulls spoil the conversion to an array: integers would become floats, and Arrow's null categories
        # would become other categories. So the values are read one by one.
        column = _column_from_objects(name, value.to_pylist() if hasattr(value, "to_pylist") else list(value))
        # Narrow floats are the exception, because only the array still shows their width.
        is_narrow_float = column.kind == "float" and np.asarray(value).dtype.type in _WIDTH_BY_TYPE
        if not is_narrow_float:
            return column
    return _column_from_array(name, value, count)


def _column_from_array(name: str, array_like: Any, count: int) -> Column:
    """Convert a 1-D array of ``count`` values, in which NaN or a masked entry means that a row has none."""
    array = np.asarray(array_like)
    is_masked_array = isinstance(array_like, np.ma.MaskedArray)
    has_value = ~np.ma.getmaskarray(array_like) if is_masked_array else np.ones(count, np.bool_)
    if array.dtype.kind in "mM":  # timedelta64 or datetime64
        raise _wrong_type_error(name, row=0, value=array.dtype)
    if array.dtype.kind == "f":
        has_value &= ~np.isnan(array)

    kind = _KIND_BY_DTYPE.get(array.dtype.kind)
    overflows_int64 = array.dtype.kind == "u" and array.max(initial=0) >= 2**63
    is_all_missing = count > 0 and not has_value.any()
    if kind is None or overflows_int64 or is_all_missing:
        # The slower route takes strings and objects, reports an overflow, and can leave the kind undecided.
        return _column_from_objects(name, (array_like if is_masked_array else array).tolist())

    values: NDArray[Any] = array.astype(DTYPES[kind])
    values[~has_value] = 0
    width = _WIDTH_BY_TYPE.get(array.dtype.type, 1)
    widths = np.where(has_value, np.uint8(width), np.uint8(0))
    return Column(kind, values, widths, Dictionary([]))


def _column_from_objects(name: str, items: list[Any]) -> Column:
    """Convert a list with one Python or NumPy scalar for each row."""
    # Drop the missing values. Only floats and unsupported types, such as None's, can stand for one.
    has_value = np.ones(len(items), np.bool_)
    item_types = set(map(type, items))
    if any(attribute_kind_of(item_type) in (None, "float") for item_type in item_types):
        has_value = np.fromiter(map(_is_value, items), np.bool_, len(items))
        items = list(compress(items, has_value.tolist()))
        item_types = set(map(type, items))

    item_kinds = {attribute_kind_of(item_type) for item_type in item_types}
    kind = kind_holding({item_kind for item_kind in item_kinds if item_kind is not None})
    if kind is None or None in item_kinds:
        raise _bad_items_error(name, items, has_value)

    column = Column.empty(kind, len(has_value))
    if item_types & _WIDTH_BY_TYPE.keys():
        column.widths[has_value] = [_WIDTH_BY_TYPE.get(type(item), 1) for item in items]
    else:
        column.widths[has_value] = 1

    if kind == "string":
        if item_types != {str}:
            items = list(map(str.__str__, items))
        dictionary = Dictionary(list(dict.fromkeys(items)))
        column = column._replace(dictionary=dictionary)
        items = list(map(dictionary.codes.__getitem__, items))
    elif item_kinds == {"integer", "float"}:
        integers = [int(item) for item in items if attribute_kind_of(type(item)) == "integer"]
        require_exact_as_floats(name, np.array(integers, object))

    numbers = map(int, items) if kind == "integer" else items
    try:
        column.values[has_value] = np.fromiter(numbers, DTYPES[kind], len(items))
    except OverflowError:
        raise InputError(
            f"The attribute {name!r}: an integer must fit int64. Pass larger ones as strings."
        ) from None
    return column


def _is_value(item: Any) -> bool:
    """Return False for None, NaN, a masked value and pandas' NA, which all mean that a row has no value."""
    if isinstance(item, float | np.floating):
        return bool(item == item)  # Only NaN differs from itself.
    return item is not None and type(item).__name__ not in ("NAType", "MaskedConstant")


def _bad_items_error(name: str, items: list[Any], has_value: NDArray[np.bool_]) -> InputError:
    """Return the error for the first item of an unsupported type, or else for the first of a clashing kind.

    ``items`` has the values of the rows that ``has_value`` flags.
    """
    kinds = [attribute_kind_of(type(item)) for item in items]
    rows = has_value.nonzero()[0]
    if None in kinds:
        bad = kinds.index(None)
        return _wrong_type_error(name, rows[bad], items[bad])

    compatible_kinds = ("integer", "float") if kinds[0] in ("integer", "float") else (kinds[0],)
    bad = next(i for i, kind in enumerate(kinds) if kind not in compatible_kinds)
    return InputError(
        f"The attribute {name!r} mixes {kinds[0]}s and {kinds[bad]}s: row {rows[0]} has "
        f"{reprlib.repr(items[0])}, and row {rows[bad]} has {reprlib.repr(items[bad])}."
    )


def _wrong_type_error(name: str, row: int, value: object) -> InputError:
    return InputError(
        f"The attribute {name!r}: row {row} has {reprlib.repr(value)}, but a value is an integer, a float, a "
        "boolean, a string or None. Pass a time as a number or as ISO text."
    )
