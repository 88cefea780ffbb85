"""Records each row's id and attributes and which rows have been removed, and finds rows by id.

A *row* is a position in the table, counted from 0 in the order of adding. An *id* is the user's name for a
row: an int64 or a string. A removed row keeps its position and its id until the next compaction, so several
rows may have the same id. Only the last of them can be *present*, which means not removed.

The table's lock guards an `IdTable`, and only a writer changes it. `_IdLookup` has a lock of its own, because
readers bring it up to date.
"""

from __future__ import annotations

from collections.abc import Callable, Sized
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.arrays import with_capacity
from ..._util.closing import change_then_commit, run_to_completion
from ..._util.ids import LARGEST_ID, Ids, id_count_error, parse_new_ids, require_padding
from ..._util.labels import ColumnNames
from ..._util.locks import ForkSafeLock
from ...compute.engine import Indices
from ...errors import InputError
from .attributes import (
    RESERVED_PREFIX,
    Column,
    Columns,
    prepare_append,
    prepare_update,
    take_rows,
    unknown_attribute_error,
)
from .version import Version

MISSING = -1  # Stands in for the row of an id that is not in the table.

# The edit log holds at most this many rows. A mask that is further behind than the log reaches is rebuilt.
MAX_LOGGED_EDITS = 2**16

# `_IdLookup` sorts its integer ids again when
#     unsorted ids + ids asked for > MAX_UNSORTED_IDS + MAX_UNSORTED_SHARE * rows
MAX_UNSORTED_IDS = 256  # This keeps a small table from being sorted over and over.
MAX_UNSORTED_SHARE = 1 / 16


