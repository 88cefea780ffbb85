"""Turns a search's ``allow`` and ``where`` into a `Mask` of the rows that the search may return.

``allow`` is some ids, an array of flags, or a `Filter`. ``where`` is a condition on attributes. No mask
allows a removed row.

The caller holds the table's lock, at least as a reader, so the rows do not change during a call. Several
readers may be here at once. Each cached mask therefore has a lock of its own, under which it is updated.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._util.closing import Uncopyable
from ..._util.ids import Ids, parse_mask_or_ids, require_not_mask
from ..._util.labels import require_mask_in_order
from ..._util.locks import ForkSafeLock
from ..._util.recent import RecentCache
from ...errors import DimensionMismatchError, InputError
from .attributes import Column, Flags, Rows
from .ids import MISSING, IdTable
from .mask import Mask
from .matching import match_rows
from .version import Derived, Version
from .where import Where, attribute_names, count_set_values

MAX_CACHED_MASKS = 1024  # An index keeps the masks of at most this many `where` filters.
MAX_CACHED_BYTES = 2**28  # The oldest masks are dropped once the cache, with its keys, is larger than this.
BYTES_PER_SET_VALUE = 160  # One value of an $in takes this much in a key, with its share of the set.

# A cached mask is updated row by row while the changed rows are within either of these two limits.
# Otherwise it is rebuilt.
MAX_CHANGED_SHARE = 1 / 256  # As a fraction of the table's rows
MAX_CHANGED_ROWS = 64  # As a count, which is the larger limit for a small table
# A mask is also rebuilt once its `Mask.changed_words` has more entries than this, which bounds that log.
MAX_CHANGED_WORDS = 2**14

_EMPTY_MASK = Mask(np.zeros(0, np.bool_))

# Takes a table's ids, some of its rows and the count of those rows. Returns whether each row passes.
RowTest: TypeAlias = Callable[[IdTable, Rows, int], Flags]


class _CachedMask(Derived):
    """Keeps a mask of the rows that are present and pass a ``test``, and updates it when it is asked for.

    Without a ``test``, every present row passes. ``key_bytes`` is the size of the mask's key in the cache.
    """

    def __init__(self, test: RowTest | None, key_bytes: int = 0) -> None:
        self._test = test
        self._key_bytes = key_bytes
        self._guard = ForkSafeLock()  # Readers share the mask, and one of them updates it.
        self._mask = _EMPTY_MASK

    @property
    def nbytes(self) -> int:
        return self._key_bytes + self._mask.nbytes

    def is_current(self, version: Version) -> bool:
        """Compare the whole version, because removals and new attribute values change a mask too."""
        return self.synced == version

    def current_mask(self, ids: IdTable) -> Mask:
        """Return the mask, after bringing it up to date with the table."""
        if not self.is_current(ids.version):
            with self._guard.lock:
                # The reference is weak, so that a user's filter does not keep a closed index's ids alive.
                self._ids: IdTable = weakref.proxy(ids)
                if not self.is_current(ids.version):  # Another reader may have updated the mask meanwhile.
                    self.sync(ids.version)
        return self._mask

    def _catch_up(self, old: Version | None, new: Version) -> None:
        changed_rows = None
        if old is not None and len(self._mask.changed_words) <= MAX_CHANGED_WORDS:
            limit = max(MAX_CHANGED_SHARE * old.size, MAX_CHANGED_ROWS)
            changed_rows = self._ids.rows_changed_since(old, limit)

        if changed_rows is None:
            flags = self._test_rows(slice(new.size), new.size)
            self._mask = Mask(flags, is_cached=self._test is not None)
        else:
            flags = self._test_rows(changed_rows, len(changed_rows))
            self._mask.assign(new.size, changed_rows.tolist(), flags.tolist())

    def _test_rows(self, rows: Rows, count: int) -> Flags:
        """Return, for each of the ``count`` rows, whether it is present and passes the test."""
        is_present = self._ids.is_present[rows]
        if self._test is None:
            return is_present
        return self._test(self._ids, rows, count) & is_present


class Filter(Uncopyable):
    """A set of ids to pass as ``allow=``, made by `FlatIndex.filter`. It stays valid as the index changes.

    If one of its ids is removed from the index, searches no longer find that id. If the id is added again,
    they do. Once `IvfIndex.build` has given the default ids to other rows, searches refuse the filter.
    """

    def __init__(self, owner: Filters, ids: Ids, renumberings: int) -> None:
        self._owner = owner
        self._renumberings = renumberings  # `IdTable.renumberings` when the filter was made
        self._count = len(ids)
        self._cached = _CachedMask(_IdSet(ids).test)

    def __repr__(self) -> str:
        return f"<Filter of {self._count:,} ids>"


class _IdSet:
    """Holds the ids of a `Filter`, and tests rows for having one of them."""

    def __init__(self, ids: Ids) -> None:
        self._ids = ids

    @cached_property
    def _as_set(self) -> set[Any]:
        return set(self._ids.tolist())

    @cached_property
    def _sorted(self) -> Ids:
        return np.sort(self._ids)

    def test(self, table: IdTable, rows: Rows, count: int) -> Flags:
        """Return, for each of the ``count`` rows, whether its id is in the set. A slice means all rows."""
        flags = np.zeros(count, np.bool_)
        if isinstance(rows, slice):
            member_rows = table.find(self._ids)
            flags[member_rows[member_rows != MISSING]] = True
            return flags

        # Only a few rows have changed, so their ids are looked up in the set, and not the other way round.
        if self._ids.dtype != table.row_ids.dtype or not len(self._ids):
            return flags
        row_ids = table.row_ids[rows]
        if row_ids.dtype == object:
            flags[:] = [row_id in self._as_set for row_id in row_ids]
        else:
            positions = self._sorted.searchsorted(row_ids)
            flags[:] = self._sorted.take(positions, mode="clip") == row_ids
        return flags


def _test_where(where: Where, ids: IdTable, rows: Rows, count: int) -> Flags:
    """Return whether each row's attributes match. With ``where`` bound, this is a `RowTest`."""
    columns = ids.attributes
    if not ids.count:  # An empty index cannot tell a wrong name from one that its rows will have.
        columns = {**dict.fromkeys(attribute_names(where), Column.empty("undecided", 0)), **columns}
    return match_rows(where, columns, rows, count)


