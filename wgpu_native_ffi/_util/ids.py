"""Converts the ids that users pass to arrays, and refuses bad ones.

An id is an integer that fits int64, or a string. Bytes and UUIDs count as strings. Ids are read in two steps:
`_read_items` collects the *items* of whatever the user has passed, and `_as_ids` checks their types.

*Lazy* input is an iterator or a range. It may be huge or endless, so it is read in parts, and a callback can
refuse each part before more is read.
"""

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

# An array of int64, or of str objects. NumPy's own string types drop trailing NULs, and make every string as
# long as the longest.
Ids: TypeAlias = NDArray[Any]
Items: TypeAlias = "NDArray[Any] | list[Any]"  # What a user has passed as ids, before any check of the types.

LARGEST_ID = 2**63 - 1
# The integer ids that can pad the results of queries with fewer hits than others, in order of preference
PADDING_IDS = np.array([-1, -(2**63)])
# Lazy input is checked in parts only beyond this many items. Reading that many takes just milliseconds.
MIN_FIRST_PART_ITEMS = 2**16
# Lazy input may have this many more items than expected. Beyond that it is taken to be endless.
MAX_SURPLUS_ITEMS = 2**22
# np.arange computes its length in float64, which holds integers exactly only below this magnitude.
_EXACT_ARANGE_LIMIT = 2**53


class IdArray(NamedTuple):
    """An array that is known to hold ids, even if it looks like a mask. The C API passes these."""

    ids: NDArray[np.int64]


def parse_new_ids(value: Any, count: int) -> tuple[Ids, bool]:
    """Read the ids for ``count`` new rows. Return a new 1-D array, and whether ``value`` was a single id.

    Lazy input is refused as soon as it shows too many ids. The caller checks the exact number.
    """

    def refuse_surplus(_: Items) -> NoReturn:
        raise id_count_error(count, f"{count + 1:,} or more")

    require_ordered("ids", value)
    # An array that computes its values on demand is refused by its shape, before it computes them.
    shape = getattr(value, "shape", None)
    if isinstance(shape, tuple) and len(shape) == 1 and (shape[0] or 0) > count:
        raise id_count_error(count, f"{shape[0]:,}")

    items, is_single = _read_items("ids", value, count, refuse_surplus)
    return _as_ids("ids", items), is_single


def id_count_error(vector_count: int, id_count: str) -> DimensionMismatchError:
    """Return the error for a wrong number of ids. ``id_count`` is text, such as "11 or more"."""
    return DimensionMismatchError(f"{vector_count:,} vectors need as many ids, not {id_count}.")


def parse_existing_ids(value: Any, count: int, check: Callable[[Ids], object]) -> tuple[Ids, tuple[int, ...]]:
    """Read ids that refer to an index of ``count`` rows. Return them flattened, and their original shape.

    Ids may repeat any number of times. Lazy input that outnumbers the rows is passed to ``check`` in parts,
    and ``check`` should raise if an id is missing from the index.
    """
    if isinstance(value, list) and value and all(isinstance(item, list) for item in value):
        value = np.array(value, object)
    if isinstance(value, np.ndarray) and value.ndim > 1:
        flat_ids, _ = parse_existing_ids(value.reshape(-1), count, check)
        return flat_ids, value.shape

    limit = max(count, MIN_FIRST_PART_ITEMS)
    items, is_single = _read_items("ids", value, limit, lambda part: check(_as_ids("ids", part)))
    shape = () if is_single else (len(items),)
    return _as_ids("ids", items), shape


def parse_padded_ids(
    value: Any, count: int, check: Callable[[Ids], object]
) -> tuple[Ids, NDArray[np.bool_], tuple[int, ...]]:
    """Like `parse_existing_ids`, for the hits of a search, among which None is padding.

    Return the flattened ids with a stand-in for each None, the flags of those places, and the shape.
    """
    is_list = isinstance(value, list | tuple)
    if not is_list and not (isinstance(value, np.ndarray) and value.dtype == object and value.ndim):
        ids, shape = parse_existing_ids(value, count, check)
        return ids, np.zeros(len(ids), np.bool_), shape

    items = np.array(value, object)
    is_none = np.fromiter((item is None for item in items.flat), np.bool_, items.size)
    given_ids = _as_ids("ids", items.reshape(-1)[~is_none].tolist())
    ids = np.full(items.size, "" if given_ids.dtype == object else 0, given_ids.dtype)
    ids[~is_none] = given_ids
    return ids, is_none, items.shape


def require_padding(unknown_ids: Ids) -> None:
    """Raise KeyError for the first of some ids that an index lacks, unless all of them are padding."""
    wrong_ids = (
        unknown_ids if unknown_ids.dtype == object else unknown_ids[~np.isin(unknown_ids, PADDING_IDS)]
    )
    if len(wrong_ids):
        raise KeyError(wrong_ids.item(0))


def list_id_items(value: Any) -> Items:
    """Return the items of a user's ids, without checking their types."""
    items, _ = _read_items("ids", value, 0, lambda part: None)
    return items


def require_not_mask(name: str, value: Any, ids: Ids, count: int) -> None:
    """Refuse ``ids`` that could be meant as a mask: a 0 or a 1 for each of an index's ``count`` rows.

    ``value`` is the argument from which the ids were read.
    """
    if isinstance(value, IdArray) or ids.dtype == object or len(ids) != count or count < 2:
        return
    are_zeros_and_ones = ids.min() >= 0 and ids.max() <= 1
    # One 0 and one 1 are allowed, because they are the default ids of two rows.
    if are_zeros_and_ones and (count > 2 or ids[0] == ids[1]):
        raise InputError(
            f"{name} has a 0 or a 1 for each row, which may be a mask or ids. For a mask, pass "
            f"index.ids[np.asarray({name}, bool)]. For ids, pass a set."
        )