class IdTable:
    """Holds everything about a table's rows except their vectors.

    Each change is worked out first, without touching what readers see. A ``commit`` function then stores the
    results and raises the ``version``. It runs through `change_then_commit` or `run_to_completion`, which
    call it again after Ctrl-C, so the change is whole or absent. Calling a ``commit`` twice must therefore be
    harmless.

    An *edit* is the removal of a row, or a change of its attributes. A log keeps the rows of the latest
    edits, so that cached masks need to test only those rows again.
    """

    def __init__(self, strings: bool | None = None, next_number: int = 0) -> None:
        self.has_string_ids = strings  # Whether the ids are strings. It is None until the first row decides.
        self.next_number = next_number  # The next default id, which is above every integer id so far
        self.version = Version.start_epoch(size=0)
        self.count = 0  # The number of rows that are present
        self.peak_count = 0  # The greatest `count` so far
        self.attributes: Columns = {}
        self.declared_types: dict[str, str] = {}  # The ``attribute_types`` that the index was made with
        self.column_names: ColumnNames = None  # The dimensions' names, from the first vectors that had any

        # These two arrays have an entry for each row, and then spare capacity.
        self.row_ids: Ids = np.empty(0, object if strings else np.int64)  # Each row's id
        self._is_present = np.empty(0, np.bool_)

        # The number of rows ever added. After an interrupt, it shows whether an addition was committed.
        self.rows_added = 0
        # True once a row has been removed or replaced. The other rows may then have moved in `present_ids`,
        # so a user's boolean mask, which goes by those positions, may be out of date.
        self.has_moved = False
        # How often an index's `build` has restarted the default ids at 0, which invalidates existing filters
        self.renumberings = 0

        self._ids_equal_rows = not strings  # While each row's id is its own number, no lookup is needed.
        self._lookup = _IdLookup()
        self._present_ids: Ids | None = None  # The cached result of `present_ids`
        # The number of edits that the log has forgotten, and the row of each later edit
        self._edit_log: tuple[int, list[int]] = (0, [])

    @property
    def size(self) -> int:
        """The number of rows, including the removed ones."""
        return self.version.size

    @property
    def is_present(self) -> NDArray[np.bool_]:
        """A flag for each row, which is False if the row has been removed."""
        return self._is_present[: self.size]

    def declare_types(self, kinds: dict[str, str]) -> None:
        """Give a new table its declared attributes."""
        self.declared_types = kinds
        self.attributes = {name: Column.empty(kind, 0) for name, kind in kinds.items()}

    def copy_without_rows(self) -> IdTable:
        """Return a table with no rows, but with this one's history and its kinds of id and attribute."""
        empty = IdTable(self.has_string_ids, self.next_number)
        empty.attributes = take_rows(self.attributes, slice(0))
        empty.declared_types = self.declared_types
        empty.column_names = self.column_names
        empty.inherit_history(self, has_default_ids=False)
        return empty

    def inherit_history(self, old: IdTable, has_default_ids: bool) -> None:
        """Take over the history of the ``old`` table, which this one is about to replace.

        ``has_default_ids`` says that this table's rows were numbered from 0, so its ids may repeat old ones.
        """
        reserved_names = [name for name in old.attributes if name.startswith(RESERVED_PREFIX)]
        if reserved_names and self.size:
            # No call can pass these attributes on, so they follow the rows' ids.
            old_rows = old.find(self.row_ids[: self.size])
            kept_rows = np.flatnonzero(old_rows != MISSING)
            columns = {name: old.attributes[name].take(old_rows[kept_rows]) for name in reserved_names}
            self.set_attributes(kept_rows, columns)

        self.has_moved = old.has_moved or old.size > 0
        self.renumberings = old.renumberings
        if not has_default_ids:
            self.next_number = max(self.next_number, old.next_number)
        elif old.next_number > 0:
            self.renumberings += 1

    def present_ids(self) -> Ids:
        """Return the ids of the present rows, in the rows' order, as a read-only array."""
        if self._present_ids is None:
            ids = self.row_ids[: self.size]
            if self.count < self.size:
                ids = ids[self._is_present[: self.size]]
            ids.flags.writeable = False
            self._present_ids = ids
        return self._present_ids

    def ids_of_rows(self, rows: NDArray[np.int64]) -> Ids:
        """Return the ids of some rows. The result may be ``rows`` itself, and not a copy."""
        return rows if self._ids_equal_rows else self.row_ids[rows]

    def present_rows(self) -> Indices:
        """Return the numbers of the rows that have not been removed, in ascending order."""
        return np.flatnonzero(self._is_present[: self.size])

    def find(self, ids: Ids) -> Indices:
        """Return the present row that has each id, or `MISSING` where there is none."""
        if not self.size or ids.dtype != self.row_ids.dtype:
            return np.full(len(ids), MISSING)

        if self._ids_equal_rows:
            rows = np.where((ids >= 0) & (ids < self.size), ids, MISSING)
        else:
            rows = self._lookup.find_last_rows(self.row_ids[: self.size], ids)
        if self.count < self.size:
            rows[~self._is_present[rows]] = MISSING
        return rows

    def rows_of_ids(self, ids: Ids) -> Indices:
        """Return the present row that has each id. Raise KeyError for the first id that has none."""
        rows = self.find(ids)
        if len(rows) and rows.min() == MISSING:
            raise KeyError(ids.item(rows.argmin()))
        return rows

    def rows_of_hits(self, ids: Ids, is_none: NDArray[np.bool_]) -> Indices:
        """Like `rows_of_ids`, for the result of `parse_padded_ids`. The padding of hits gets `MISSING`."""
        rows = np.where(is_none, MISSING, self.find(ids))
        is_unknown = (rows == MISSING) & ~is_none
        if is_unknown.any():
            require_padding(ids[is_unknown])
        return rows

    def find_attribute(self, argument: str, name: str) -> Column:
        """Return the attribute that a user's ``argument`` names. Only in an empty table may it be unknown."""
        if name in self.attributes:
            return self.attributes[name]
        if self.count:
            raise unknown_attribute_error(argument, name, self.attributes)
        return Column.empty("undecided", 0)

    def admit(self, ids: Ids | None, count: int, replace: bool) -> tuple[Ids, Indices]:
        """Check the ids of ``count`` new rows, or make default ids if ``ids`` is None. Nothing is changed.

        Return the new rows' ids, and the existing rows that they replace. Unless ``replace`` is True, an id
        that is in the table already is an error.
        """
        if ids is None:
            return self._make_default_ids(count), np.empty(0, np.intp)
        if len(ids) != count:
            raise id_count_error(count, f"{len(ids):,}")
        if not count:
            return self.row_ids[:0].copy(), np.empty(0, np.intp)

        self.require_same_id_type(ids)
        require_distinct(ids)
        rows = self.find(ids)
        if not replace and rows.max() != MISSING:
            existing_id = ids.item(np.argmax(rows != MISSING))
            raise InputError(
                f"The id {existing_id!r:.80} is in the index already. To replace its vector, use upsert."
            )
        return ids, rows[rows != MISSING]

    def require_same_id_type(self, ids: Ids) -> None:
        """Raise if ``ids`` are strings and the table's ids are integers, or the other way round."""
        are_strings = ids.dtype == object
        if len(ids) and self.has_string_ids is not None and self.has_string_ids != are_strings:
            kind = "strings" if self.has_string_ids else "integers"
            raise InputError(f"This index's ids are {kind}, so it cannot take the id {ids.item(0)!r:.80}.")

    def _make_default_ids(self, count: int) -> Ids:
        """Return the next ``count`` consecutive numbers, for rows that come without ids."""
        if not count:
            return self.row_ids[:0].copy()
        if self.has_string_ids:
            raise InputError("This index's ids are strings, so new rows need ids.")
        if self.next_number + count - 1 > LARGEST_ID:
            raise InputError(f"There are no {count:,} numbers left above the largest id. Pass ids.")
        return np.arange(count, dtype=np.int64) + self.next_number

    def extend(
        self,
        ids: Ids,
        replaced_rows: Indices,
        store: Sized,
        append_vectors: Callable[[], None],
        new_attributes: Columns,
        column_names: ColumnNames,
    ) -> None:
        """Add one or more rows, and remove the rows that they replace.

        ``ids`` and ``replaced_rows`` are the results of `admit`. ``append_vectors`` must add the new rows'
        vectors to the ``store``. The ids are committed if, and only if, the store has got those vectors.
        """
        # The new entries go into spare capacity or into new arrays, where no reader looks yet.
        old_size = self.size
        size = old_size + len(ids)
        # The first rows decide the ids' dtype.
        row_ids = with_capacity(self.row_ids if old_size else ids[:0], old_size, size)
        is_present = with_capacity(self._is_present, old_size, size)
        row_ids[old_size:size] = ids
        is_present[old_size:size] = True

        are_strings = bool(ids.dtype == object)
        next_number = self.next_number
        ids_equal_rows = False
        if not are_strings:
            # A single id skips `max` and `all`, which would take a good part of the time of adding one row.
            largest_id = ids.item() if len(ids) == 1 else int(ids.max())
            next_number = max(next_number, largest_id + 1)
            ids_equal_rows = self._ids_equal_rows and largest_id == size - 1
            if ids_equal_rows and len(ids) > 1:
                ids_equal_rows = bool((ids == np.arange(old_size, size)).all())

        attributes = self.attributes
        if attributes or new_attributes:
            old_rows = self.find(ids) if len(replaced_rows) else np.full(len(ids), MISSING)
            attributes = prepare_append(attributes, self.is_present, len(row_ids), new_attributes, old_rows)

        count = self.count + len(ids) - len(replaced_rows)
        rows_added = self.rows_added + len(ids)
        version = self._log_edits(replaced_rows, size)

        def commit() -> None:
            is_present[replaced_rows] = False
            self.row_ids = row_ids
            self._is_present = is_present
            self._present_ids = None
            self.attributes = attributes
            self.count = count
            self.peak_count = max(self.peak_count, count)
            self.has_string_ids = are_strings
            self.next_number = next_number
            self._ids_equal_rows = ids_equal_rows
            self.rows_added = rows_added
            self.has_moved = self.has_moved or len(replaced_rows) > 0
            self.column_names = self.column_names or column_names
            self.version = version

        def store_has_grown() -> bool:
            return len(store) == size

        change_then_commit(append_vectors, store_has_grown, commit)

    def remove(self, rows: Indices) -> None:
        """Mark some present rows as removed. A row may be listed more than once."""
        sorted_rows = np.sort(rows)  # np.unique hashes, which takes far longer on millions of rows.
        repeats = int(np.count_nonzero(sorted_rows[1:] == sorted_rows[:-1]))
        count = self.count - len(rows) + repeats
        version = self._log_edits(rows, self.size)

        def commit() -> None:
            self._is_present[rows] = False
            self._present_ids = None
            self.count = count
            self.has_moved = self.has_moved or len(rows) > 0
            self.version = version

        run_to_completion(commit)

    def set_attributes(self, rows: Indices, new_attributes: Columns) -> None:
        """Overwrite some attributes of distinct ``rows``. Each column has a value for each of those rows."""
        attributes, writes = prepare_update(
            self.attributes, self.is_present, len(self.row_ids), new_attributes, rows
        )
        version = self._log_edits(rows, self.size)

        def commit() -> None:
            for column, written_rows, values, widths in writes:
                column.write(written_rows, values, widths)
            self.attributes = attributes
            self.version = version

        run_to_completion(commit)

    def prepare_restoration(self, rows: Indices) -> Callable[[], None]:
        """Return a function that undoes the next change, which may add rows and edit the present ``rows``.

        The function starts a new epoch, as something may have been derived from the change meanwhile.
        """
        old_state = vars(self).copy()
        old_values = [
            (column, column.values[rows], column.widths[rows]) for column in self.attributes.values()
        ]
        version = Version.start_epoch(self.size)

        def restore() -> None:
            vars(self).update(old_state, version=version, _lookup=_IdLookup(), _edit_log=(0, []))
            self._is_present[rows] = True
            for column, values, widths in old_values:
                column.write(rows, values, widths)

        return restore

    def _log_edits(self, rows: Indices, new_size: int) -> Version:
        """Log rows that are about to be edited, and return the version that the change is to commit.

        If the change then fails, the log names rows that have not changed, which does no harm.
        """
        forgotten_count, logged_rows = self._edit_log
        edit_count = forgotten_count + len(logged_rows) + len(rows)
        if edit_count - forgotten_count > MAX_LOGGED_EDITS:
            self._edit_log = (edit_count, [])
        else:
            logged_rows.extend(rows.tolist())
        return Version(self.version.epoch, new_size, edit_count)

    def rows_changed_since(self, old: Version, limit: float) -> Indices | None:
        """Return the distinct rows that were added or edited since ``old``, a version in the same epoch.

        Return None if there may be more than ``limit`` of them, or if the log no longer reaches back so far.
        """
        forgotten_count, logged_rows = self._edit_log
        change_count = (self.version.edits - old.edits) + (self.size - old.size)
        if old.edits < forgotten_count or change_count > limit:
            return None

        edited_rows = logged_rows[old.edits - forgotten_count :]
        added_rows = range(old.size, self.size)
        return np.fromiter({*edited_rows, *added_rows}, np.intp)

    def compact(self, store: Sized, compact_store: Callable[[Indices], None]) -> None:
        """Drop the removed rows, renumber the others from 0, and start a new epoch.

        ``compact_store`` gets the rows to keep, and must drop the others from the ``store``. The ids are
        committed if, and only if, the store has dropped them.
        """
        kept_rows = self.present_rows()
        row_ids = self.row_ids[kept_rows]
        is_present = np.ones(len(kept_rows), np.bool_)
        lookup = _IdLookup()
        attributes = take_rows(self.attributes, kept_rows)
        version = Version.start_epoch(len(kept_rows))

        def commit() -> None:
            self.row_ids = row_ids
            self._is_present = is_present
            self._lookup = lookup
            self.attributes = attributes
            self._ids_equal_rows = False
            self._edit_log = (0, [])
            self.version = version

        def store_has_shrunk() -> bool:
            return len(store) == len(kept_rows)

        change_then_commit(partial(compact_store, kept_rows), store_has_shrunk, commit)


