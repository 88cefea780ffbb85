"""Checking the ids that users pass."""

from __future__ import annotations

from collections.abc import Iterable, KeysView, Set
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..arrays import as_array
from ..errors import DimensionMismatchError, InputError

# int64, or str objects: NumPy's own strings drop trailing NULs, and are all as long as the longest.
Ids: TypeAlias = NDArray[Any]

LARGEST_ID = 2**63 - 1


def id_array(name: str, value: Any, ordered: bool = False) -> tuple[Ids, bool]:
    """A new 1-D array of ids, and whether the value was a single id."""
    if ordered and isinstance(value, Set) and not isinstance(value, KeysView):
        raise InputError(f"{name} must be in a definite order, which a set is not. Pass a list.")
    items, single = _items(name, value)
    return _as_ids(name, items), single


def flags_or_ids(name: str, value: Any) -> NDArray[Any]:
    """An array of booleans if that is what ``value`` holds, and otherwise of ids."""
    items, single = _items(name, value)
    if isinstance(items, np.ndarray):
        is_flags = items.dtype == np.bool_
    else:
        is_flags = bool(items) and all(isinstance(each, bool | np.bool_) for each in items)
    return np.asarray(items) if is_flags and not single else _as_ids(name, items)


def _items(name: str, value: Any) -> tuple[NDArray[Any] | list[Any], bool]:
    if isinstance(value, str | bytes | bytearray | np.generic):
        return [value], True
    if isinstance(value, range) and max(abs(value.start), abs(value.stop), abs(value.step)) < 2**53:
        return np.arange(value.start, value.stop, value.step), False
    if not (hasattr(value, "__array__") or hasattr(value, "__dlpack__")):
        return (list(value), False) if isinstance(value, Iterable) else ([value], True)
    array = as_array(name, value)
    if array.ndim > 1:
        raise DimensionMismatchError(f"{name} must be 1-D, not of shape {array.shape}.")
    flat = array.reshape(-1)
    return flat if array.dtype.kind in "iub" else list(flat), array.ndim == 0


def _as_ids(name: str, items: NDArray[Any] | list[Any]) -> Ids:
    if isinstance(items, np.ndarray):
        if np.can_cast(items.dtype, np.int64) and items.dtype != np.bool_:
            return items.astype(np.int64)
        if items.dtype.kind == "u" and items.max(initial=0) <= LARGEST_ID:
            return items.astype(np.int64)
        items = items.tolist()
    kinds = {kind: _id_type(kind) for kind in set(map(type, items))}
    if None in kinds.values():
        bad = next(each for each in items if kinds[type(each)] is None)
        raise InputError(f"{name}: an id is an integer or a string, not {bad!r}.")
    if len(set(kinds.values())) > 1:
        other = next(each for each in items if kinds[type(each)] is not kinds[type(items[0])])
        raise InputError(f"{name} must be all integers or all strings, but has {items[0]!r} and {other!r}.")
    if str in kinds.values():
        return np.fromiter(items if set(kinds) == {str} else map(str.__str__, items), object, len(items))
    try:
        return np.fromiter(map(int, items), np.int64, len(items))
    except OverflowError:
        raise InputError(f"{name}: an integer id must fit int64. Pass larger ones as strings.") from None


def _id_type(kind: type) -> type | None:
    if issubclass(kind, str):
        return str
    return int if issubclass(kind, int | np.integer) and not issubclass(kind, bool | np.timedelta64) else None