class Filters:
    """Makes and caches the masks of one index."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Drop all the cached masks."""
        self._cached: RecentCache[Where, _CachedMask] = RecentCache(MAX_CACHED_MASKS)
        self._last_uncached: Mask | None = None  # See `_reuse_if_equal`.
        self._present = _CachedMask(None)

    def present_mask(self, ids: IdTable) -> Mask | None:
        """Return the mask of the rows that have not been removed, or None if no row has been removed."""
        return self._present.current_mask(ids) if ids.count < ids.size else None

    def make_filter(self, ids: IdTable, chosen_ids: Ids, missing_ok: bool) -> Filter:
        """Make a `Filter` of ``chosen_ids``. Unless ``missing_ok``, raise KeyError for an unknown one."""
        id_filter = Filter(self, chosen_ids, ids.renumberings)
        if missing_ok:
            ids.require_same_id_type(chosen_ids)
        elif id_filter._cached.current_mask(ids).count < len(chosen_ids):
            # Some ids are missing or repeated. This call raises for a missing one.
            ids.rows_of_ids(chosen_ids)
        return id_filter

    def allowed_mask(self, ids: IdTable, allow: Any) -> Mask | None:
        """Return the mask of the present rows that a user's ``allow`` names, or None if ``allow`` is None."""
        if allow is None:
            return None

        if isinstance(allow, Filter):
            if allow._owner is not self:
                raise InputError("allow is another index's filter. Make one with this index's filter(ids).")
            if allow._renumberings != ids.renumberings:
                raise InputError(
                    "allow is a filter from before build numbered the rows anew, so its ids now mean other "
                    "rows. Make a new one with index.filter(ids)."
                )
            return allow._cached.current_mask(ids)

        items = parse_mask_or_ids(allow, ids.count, partial(_check_surplus_items, ids))
        if items.dtype != np.bool_:  # The items are ids.
            require_not_mask("allow", allow, items, ids.count)
            flags = np.zeros(ids.size, np.bool_)
            flags[ids.rows_of_ids(items)] = True
            return self._reuse_if_equal(Mask(flags))

        # The items are flags, one for each row.
        if ids.has_moved:
            raise InputError(
                "allow is a boolean mask, but rows have been removed or replaced, so it may be from before "
                "they moved. Use where=, or index.filter(index.ids[mask]), which follows such changes."
            )
        if items.shape != (ids.count,):
            raise _mask_length_error(ids, f"shape {items.shape}")
        require_mask_in_order(allow, ids.present_ids())
        return self._reuse_if_equal(Mask(items))

    def combined_mask(self, ids: IdTable, allowed: Mask | None, where: Where | None) -> Mask | None:
        """Return the mask of the present rows that pass both optional filters. None stands for all rows."""
        if where:
            return self.matching_mask(ids, where, allowed)
        if allowed is not None:
            return allowed
        return self.present_mask(ids)

    def matching_mask(self, ids: IdTable, where: Where, allowed: Mask | None = None) -> Mask:
        """Return the mask of the present rows that match ``where``, and that any ``allowed`` mask has too."""
        # Taking the entry out and putting it back makes it the cache's most recent one.
        cached = self._cached.take(where)
        if cached is None:
            key_bytes = BYTES_PER_SET_VALUE * count_set_values(where)
            cached = _CachedMask(partial(_test_where, where), key_bytes)
            self._cached.trim(MAX_CACHED_BYTES - cached.nbytes, lambda entry: entry.nbytes)
        self._cached.put(where, cached)

        mask = cached.current_mask(ids)
        if allowed is None:
            return mask
        return self._reuse_if_equal(Mask(mask.unpacked() & allowed.flags))

    def _reuse_if_equal(self, mask: Mask) -> Mask:
        """Return the previous uncached mask if it equals ``mask``, or else ``mask`` itself.

        An engine may still hold the previous mask's bits, and then need not upload them again.
        """
        last = self._last_uncached
        if last is not None and last.equals(mask):
            mask = last
        self._last_uncached = mask
        return mask


def _check_surplus_items(ids: IdTable, items: NDArray[Any]) -> None:
    """Check part of a lazy ``allow`` that has more items than the table has rows, and so may be endless.

    That many items are valid only if they are ids in the table, some of which repeat.
    """
    if items.dtype == np.bool_:
        raise _mask_length_error(ids, f"{len(items):,} or more")
    ids.rows_of_ids(items)


def _mask_length_error(ids: IdTable, actual: str) -> DimensionMismatchError:
    return DimensionMismatchError(
        f"A mask for allow needs one flag for each of {ids.count:,} ids, not {actual}."
    )
