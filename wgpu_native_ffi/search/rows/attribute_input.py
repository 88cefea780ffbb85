"""Checking the attributes that users pass."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.arrays import detached
from ..._util.columns import has_nulls
from ...errors import DimensionMismatchError, InputError
from .attributes import DTYPES, NARROW_FLOATS, Column, Columns, Dictionary, require_exact, within_limit

_BY_DTYPE = {"i": "integer", "u": "integer", "f": "float", "b": "boolean"}
_WIDTHS = {kind: width for width, kind in NARROW_FLOATS.items()}


def checked_columns(attributes: Any, count: int) -> Columns:
    """From a dict or a data frame of columns for ``count`` rows. A single value stands for all the rows."""
    if attributes is None:
        return {}
    # A dict or pandas, Arrow, and polars
    names = (
        attributes.keys()
        if hasattr(attributes, "keys")
        else getattr(getattr(attributes, "schema", None), "names", None)
    )
    if names is None:
        raise InputError(
            f'attributes must be a dict of columns, such as {{"year": [2020, 2021]}}, not '
            f"{reprlib.repr(attributes)}."
        )
    names = within_limit(names() if callable(names) else names)
    return {checked_name(name): _column(name, attributes[name], count) for name in names}


def checked_name(name: Any) -> str:
    if not isinstance(name, str) or name.startswith("$"):
        raise InputError(
            f'An attribute\'s name is a string that does not start with "$", not {reprlib.repr(name)}.'
        )
    return str.__str__(name)


def kind_of(kind: type) -> str | None:
    """That of the values of a type. None if it is not one that attributes have."""
    if issubclass(kind, str):
        return "string"
    if issubclass(kind, bool | np.bool_):
        return "boolean"
    if issubclass(kind, int | np.integer) and not issubclass(kind, np.timedelta64):
        return "integer"
    return "float" if issubclass(kind, float | np.floating) else None


def has_value_for_each_row(value: Any) -> bool:
    """Tell a column from a single value for all the rows."""
    if isinstance(value, Sequence):
        return not isinstance(value, str | bytes)
    return hasattr(value, "__array__") and np.ndim(value) > 0


def _column(name: str, value: Any, count: int) -> Column:
    if isinstance(value, Column):  # A shard gets columns that are checked already.
        return value
    value = detached(value)
    if not has_value_for_each_row(value):
        one = _from_objects(name, [value[()] if isinstance(value, np.ndarray) else value])
        return one._replace(values=one.values.repeat(count), widths=one.widths.repeat(count))
    is_sequence = isinstance(value, Sequence)
    if (shape := (len(value),) if is_sequence else np.shape(value)) != (count,):
        raise DimensionMismatchError(f"The attribute {name!r} needs {count:,} values, not the shape {shape}.")
    if is_sequence:
        return _from_objects(name, list(value))
    # As an array, integers would become floats, and Arrow's categories other categories.
    if has_nulls(value):
        column = _from_objects(name, value.to_pylist() if hasattr(value, "to_pylist") else list(value))
        if column.kind != "float" or np.asarray(value).dtype.type not in _WIDTHS:
            return column
    array = np.asarray(value)
    known = ~np.ma.getmaskarray(value) if isinstance(value, np.ma.MaskedArray) else np.ones(count, np.bool_)
    if array.dtype.kind in "mM":
        raise _wrong_type(name, 0, array.dtype)
    if array.dtype.kind == "f":
        known &= ~np.isnan(array)
    is_too_large = array.dtype.kind == "u" and array.max(initial=0) >= 2**63
    if (kind := _BY_DTYPE.get(array.dtype.kind)) and (known.any() or not count) and not is_too_large:
        values: NDArray[Any] = array.astype(DTYPES[kind])
        values[~known] = 0
        return Column(kind, values, known * np.uint8(_WIDTHS.get(array.dtype.type, 1)), Dictionary([]))
    return _from_objects(name, (value if isinstance(value, np.ma.MaskedArray) else array).tolist())


def _from_objects(name: str, items: list[Any]) -> Column:
    known, types = np.ones(len(items), np.bool_), set(map(type, items))
    if any(kind_of(each) in (None, "float") for each in types):
        known = np.fromiter(map(_is_known, items), np.bool_, len(items))
        types = set(map(type, items := list(compress(items, known.tolist()))))
    kinds = {kind_of(each) for each in types}
    if None in kinds or (len(kinds) > 1 and kinds != {"integer", "float"}):
        raise _mixture(name, items, known)
    kind = min(filter(None, kinds), default="undecided")
    column = Column.empty(kind, len(known))
    column.widths[known] = [_WIDTHS.get(type(item), 1) for item in items] if types & _WIDTHS.keys() else 1
    if kind == "string":
        items = items if types == {str} else [*map(str.__str__, items)]
        column = column._replace(dictionary=Dictionary([*dict.fromkeys(items)]))
        items = [*map(column.dictionary.codes.__getitem__, items)]
    elif len(kinds) > 1:
        require_exact(
            name, np.array([int(each) for each in items if kind_of(type(each)) == "integer"], object)
        )
    try:
        column.values[known] = np.fromiter(
            map(int, items) if kind == "integer" else items, DTYPES[kind], len(items)
        )
    except OverflowError:
        raise InputError(
            f"The attribute {name!r}: an integer must fit int64. Pass larger ones as strings."
        ) from None
    return column


def _is_known(item: Any) -> bool:
    """None, NaN, a masked value and pandas' NA all mean that the row has no value."""
    if isinstance(item, float | np.floating):
        return bool(item == item)
    return item is not None and type(item).__name__ not in ("NAType", "MaskedConstant")


def _mixture(name: str, items: list[Any], known: NDArray[np.bool_]) -> InputError:
    kinds, rows = [kind_of(type(each)) for each in items], known.nonzero()[0]
    if None in kinds:
        return _wrong_type(name, rows[bad := kinds.index(None)], items[bad])
    alike = ("integer", "float") if kinds[0] in ("integer", "float") else (kinds[0],)
    bad = next(i for i, kind in enumerate(kinds) if kind not in alike)
    return InputError(
        f"The attribute {name!r} mixes {kinds[0]}s and {kinds[bad]}s: row {rows[0]} has "
        f"{reprlib.repr(items[0])}, and row {rows[bad]} has {reprlib.repr(items[bad])}."
    )


def _wrong_type(name: str, row: int, value: object) -> InputError:
    return InputError(
        f"The attribute {name!r}: row {row} has {reprlib.repr(value)}, but a value is an integer, a float, a "
        "boolean, a string or None. Pass a time as a number or as ISO text."
    )
