"""Checking the ids that users pass."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, NoReturn, TypeAlias
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from ..errors import DimensionMismatchError, InputError
from .arrays import as_array
from .checks import require_ordered

# int64, or str objects: NumPy's own strings drop trailing NULs, and are all as long as the longest.
Ids: TypeAlias = NDArray[Any]
Items: TypeAlias = "NDArray[Any] | list[Any]"

LARGEST_ID = 2**63 - 1
# Reading this many items takes milliseconds, so shorter input is checked only once, as a whole.
MIN_UNCHECKED = 2**16
# An iterator or a range may have this many more items than expected. Beyond that it is taken to be endless.
MAX_LAZY_IDS = 2**22


class IdArray(NamedTuple):
    """An array that is known to hold ids, even if it looks like a mask. The C API passes these."""

    ids: NDArray[np.int64]


def new_ids(value: Any, count: int) -> tuple[Ids, bool]:
    """A new 1-D array of ids for ``count`` rows, and whether the value was a single id.

    Too many ids are refused as soon as that shows. The caller checks for too few.
    """

    def refuse(_: Items) -> NoReturn:
        raise count_mismatch(count, f"{count + 1:,} or more")

    require_ordered("ids", value)
    shape = getattr(value, "shape", None)
    if isinstance(shape, tuple) and len(shape) == 1 and (shape[0] or 0) > count:  # It may be a lazy array.
        raise count_mismatch(count, f"{shape[0]:,}")
    items, single = _items("ids", value, count, refuse)
    return _as_ids("ids", items), single


def count_mismatch(count: int, given: str) -> DimensionMismatchError:
    return DimensionMismatchError(f"{count:,} vectors need as many ids, not {given}.")


def existing_ids(value: Any, count: int, check: Callable[[Ids], object]) -> tuple[Ids, tuple[int, ...]]:
    """Ids among an index's ``count`` rows, flattened, and their shape. They may repeat any number of times.

    Lazy input that outnumbers the rows goes to ``check`` in parts, which raises if an id is missing.
    """
    if isinstance(value, list) and value and all(isinstance(each, list) for each in value):
        value = np.array(value, object)
    if isinstance(value, np.ndarray) and value.ndim > 1:
        return existing_ids(value.reshape(-1), count, check)[0], value.shape
    items, single = _items("ids", value, max(count, MIN_UNCHECKED), lambda part: check(_as_ids("ids", part)))
    return _as_ids("ids", items), () if single else (len(items),)


def listed_ids(value: Any) -> Items:
    """Return the items of a user's ids, without checking their types."""
    return _items("ids", value, 0, lambda part: None)[0]


def require_no_flags(name: str, value: Any, ids: Ids, count: int) -> None:
    """Refuse ``ids`` that look like a mask of zeros and ones over ``count`` rows. They came as ``value``."""
    if isinstance(value, IdArray) or ids.dtype == object or len(ids) != count or count < 2:
        return
    if 0 <= ids.min() <= ids.max() <= 1 and (count > 2 or ids[0] == ids[1]):
        raise InputError(
            f"{name} has a 0 or a 1 for each row, which may be a mask or ids. For a mask, pass "
            f"index.ids[np.asarray({name}, bool)]. For ids, pass a set."
        )


def flags_or_ids(value: Any, count: int, check: Callable[[NDArray[Any]], object]) -> NDArray[Any]:
    """Like `existing_ids`, for a 1-D ``allow``: an array of booleans if that is what ``value`` holds."""
    items, single = _items("allow", value, max(count, MIN_UNCHECKED), lambda part: check(_as_filter(part)))
    return _as_ids("allow", items) if single else _as_filter(items)


def _as_filter(items: Items) -> NDArray[Any]:
    if isinstance(items, np.ndarray):
        is_flags = items.dtype == np.bool_
    else:
        is_flags = bool(items) and all(isinstance(each, bool | np.bool_) for each in items)
    return np.asarray(items) if is_flags else _as_ids("allow", items)


def _items(name: str, value: Any, limit: int, check: Callable[[Items], object]) -> tuple[Items, bool]:
    """The items, and whether the value was a single one.

    A range or an iterator may be huge or endless. Once it has given more than ``limit`` items, and again at
    each doubling, ``check`` gets the new ones and can raise.
    """
    if isinstance(value, str | bytes | bytearray | np.generic):
        return [value], True
    if isinstance(value, IdArray):
        return value.ids, False
    if isinstance(value, Mapping):
        raise InputError(f"{name} is a dict, whose keys or values may be meant. Pass one or the other.")
    if (
        isinstance(value, range)
        and not value[limit:]
        and max(map(abs, (value.start, value.stop, value.step))) < 2**53
    ):
        return np.arange(value.start, value.stop, value.step), False
    if not (hasattr(value, "__array__") or hasattr(value, "__dlpack__")):
        return (
            (_read_iterable(name, value, limit, check), False)
            if isinstance(value, Iterable)
            else ([value], True)
        )
    array = as_array(name, value)
    if array.ndim > 1:
        raise DimensionMismatchError(f"{name} must be 1-D, not of shape {array.shape}.")
    flat = array.reshape(-1)
    return flat if array.dtype.kind in "iub" else list(flat), array.ndim == 0


def _read_iterable(name: str, value: Iterable[Any], limit: int, check: Callable[[Items], object]) -> Items:
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    source, start, stop = iter(value), 0, limit + 1
    items = list(islice(source, stop))
    while len(items) == stop:
        if stop > limit + MAX_LAZY_IDS:
            raise InputError(
                f"{name} has over {stop - 1:,} items, and may be endless. Pass a list or an array."
            )
        check(items[start:])
        start, stop = stop, min(2 * stop, limit + MAX_LAZY_IDS + 1)
        items += islice(source, stop - start)
    return items


def _as_ids(name: str, items: Items) -> Ids:
    if isinstance(items, np.ndarray):
        if np.can_cast(items.dtype, np.int64) and items.dtype != np.bool_:
            return items.astype(np.int64)
        if items.dtype.kind == "u" and items.max(initial=0) <= LARGEST_ID:
            return items.astype(np.int64)
        items = items.tolist()
    kinds = {kind: _id_type(kind) for kind in set(map(type, items))}
    if None in kinds.values():
        bad = next(each for each in items if kinds[type(each)] is None)
        raise InputError(f"{name}: an id is an integer or a string, not {bad!r:.80}.")
    if len(set(kinds.values())) > 1:
        other = next(each for each in items if kinds[type(each)] is not kinds[type(items[0])])
        raise InputError(
            f"{name} must be all integers or all strings, but has {items[0]!r:.80} and {other!r:.80}."
        )
    if str in kinds.values():
        return np.fromiter(
            items if set(kinds) == {str} else map(partial(_text, name), items), object, len(items)
        )
    try:
        return np.fromiter(map(int, items), np.int64, len(items))
    except OverflowError:
        raise InputError(f"{name}: an integer id must fit int64. Pass larger ones as strings.") from None


def _text(name: str, an_id: str | bytes | UUID) -> str:
    if not isinstance(an_id, bytes):
        return str.__str__(an_id) if isinstance(an_id, str) else str(an_id)
    try:
        return an_id.decode()
    except UnicodeDecodeError:
        raise InputError(
            f"{name}: bytes are taken as UTF-8 text, which {an_id!r:.80} is not. Pass its hex()."
        ) from None


def _id_type(kind: type) -> type | None:
    if issubclass(kind, str | bytes | UUID):
        return str
    return int if issubclass(kind, int | np.integer) and not issubclass(kind, bool | np.timedelta64) else None
