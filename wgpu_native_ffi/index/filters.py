"""From a search's ``allow`` and ``where`` to a `Mask`. The caller holds the index's lock."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.closing import Unique
from .._util.locks import ForkSafeLock
from .._util.recent import Recent
from ..engines.mask import MAX_CHANGES, Mask
from ..errors import DimensionMismatchError, InputError
from .attributes.columns import Rows
from .attributes.matching import matches
from .attributes.where import Where, value_count
from .id_input import Ids, flags_or_ids
from .ids import IdTable
from .lookup import MISSING

MAX_CACHED, MAX_CACHED_BYTES = 1024, 2**28
VALUE_BYTES = 160  # For a value of $in in a key, with its share of the set
# A cached mask is made anew if more than this share of the rows have changed, and at least so many.
MAX_CHANGED, MIN_CHANGED = 1 / 64, 64
REMEMBERED_MASKS = 8  # Of those that callers have passed

Flags = NDArray[np.bool_]


class _Version(NamedTuple):
    """A mask as of so many rows, and so many entries of a `IdTable.changed` list."""

    mask: Mask
    changed: list[int]
    seen: int
    size: int


class _Cached:
    """A mask that catches up with the rows when it is asked for. ``test`` says which of some rows pass."""

    def __init__(self, test: Callable[[IdTable, Rows, int], Flags], key_bytes: int = 0) -> None:
        self._test, self._key_bytes = test, key_bytes
        self.version: _Version | None = None

    @property
    def nbytes(self) -> int:
        return self._key_bytes + (version.mask.nbytes if (version := self.version) else 0)

    def mask(self, ids: IdTable, guard: ForkSafeLock) -> Mask:
        version = self.version
        if version and version.changed is ids.changed:
            if version.seen == len(ids.changed) and version.size == ids.size:
                return version.mask
            with guard.lock:
                if mask := self._caught_up(ids):
                    return mask
        return self.start(ids, self._test(ids, slice(ids.size), ids.size) & ids.present)

    def start(self, ids: IdTable, flags: Flags) -> Mask:
        mask = Mask(flags, is_cached=True)
        self.version = _Version(mask, ids.changed, len(ids.changed), ids.size)
        return mask

    def _caught_up(self, ids: IdTable) -> Mask | None:
        if not (version := self.version):
            return None
        mask, _, seen, size = version
        count = len(ids.changed) - seen + ids.size - size
        if count > max(MAX_CHANGED * size, MIN_CHANGED) or len(mask.changed_words) > MAX_CHANGES:
            return None
        if count:  # Otherwise another reader has just done this.
            rows = np.fromiter({*ids.changed[seen:], *range(size, ids.size)}, np.intp)
            flags, self.version = self._test(ids, rows, len(rows)) & ids.present[rows], None
            mask.assign(ids.size, rows, flags)
            self.version = _Version(mask, ids.changed, len(ids.changed), ids.size)
        return mask


class Filter(Unique):
    """A set of ids for ``allow=``, from `FlatIndex.filter`. It is right whatever becomes of the index.

    An id that is removed is not found; if it is added again, it is.
    """

    def __init__(self, owner: Filters, ids: Ids) -> None:
        self._owner, self._count, self._cached = owner, len(ids), _Cached(_IdSet(ids).test)

    def __repr__(self) -> str:
        return f"<Filter of {self._count:,} ids>"


class _IdSet:
    def __init__(self, ids: Ids) -> None:
        self._ids = ids

    @cached_property
    def _set(self) -> set[Any]:
        return set(self._ids.tolist())

    @cached_property
    def _sorted(self) -> Ids:
        return np.sort(self._ids)

    def test(self, ids: IdTable, rows: Rows, count: int) -> Flags:
        flags = np.zeros(count, np.bool_)
        if isinstance(rows, slice):
            found = ids.find(self._ids)
            flags[found[found != MISSING]] = True
        elif self._ids.dtype == ids.of_row.dtype == object:
            flags[:] = [each in self._set for each in ids.of_row[rows]]
        elif self._ids.dtype == ids.of_row.dtype and len(self._ids):
            flags[:] = (
                self._sorted.take(self._sorted.searchsorted(own := ids.of_row[rows]), mode="clip") == own
            )
        return flags


def _matching(where: Where, ids: IdTable, rows: Rows, count: int) -> Flags:
    return matches(where, ids.attributes, rows, count)


class Filters(ForkSafeLock):
    """For one index."""

    def __init__(self) -> None:
        super().__init__()
        self.clear()

    def clear(self) -> None:
        self._cached: Recent[Where, _Cached] = Recent(MAX_CACHED)
        self._last: Mask | None = None
        self._given: Recent[object, tuple[Mask, Ids]] = Recent(REMEMBERED_MASKS)

    def of_ids(self, ids: IdTable, wanted: Ids) -> Filter:
        """They must all be present."""
        chosen, flags = Filter(self, wanted), np.zeros(ids.size, np.bool_)
        flags[ids.rows_of(wanted)] = True
        chosen._cached.start(ids, flags)
        return chosen

    def allowed(self, ids: IdTable, allow: Any) -> Mask:
        """The rows that are present and allowed."""
        if isinstance(allow, Filter):
            if allow._owner is not self:
                raise InputError("allow is another index's filter. Make one with this index's filter(ids).")
            return allow._cached.mask(ids, self)
        given = flags_or_ids(allow, ids.count, partial(_check_part, ids))
        flags = np.zeros(ids.size, np.bool_)
        if given.dtype != np.bool_:
            _require_no_flags(given, ids.count)
            flags[ids.rows_of(given)] = True
            return self._reused(Mask(flags))
        if given.shape != (ids.count,):
            raise _mask_mismatch(ids, f"shape {given.shape}")
        self._warn_if_stale(mask := Mask(given), ids.listed())
        if ids.count < ids.size:
            flags[ids.present] = given
            mask = Mask(flags)
        return self._reused(mask)

    def matching(self, ids: IdTable, where: Where, allowed: Mask | None = None) -> Mask:
        """The rows that are present, match, and are ``allowed``."""
        if (cached := self._cached.take(where)) is None:
            cached = _Cached(partial(_matching, where), VALUE_BYTES * value_count(where))
            self._cached.trim(MAX_CACHED_BYTES - cached.nbytes, lambda each: each.nbytes)
        mask = self._cached.put(where, cached).mask(ids, self)
        return mask if allowed is None else self._reused(Mask(mask.unpacked() & allowed.flags))

    def _reused(self, new: Mask) -> Mask:
        """The last one again if it is alike, since an engine may still have that in place."""
        last = self._last
        self._last = chosen = last if last and last.is_like(new) else new
        return chosen

    def _warn_if_stale(self, mask: Mask, listed: Ids) -> None:
        key = len(listed), mask.bits[:: len(mask.bits) // 64 + 1].tobytes()
        old, before = self._given.take(key) or (mask, listed)
        self._given.put(key, (old, before))
        if (
            before is not listed
            and old.is_like(mask)
            and not np.array_equal(before[mask.flags], listed[mask.flags])
        ):
            warnings.warn(
                "allow is the same mask as before, but the index has changed, so it now allows other ids. "
                "Use where= or index.filter(ids), which stay right.",
                RuntimeWarning,
                stacklevel=1,
            )
        self._given.put(key, (mask, listed))


def _require_no_flags(given: Ids, count: int) -> None:
    is_like_flags = len(given) == count > 1 and given.dtype != object and 0 <= given.min() <= given.max() <= 1
    if is_like_flags and (count > 2 or given[0] == given[1]):
        raise InputError(
            "allow has a 0 or a 1 for each row, but integers are ids. For a mask, pass booleans: "
            "np.asarray(allow, bool)."
        )


def _check_part(ids: IdTable, part: NDArray[Any]) -> None:
    """For part of an ``allow`` that has more items than there are rows."""
    if part.dtype == np.bool_:
        raise _mask_mismatch(ids, f"{len(part):,} or more")
    ids.rows_of(part)


def _mask_mismatch(ids: IdTable, given: str) -> DimensionMismatchError:
    return DimensionMismatchError(
        f"A mask for allow needs one flag for each of {ids.count:,} ids, not {given}."
    )
