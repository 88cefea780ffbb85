"""From a search's ``allow`` and ``where`` to a `Mask`. The caller holds the index's lock."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.closing import Unique
from ..._util.ids import Ids, flags_or_ids, require_no_flags
from ..._util.labels import require_mask_in_order
from ..._util.locks import ForkSafeLock
from ..._util.recent import Recent
from ...errors import DimensionMismatchError, InputError
from .attributes import Rows
from .ids import MISSING, IdTable
from .mask import Mask
from .version import Derived, Version
from .where import Where, matches, value_count

MAX_CACHED_MASKS = 1024
MAX_CACHED_BYTES = 2**28
VALUE_BYTES = 160  # For a value of $in in a key, with its share of the set
# A cached mask is made anew if more rows have changed than both of these.
MAX_CHANGED_SHARE = 1 / 256
MIN_CHANGED_ROWS = 64
MAX_CHANGED_WORDS = 2**14  # So is one whose list of changed words has grown past this.
_NO_ROWS = Mask(np.zeros(0, np.bool_))

Flags = NDArray[np.bool_]


class _CachedMask(Derived):
    """A mask of the rows that are present and pass any ``test``. It catches up when it is asked for."""

    def __init__(self, test: Callable[[IdTable, Rows, int], Flags] | None, key_bytes: int = 0) -> None:
        self._test = test
        self._key_bytes = key_bytes
        self._guard = ForkSafeLock()  # Readers share the mask, and one of them updates it.
        self._mask = _NO_ROWS

    @property
    def nbytes(self) -> int:
        return self._key_bytes + self._mask.nbytes

    def is_current(self, version: Version) -> bool:
        return self.synced == version

    def mask(self, ids: IdTable) -> Mask:
        if not self.is_current(ids.version):
            with self._guard.lock:
                self._ids: IdTable = weakref.proxy(ids)  # A user's filter may outlive the index's rows.
                if not self.is_current(ids.version):
                    self.sync(ids.version)
        return self._mask

    def _catch_up(self, old: Version | None, new: Version) -> None:
        rows = None
        if old and len(self._mask.changed_words) <= MAX_CHANGED_WORDS:
            rows = self._ids.rows_changed_since(old, max(MAX_CHANGED_SHARE * old.size, MIN_CHANGED_ROWS))
        if rows is None:
            self._mask = Mask(self._passing(slice(new.size), new.size), is_cached=self._test is not None)
        else:
            self._mask.assign(new.size, rows.tolist(), self._passing(rows, len(rows)).tolist())

    def _passing(self, rows: Rows, count: int) -> Flags:
        present = self._ids.present[rows]
        return self._test(self._ids, rows, count) & present if self._test else present


class Filter(Unique):
    """A set of ids for ``allow=``, from `FlatIndex.filter`. It follows the index's changes.

    An id that is removed is not found; if it is added again, it is. Once `IvfIndex.build` has given the
    default ids to other rows, searches refuse the filter.
    """

    def __init__(self, owner: Filters, ids: Ids, restarts: int) -> None:
        self._owner = owner
        self._restarts = restarts
        self._count = len(ids)
        self._cached = _CachedMask(_IdSet(ids).test)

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


class Filters:
    """The masks of one index."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._cached: Recent[Where, _CachedMask] = Recent(MAX_CACHED_MASKS)
        self._last: Mask | None = None
        self._present = _CachedMask(None)

    def present(self, ids: IdTable) -> Mask | None:
        """Return the rows that have not been removed. None stands for all."""
        return self._present.mask(ids) if ids.count < ids.size else None

    def of_ids(self, ids: IdTable, wanted: Ids) -> Filter:
        """Make a filter. The ids must all be present."""
        chosen = Filter(self, wanted, ids.restarts)
        if chosen._cached.mask(ids).count < len(wanted):
            ids.rows_of(wanted)  # This raises, unless some ids are only repeated.
        return chosen

    def allowed(self, ids: IdTable, allow: Any) -> Mask | None:
        """Return the rows that are present and allowed, or None if there is no ``allow``."""
        if allow is None:
            return None
        if isinstance(allow, Filter):
            if allow._owner is not self:
                raise InputError("allow is another index's filter. Make one with this index's filter(ids).")
            if allow._restarts != ids.restarts:
                raise InputError(
                    "allow is a filter from before build numbered the rows anew, so its ids now mean other "
                    "rows. Make a new one with index.filter(ids)."
                )
            return allow._cached.mask(ids)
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

    def passing(self, ids: IdTable, allowed: Mask | None, where: Where | None) -> Mask | None:
        """Return the rows that are present and pass both filters. None stands for all."""
        if where:
            return self.matching(ids, where, allowed)
        return allowed or self.present(ids)

    def matching(self, ids: IdTable, where: Where, allowed: Mask | None = None) -> Mask:
        """The rows that are present, match, and are ``allowed``."""
        if (cached := self._cached.take(where)) is None:
            cached = _CachedMask(partial(_matching, where), VALUE_BYTES * value_count(where))
            self._cached.trim(MAX_CACHED_BYTES - cached.nbytes, lambda each: each.nbytes)
        mask = self._cached.put(where, cached).mask(ids)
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
