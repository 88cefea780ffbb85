"""Checks the values that a user has passed for one attribute, and converts them to a `Column`."""

from __future__ import annotations

import reprlib
from collections.abc import Set
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.columns import has_nulls
from ...errors import InputError
from .attributes import Column, Dictionary
from .kinds import (
    AWARE,
    CODED_KINDS,
    DTYPES,
    NAIVE,
    NARROW_FLOATS,
    encode_datetime,
    encode_datetime_array,
    is_value,
    kind_holding,
    kind_of_type,
    plural,
    require_exact_as_floats,
)

# The kind of column that an array becomes, by its NumPy `dtype.kind`
_KIND_BY_DTYPE = {"i": "integer", "u": "integer", "f": "float", "b": "boolean", "M": NAIVE}
# A row's *width*, in `Column.widths`, is 0 if it has no value. A float16 or float32 value has its size in
# bytes as its width, so that filters know its precision. Any other value has the width 1.
_WIDTH_BY_TYPE = {float_type: width for width, float_type in NARROW_FLOATS.items()}


def column_from_array(name: str, array_like: Any) -> Column:
    """Convert a 1-D array, or a column of pandas, Arrow or polars that holds neither lists nor dicts."""
    dtype = getattr(array_like, "dtype", None)
    if getattr(dtype, "tz", None):  # pandas would give each aware time as an object.
        return _convert_array(name, array_like.to_numpy(f"datetime64[{array_like.dtype.unit}]"), AWARE)
    # Arrow and polars give aware times in UTC, without saying so.
    arrow_type = getattr(array_like, "type", None)
    arrow_type = getattr(arrow_type, "value_type", arrow_type)  # That of a categorical column's categories
    has_zone = getattr(arrow_type, "tz", None) or getattr(dtype, "time_zone", None)
    time_kind = AWARE if has_zone else NAIVE

    if has_nulls(array_like) and not hasattr(dtype, "time_zone"):
        # Nulls spoil the conversion to an array: integers would become floats, and Arrow's null categories
        # would become other categories. So the values are read one by one.
        items = array_like.to_pylist() if hasattr(array_like, "to_pylist") else list(array_like)
        column = column_from_objects(name, items)
        # Narrow floats are the exception, because only the array still shows their width.
        is_narrow_float = column.kind == "float" and np.asarray(array_like).dtype.type in _WIDTH_BY_TYPE
        if not is_narrow_float:
            return column
    return _convert_array(name, array_like, time_kind)


def _convert_array(name: str, array_like: Any, time_kind: str) -> Column:
    """Convert a 1-D array, in which NaN, NaT or a masked entry means that a row has no value."""
    array = np.asarray(array_like)
    is_masked_array = isinstance(array_like, np.ma.MaskedArray)
    has_value = ~np.ma.getmaskarray(array_like) if is_masked_array else np.ones(len(array), np.bool_)
    if array.dtype.kind == "m":  # It holds timedelta64.
        raise _wrong_type_error(name, row=0, value=array.dtype)
    if array.dtype.kind in "fM":
        has_value &= ~np.isnan(array)
    if len(array) and not has_value.any():
        return Column.empty("undecided", len(array))

    kind = _KIND_BY_DTYPE.get(array.dtype.kind)
    overflows_int64 = array.dtype.kind == "u" and array.max(initial=0) >= 2**63
    if kind is None or overflows_int64:
        # The slower route takes strings and objects, and reports an overflow.
        return column_from_objects(name, (array_like if is_masked_array else array).tolist())

    if kind == NAIVE:
        column = Column.empty(time_kind, len(array))
        column.write(has_value.nonzero()[0], encode_datetime_array(name, array[has_value]), 1)
        return column

    if kind == "boolean":
        array = array.view(np.uint8)  # A view of bytes may have other values than 0 and 1 for its booleans.
    values: NDArray[Any] = array.astype(DTYPES[kind])
    values[~has_value] = 0
    width = _WIDTH_BY_TYPE.get(array.dtype.type, 1)
    widths = np.where(has_value, np.uint8(width), np.uint8(0))
    return Column(kind, values, widths, Dictionary([]))