def parse_mask_or_ids(value: Any, count: int, check: Callable[[NDArray[Any]], object]) -> NDArray[Any]:
    """Read an ``allow`` argument as a 1-D array: a mask if it holds booleans, and otherwise ids.

    ``count`` and ``check`` are as for `parse_existing_ids`.
    """
    limit = max(count, MIN_FIRST_PART_ITEMS)
    items, is_single = _read_items("allow", value, limit, lambda part: check(_as_mask_or_ids(part)))
    return _as_ids("allow", items) if is_single else _as_mask_or_ids(items)


def _as_mask_or_ids(items: Items) -> NDArray[Any]:
    if isinstance(items, np.ndarray):
        is_mask = items.dtype == np.bool_
    else:
        is_mask = bool(items) and all(isinstance(item, bool | np.bool_) for item in items)
    return np.asarray(items) if is_mask else _as_ids("allow", items)


def _read_items(name: str, value: Any, limit: int, check: Callable[[Items], object]) -> tuple[Items, bool]:
    """Return the items of ``value``, and whether it was a single item rather than a collection.

    Once lazy input has given more than ``limit`` items, and again at each doubling, ``check`` gets the new
    items and can raise.
    """
    if isinstance(value, str | bytes | bytearray | np.generic):
        return [value], True
    if isinstance(value, IdArray):
        return value.ids, False
    if isinstance(value, Mapping):
        raise InputError(f"{name} is a dict, whose keys or values may be meant. Pass one or the other.")
    if isinstance(value, range) and _is_small_range(value, limit):
        return np.arange(value.start, value.stop, value.step), False

    is_array_like = hasattr(value, "__array__") or hasattr(value, "__dlpack__")
    if not is_array_like:
        if isinstance(value, Iterable):
            return _read_iterable(name, value, limit, check), False
        return [value], True

    array = as_array(name, value)
    if array.ndim > 1:
        raise DimensionMismatchError(f"{name} must be 1-D, not of shape {array.shape}.")
    flat = array.reshape(-1)
    items = flat if array.dtype.kind in "iub" else list(flat)
    return items, array.ndim == 0


def _is_small_range(ids: range, limit: int) -> bool:
    """Return whether a range has at most ``limit`` items, and np.arange would reproduce it exactly."""
    if ids[limit:]:  # len() would overflow for a huge range.
        return False
    return max(abs(ids.start), abs(ids.stop), abs(ids.step)) < _EXACT_ARANGE_LIMIT


def _read_iterable(name: str, value: Iterable[Any], limit: int, check: Callable[[Items], object]) -> Items:
    """Return the items of an iterable as a list, reading lazy input in parts as `_read_items` describes."""
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)

    iterator = iter(value)
    max_items = limit + MAX_SURPLUS_ITEMS
    checked = 0
    requested = limit + 1
    items = list(islice(iterator, requested))
    while len(items) == requested:
        if requested > max_items:
            raise InputError(
                f"{name} has over {requested - 1:,} items, and may be endless. Pass a list or an array."
            )
        check(items[checked:])
        checked = requested
        requested = min(2 * requested, max_items + 1)
        items += islice(iterator, requested - checked)
    return items


def _as_ids(name: str, items: Items) -> Ids:
    """Convert items to a new array of ids. They must be all integers or all strings."""
    if isinstance(items, np.ndarray):
        if np.can_cast(items.dtype, np.int64) and items.dtype != np.bool_:
            return items.astype(np.int64)
        if items.dtype.kind == "u" and items.max(initial=0) <= LARGEST_ID:
            return items.astype(np.int64)
        items = items.tolist()

    # Each distinct type is classified once, which is much less work than classifying each item.
    id_types = {item_type: _id_type_for(item_type) for item_type in set(map(type, items))}
    if None in id_types.values():
        invalid = next(item for item in items if id_types[type(item)] is None)
        raise InputError(f"{name}: an id is an integer or a string, not {invalid!r:.80}.")
    if len(set(id_types.values())) > 1:
        first_id_type = id_types[type(items[0])]
        other = next(item for item in items if id_types[type(item)] is not first_id_type)
        raise InputError(
            f"{name} must be all integers or all strings, but has {items[0]!r:.80} and {other!r:.80}."
        )

    if str in id_types.values():
        are_plain_strings = set(id_types) == {str}
        strings = items if are_plain_strings else map(partial(_as_plain_string, name), items)
        return np.fromiter(strings, object, len(items))
    try:
        return np.fromiter(map(int, items), np.int64, len(items))
    except OverflowError:
        raise InputError(f"{name}: an integer id must fit int64. Pass larger ones as strings.") from None


def _as_plain_string(name: str, item: str | bytes | UUID) -> str:
    if isinstance(item, str):
        return str.__str__(item)  # A subclass, such as an enum, may override __str__ to give other text.
    if not isinstance(item, bytes):
        return str(item)
    try:
        return item.decode()
    except UnicodeDecodeError:
        raise InputError(
            f"{name}: bytes are taken as UTF-8 text, which {item!r:.80} is not. Pass its hex()."
        ) from None


def _id_type_for(item_type: type) -> type | None:
    """Return the type of id, str or int, that items of ``item_type`` become, or None if they are not ids."""
    if issubclass(item_type, str | bytes | UUID):
        return str
    # bool and timedelta64 are subclasses of the integer types.
    if issubclass(item_type, int | np.integer) and not issubclass(item_type, bool | np.timedelta64):
        return int
    return None