def check_first_ids(ids: Any, count: int) -> Ids:
    """Check and return the ids that a user has passed for the first ``count`` rows of an index to be made."""
    id_array, _ = parse_new_ids(ids, count)
    checked_ids, _ = IdTable().admit(id_array, count, replace=False)
    return checked_ids


def require_distinct(ids: NDArray[Any]) -> None:
    """Raise if an id occurs more than once."""
    # Distinct strings and ascending integers are recognised without sorting.
    if ids.dtype == object:
        if len(set(ids)) == len(ids):
            return
    elif (ids[1:] > ids[:-1]).all():
        return

    sorted_ids = np.sort(ids)
    repeated = sorted_ids[1:][sorted_ids[1:] == sorted_ids[:-1]]
    if len(repeated):
        raise InputError(f"The id {repeated.item(0)!r:.80} is given more than once.")


class _IdLookup:
    """Finds rows by id, for an array of ids that only grows. It takes in new ids when it is next asked.

    Strings and the most recent integers are kept in a dict. Older integers are kept in a sorted array, which
    takes a sixth of the memory and finds many ids at once.
    """

    def __init__(self) -> None:
        self._sorted_ids = np.empty(0, np.int64)
        self._sorted_rows = np.empty(0, np.intp)  # The row of each sorted id
        self._is_consecutive = False  # If the sorted ids have no gaps or repeats, a subtraction finds one.
        self._unsorted: dict[Any, int] = {}  # The last row of each id that has come since the last sort
        self._indexed_count = 0  # The number of rows that the arrays and the dict cover together
        self._guard = ForkSafeLock()

    def find_last_rows(self, row_ids: Ids, ids: Ids) -> Indices:
        """Return the last position in ``row_ids`` of each id, or `MISSING`. Threads may call this at once."""
        with self._guard.lock:
            self._index_new_rows(row_ids, len(ids))
            rows = self._find_sorted(ids) if len(self._sorted_ids) else np.full(len(ids), MISSING)
            if self._unsorted:
                # An id may be in both places. The larger row is the later one, and any row is above MISSING.
                recent_rows = np.fromiter(
                    map(self._unsorted.get, ids.tolist(), repeat(MISSING)), np.intp, len(ids)
                )
                np.maximum(rows, recent_rows, out=rows)
            return rows

    def _index_new_rows(self, row_ids: Ids, wanted_count: int) -> None:
        """Take in the rows that are new, before ``wanted_count`` ids are looked up."""
        size = len(row_ids)
        unsorted_count = size - len(self._sorted_ids)
        limit = MAX_UNSORTED_IDS + MAX_UNSORTED_SHARE * size
        if unsorted_count and unsorted_count + wanted_count > limit and row_ids.dtype != object:
            self._sort(row_ids)

        first_new = self._indexed_count
        self._unsorted.update(zip(row_ids[first_new:].tolist(), range(first_new, size), strict=True))
        self._indexed_count = size

    def _sort(self, row_ids: NDArray[np.int64]) -> None:
        """Put all the ids in the sorted array, and empty the dict."""
        rows = np.argsort(row_ids, kind="stable")  # Of the rows that share an id, the last one stays last.
        sorted_ids = row_ids[rows]
        is_consecutive = bool((np.diff(sorted_ids) == 1).all())
        # Each of these is one statement, so that Ctrl-C cannot come between stores that belong together.
        self._sorted_ids, self._sorted_rows, self._is_consecutive = sorted_ids, rows, is_consecutive
        self._unsorted, self._indexed_count = {}, len(rows)

    def _find_sorted(self, ids: NDArray[np.int64]) -> Indices:
        """Return the last row of each id among the sorted ones, or `MISSING`."""
        if self._is_consecutive:
            positions = ids - self._sorted_ids[0]
        else:
            positions = self._sorted_ids.searchsorted(ids, "right") - 1
        is_match = self._sorted_ids.take(positions, mode="clip") == ids
        return np.where(is_match, self._sorted_rows.take(positions, mode="clip"), MISSING)