def column_from_objects(name: str, items: list[Any]) -> Column:
    """Convert a list with one Python or NumPy value for each row."""
    item_types = set(map(type, items))
    if np.ndarray in item_types:  # An array without axes stands for its one value.
        items = [item[()] if type(item) is np.ndarray else item for item in items]
        item_types = set(map(type, items))

    # Drop the missing values. Only floats, times and unsupported types, such as None's, can stand for one.
    has_value = np.ones(len(items), np.bool_)
    if any(kind_of_type(item_type) in (None, "float", "datetime") for item_type in item_types):
        has_value = np.fromiter(map(is_value, items), np.bool_, len(items))
        items = list(compress(items, has_value.tolist()))
        item_types = set(map(type, items))
    rows = has_value.nonzero()[0]

    item_kinds = {kind_of_type(item_type) for item_type in item_types}
    kind = kind_holding({item_kind for item_kind in item_kinds if item_kind is not None})
    if kind is None or None in item_kinds:
        raise _bad_items_error(name, items, [kind_of_type(type(item)) for item in items], rows)

    widths: Any = 1
    if item_types & _WIDTH_BY_TYPE.keys():
        widths = [_WIDTH_BY_TYPE.get(type(item), 1) for item in items]

    if kind == "datetime":
        kind, items = _encode_datetimes(name, items, rows)
    elif kind == "strings":
        items = _as_tuples(name, items, rows)
    elif kind == "string" and item_types != {str}:
        items = list(map(str.__str__, items))
    elif item_kinds == {"integer", "float"}:
        integers = [int(item) for item in items if kind_of_type(type(item)) == "integer"]
        require_exact_as_floats(name, np.array(integers, object))

    column = Column.empty(kind, len(has_value))
    if kind in CODED_KINDS:
        column = column._replace(dictionary=Dictionary(list(dict.fromkeys(items))))
        items = list(map(column.dictionary.codes.__getitem__, items))
    numbers = map(int, items) if kind == "integer" else items
    try:
        column.write(rows, np.fromiter(numbers, DTYPES[kind], len(items)), widths)
    except OverflowError:
        raise InputError(
            f"The attribute {name!r}: an integer must fit int64. Pass larger ones as strings."
        ) from None
    return column


def _encode_datetimes(name: str, items: list[Any], rows: NDArray[np.intp]) -> tuple[str, list[int]]:
    """Return the kind that some datetimes share, and their stored forms."""
    kinds, microseconds = zip(*(encode_datetime(name, item) for item in items), strict=True)
    if len(set(kinds)) > 1:
        raise _bad_items_error(name, items, list(kinds), rows)
    return kinds[0], list(microseconds)


def _as_tuples(name: str, items: list[Any], rows: NDArray[np.intp]) -> list[tuple[str, ...]]:
    """Convert collections of strings to tuples, which share their equal strings. A set is sorted."""
    shared: dict[str, str] = {}
    tuples = []
    for row, item in zip(rows.tolist(), items, strict=True):
        try:
            members = list(map(str.__str__, item))
        except TypeError:
            raise _wrong_type_error(name, row, item) from None
        if isinstance(item, Set):
            members.sort()
        tuples.append(tuple(map(shared.setdefault, members, members)))
    return tuples


def _bad_items_error(name: str, items: list[Any], kinds: list[Any], rows: NDArray[np.intp]) -> InputError:
    """Return the error for the first item of an unsupported type, or else for the first of a clashing kind.

    ``kinds`` and ``rows`` have each item's kind, which is None if it is unsupported, and its row.
    """
    if None in kinds:
        bad = kinds.index(None)
        return _wrong_type_error(name, rows[bad], items[bad])

    bad = next(i for i, kind in enumerate(kinds) if kind_holding({kinds[0], kind}) is None)
    return InputError(
        f"The attribute {name!r} mixes {plural(kinds[0])} and {plural(kinds[bad])}: row {rows[0]} has "
        f"{reprlib.repr(items[0])}, and row {rows[bad]} has {reprlib.repr(items[bad])}."
    )


def _wrong_type_error(name: str, row: int, value: object) -> InputError:
    return InputError(
        f"The attribute {name!r}: row {row} has {reprlib.repr(value)}, but a value is an integer, a float, a "
        "boolean, a string, a list of strings, a datetime or None."
    )
