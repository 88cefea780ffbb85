"""From a search's ``allow`` and ``where`` to a `Mask`. The caller holds the index's lock."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.closing import Unique
from .._util.labels import require_mask_in_order
from .._util.locks import ForkSafeLock
from .._util.recent import Recent
from ..engines.mask import MAX_CHANGES, Mask
from ..errors import DimensionMismatchError, InputError
from .attributes.columns import Rows
from .attributes.matching import matches
from .attributes.where import Where, value_count
from .id_input import Ids, flags_or_ids, require_no_flags
from .ids import IdTable
from .lookup import MISSING

MAX_CACHED, MAX_CACHED_BYTES = 1024, 2**28
VALUE_BYTES = 160  # For a value of $in in a key, with its share of the set
# A cached mask is made anew if more than this share of the rows have changed, and at least so many.
MAX_CHANGED, MIN_CHANGED = 1 / 64, 64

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
    """A set of ids for ``allow=``, from `FlatIndex.filter`. It follows the index's changes.

    An id that is removed is not found; if it is added again, it is. Once `IvfIndex.build` has given the
    default ids to other rows, searches refuse the filter.
    """

    def __init__(self, owner: Filters, ids: Ids, restarts: int) -> None:
        self._owner = owner
        self._restarts = restarts
        self._count = len(ids)
        self._cached = _Cached(_IdSet(ids).test)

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

    def of_ids(self, ids: IdTable, wanted: Ids) -> Filter:
        """They must all be present."""
        chosen, flags = Filter(self, wanted, ids.restarts), np.zeros(ids.size, np.bool_)
        flags[ids.rows_of(wanted)] = True
        chosen._cached.start(ids, flags)
        return chosen

    def allowed(self, ids: IdTable, allow: Any) -> Mask:
        """The rows that are present and allowed."""
        if isinstance(allow, Filter):
            if allow._owner is not self:
                raise InputError("allow is another index's filter. Make one with this index's filter(ids).")
            if allow._restarts != ids.restarts:
                raise InputError(
                    "allow is a filter from before build numbered the rows anew, so its ids now mean other "
                    "rows. Make a new one with index.filter(ids)."
                )
            return allow._cached.mask(ids, self)
        given = flags_or_ids(allow, ids.count, partial(_check_part, ids))
        if given.dtype != np.bool_:
            require_no_flags("allow", allow, given, ids.count)
            flags = np.zeros(ids.size, np.bool_)
            flags[ids.rows_of(given)] = True
            return self._reused(Mask(flags))
        if ids.has_moved:
            raise InputError(
                "allow is a boolean mask, but rows have been removed or replaced, so it may be from before "
                "they moved. Use where=, or index.filter(index.ids[mask]), which follows such changes."
            )
        if given.shape != (ids.count,):
            raise _mask_mismatch(ids, f"shape {given.shape}")
        require_mask_in_order(allow, ids.listed())
        return self._reused(Mask(given))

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


def _check_part(ids: IdTable, part: NDArray[Any]) -> None:
    """For part of an ``allow`` that has more items than there are rows."""
    if part.dtype == np.bool_:
        raise _mask_mismatch(ids, f"{len(part):,} or more")
    ids.rows_of(part)


def _mask_mismatch(ids: IdTable, given: str) -> DimensionMismatchError:
    return DimensionMismatchError(
        f"A mask for allow needs one flag for each of {ids.count:,} ids, not {given}."
    )
