"""The *kinds* of attribute, which are the types of their values, and which kinds one attribute can mix.

An attribute is "undecided" until it gets its first value. An "integer" attribute becomes "float" when it is
given a float. A "strings" attribute has a list of strings in each row.

An attribute of datetimes holds either aware or naive ones. Users see both kinds as "datetime", which is also
the kind of an attribute that has been declared so and has had no value yet.
"""

from __future__ import annotations

import datetime as dt
from collections.abc import Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError

AWARE = "aware datetime"
NAIVE = "naive datetime"

# The dtype in which each kind is stored. A string or a list of them is stored as its code in the column's
# dictionary, and a datetime as microseconds since the start of 1970, which for an aware one is in UTC.
DTYPES = {
    "integer": np.int64,
    "float": np.float64,
    "boolean": np.bool_,
    "string": np.uint32,
    "strings": np.uint32,
    "datetime": np.int64,
    AWARE: np.int64,
    NAIVE: np.int64,
    "undecided": np.bool_,
}
CODED_KINDS = ("string", "strings")  # The kinds that have a dictionary
VALUELESS_KINDS = ("undecided", "datetime")  # No row has a value of these kinds.
PUBLIC_KINDS = tuple(kind for kind in DTYPES if kind not in (AWARE, NAIVE))
# The kind that holds the values of two different kinds, where there is one
_KIND_OF_MIX = {
    frozenset({"integer", "float"}): "float",
    frozenset({"datetime", AWARE}): AWARE,
    frozenset({"datetime", NAIVE}): NAIVE,
}

NARROW_FLOATS = {2: np.float16, 4: np.float32}  # The floats narrower than float64, by their size in bytes
MAX_EXACT_INTEGER = 2**53  # A float64 holds every integer up to this magnitude exactly.

_MICROSECOND = dt.timedelta(microseconds=1)
_EPOCHS = {NAIVE: dt.datetime(1970, 1, 1), AWARE: dt.datetime(1970, 1, 1, tzinfo=dt.UTC)}
# The stored values of the first and the last datetime that Python has
MIN_MICROSECONDS = (dt.datetime.min - _EPOCHS[NAIVE]) // _MICROSECOND
MAX_MICROSECONDS = (dt.datetime.max - _EPOCHS[NAIVE]) // _MICROSECOND


def public_kind(kind: str) -> str:
    """Return a kind as ``attribute_types`` shows it."""
    return "datetime" if kind in (AWARE, NAIVE) else kind


def plural(kind: str) -> str:
    """Return what a message calls the values of a kind."""
    return "lists of strings" if kind == "strings" else f"{kind}s"


def kind_of_type(value_type: type) -> str | None:
    """Return the public kind of attribute that holds values of this type, or None if no attribute can."""
    if issubclass(value_type, str):
        return "string"
    if issubclass(value_type, bool | np.bool_):
        return "boolean"
    if issubclass(value_type, int | np.integer) and not issubclass(value_type, np.timedelta64):
        return "integer"
    if issubclass(value_type, float | np.floating):
        return "float"
    if issubclass(value_type, dt.date | np.datetime64):
        return "datetime"
    if issubclass(value_type, list | tuple | Set) or value_type is np.ndarray:
        return "strings"
    return None


def is_value(item: Any) -> bool:
    """Return False for None, NaN, NaT, a masked value and pandas' NA, which mean that a row has no value."""
    if isinstance(item, float | np.floating | dt.date | np.datetime64):
        return bool(item == item)  # Only NaN and NaT differ from themselves.
    return item is not None and type(item).__name__ not in ("NAType", "MaskedConstant")


def kind_holding(kinds: set[str]) -> str | None:
    """Return the kind of column that holds values of all these kinds, or None if they cannot be mixed."""
    if not kinds:
        return "undecided"
    if len(kinds) == 1:
        return next(iter(kinds))
    return _KIND_OF_MIX.get(frozenset(kinds))


def common_kind(name: str, old: str, new: str) -> str:
    """Return the kind that the attribute ``name`` has after it takes ``new`` values, or raise if it can't."""
    kind = kind_holding({old, new} - {"undecided"})
    if kind is None:
        advice = f" {list_advice(name)}" if old == "strings" else ""
        raise InputError(
            f"The attribute {name!r} holds {plural(old)}, so it cannot take {plural(new)}.{advice}"
        )
    return kind


def list_advice(name: str) -> str:
    """Return the advice for a user who may have passed one row's list of strings in place of a column."""
    return f"To give a row a list of strings, pass one dict for each row, as in [{{{name!r}: ['x', 'y']}}]."


def require_exact_as_floats(name: str, integers: NDArray[Any]) -> None:
    """Raise if any of the attribute's integers is too large to be sure of surviving conversion to float64."""
    too_large = integers[(integers > MAX_EXACT_INTEGER) | (integers < -MAX_EXACT_INTEGER)]
    if len(too_large):
        raise InputError(
            f"The attribute {name!r} cannot hold both floats and {too_large[0]}, which they would round."
        )


def encode_datetime(name: str, value: Any) -> tuple[str, int]:
    """Return the kind and the stored form of a datetime, or of a date, which stands for its midnight."""
    if isinstance(value, np.datetime64):
        return NAIVE, int(encode_datetime_array(name, np.array([value]))[0])
    if not isinstance(value, dt.datetime):
        value = dt.datetime.combine(value, dt.time())
    if hasattr(value, "to_pydatetime"):  # It is from pandas, which has finer and later times than Python.
        encode_datetime_array(name, np.array([value.to_datetime64()]))  # This raises for those.
        value = value.to_pydatetime()

    kind = NAIVE if value.utcoffset() is None else AWARE
    microseconds = (value - _EPOCHS[kind]) // _MICROSECOND
    if not MIN_MICROSECONDS <= microseconds <= MAX_MICROSECONDS:
        raise _unstorable_time_error(name, value)
    return kind, microseconds


def encode_datetime_array(name: str, times: NDArray[np.datetime64]) -> NDArray[np.int64]:
    """Return the stored form of datetime64 values, none of which is NaT."""
    try:
        rounded = times.astype("datetime64[us]")
    except OverflowError:  # NumPy before 2.5 wraps around instead, which the comparison below finds.
        raise _unstorable_time_error(name, times[np.abs(times.astype(np.int64)).argmax()]) from None
    microseconds = rounded.astype(np.int64)
    is_in_range = (microseconds >= MIN_MICROSECONDS) & (microseconds <= MAX_MICROSECONDS)
    is_storable = is_in_range & (rounded.astype(times.dtype) == times)
    if not is_storable.all():
        raise _unstorable_time_error(name, times[is_storable.argmin()])
    return microseconds


def _unstorable_time_error(name: str, value: object) -> InputError:
    return InputError(
        f"The attribute {name!r} takes times in whole microseconds, in the years 1 to 9999, and not {value}. "
        "Round finer times first."
    )


def decode_datetimes(kind: str, microseconds: NDArray[np.int64]) -> list[dt.datetime]:
    """Return stored datetimes as Python's. Aware ones are in UTC."""
    epoch = _EPOCHS[kind]
    return [epoch + count * _MICROSECOND for count in microseconds.tolist()]
