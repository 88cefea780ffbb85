"""Which id and attributes each row has, which rows have been removed, and finding rows by id."""

from __future__ import annotations

from collections.abc import Callable, Sized
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.arrays import with_capacity
from ..._util.closing import change_both, change_whole
from ..._util.ids import LARGEST_ID, Ids, count_mismatch, new_ids
from ..._util.labels import Names
from ..._util.locks import ForkSafeLock
from ...compute.engine import Numbers
from ...errors import InputError
from .attributes import Columns, taken, with_rows, with_values
from .version import Version

MAX_LOGGED_EDITS = 2**16  # In rows. A mask that is further behind is made anew.

MISSING = -1
# Integers are sorted anew once the unsorted ones, or those asked for, are this fraction of the rows.
UNSORTED_FRACTION = 1 / 16
MIN_SORTED = 256


class IdTable:
    """Rows are numbered in the order of adding. A removed one keeps its number until `compact`.

    A change is worked out first and then committed, so Ctrl-C leaves it whole or absent.

    The commit raises the ``version``. A log keeps the rows that the latest edits have touched.
    """

    def __init__(self, strings: bool | None = None, next_number: int = 0) -> None:
        self.strings = strings  # None until the first row decides it
        self.next_number = next_number
        self.of_row: Ids = np.empty(0, object if strings else np.int64)  # Both have spare capacity.
        self._present = np.empty(0, np.bool_)
        self.version = Version.start_epoch(0)
        self.count = 0  # Of the rows that are present
        self._is_numbered = not strings  # Each row's id is its number.
        self.peak = 0  # The greatest count so far
        self.rows_added = 0  # It tells whether an addition has been committed.
        self.has_moved = False  # True once a row has been removed or replaced, so that old masks are stale.
        self.restarts = 0  # How often `build` has handed out default ids again, which outdates filters
        self.column_names: Names = None  # From the first vectors whose dimensions had names
        self._lookup = Lookup()
        self._listed: Ids | None = None
        self.attributes: Columns = {}
        self._edit_log: tuple[int, list[int]] = (0, [])  # How many edits it has forgotten, and the others

    @property
    def size(self) -> int:
        """The count of rows, removed ones included."""
        return self.version.size

    def emptied(self) -> IdTable:
        """Return a table with no rows, and with this one's history and kinds of id and attribute."""
        other = IdTable(self.strings, self.next_number)
        other.attributes = taken(self.attributes, slice(0))
        other.column_names = self.column_names
        other.succeed(self, has_default_ids=False)
        return other

    def succeed(self, old: IdTable, has_default_ids: bool) -> None:
        """Take over the history of the table that this one is about to replace."""
        self.has_moved = old.has_moved or old.size > 0
        self.restarts = old.restarts
        if not has_default_ids:
            self.next_number = max(self.next_number, old.next_number)
        elif old.next_number > 0:
            self.restarts += 1

    @property
    def present(self) -> NDArray[np.bool_]:
        return self._present[: self.size]

    def listed(self) -> Ids:
        """The ids that are present, in order, read-only."""
        if self._listed is None:
            ids = self.of_row[: self.size]
            ids = ids[self._present[: self.size]] if self.count < self.size else ids
            ids.flags.writeable = False
            self._listed = ids
        return self._listed

    def of_rows(self, rows: NDArray[np.int64]) -> Ids:
        """It may return ``rows`` itself."""
        return rows if self._is_numbered else self.of_row[rows]

    def present_rows(self) -> Numbers:
        return np.flatnonzero(self._present[: self.size])

    def find(self, ids: Ids) -> Numbers:
        """Each id's row, or MISSING."""
        if not self.size or ids.dtype != self.of_row.dtype:
            return np.full(len(ids), MISSING)
        if self._is_numbered:
            rows = np.where((ids >= 0) & (ids < self.size), ids, MISSING)
        else:
            rows = self._lookup.last_rows(self.of_row[: self.size], ids)
        if self.count < self.size:
            rows[~self._present[rows]] = MISSING
        return rows

    def rows_of(self, ids: Ids) -> Numbers:
        rows = self.find(ids)
        if len(rows) and rows.min() == MISSING:
            raise KeyError(ids.item(rows.argmin()))
        return rows

    def admit(self, new: Ids | None, count: int, replace: bool) -> tuple[Ids, Numbers]:
        """The checked ids of ``count`` new rows, and the rows that they replace. Nothing changes."""
        if new is None:
            return self._numbered(count), np.empty(0, np.intp)
        if len(new) != count:
            raise count_mismatch(count, f"{len(new):,}")
        if not count:
            return self.of_row[:0].copy(), np.empty(0, np.intp)
        self.require_kind(new)
        require_distinct(new)
        rows = self.find(new)
        if not replace and rows.max() != MISSING:
            taken = new.item(np.argmax(rows != MISSING))
            raise InputError(
                f"The id {taken!r:.80} is in the index already. To replace its vector, use upsert."
            )
        return new, rows[rows != MISSING]

    def require_kind(self, ids: Ids) -> None:
        if len(ids) and self.strings is not None and self.strings != (ids.dtype == object):
            kind = "strings" if self.strings else "integers"
            raise InputError(f"This index's ids are {kind}, so it cannot take the id {ids.item(0)!r:.80}.")

    def _numbered(self, count: int) -> Ids:
        if not count:
            return self.of_row[:0].copy()
        if self.strings:
            raise InputError("This index's ids are strings, so new rows need ids.")
        if self.next_number + count - 1 > LARGEST_ID:
            raise InputError(f"There are no {count:,} numbers left above the largest id. Pass ids.")
        return np.arange(count, dtype=np.int64) + self.next_number

    def extend(
        self,
        new: Ids,
        replaced: Numbers,
        store: Sized,
        append: Callable[[], None],
        given: Columns,
        names: Names,
    ) -> None:
        """Take what `admit` gave, provided that ``append`` gets the rows themselves into the ``store``."""
        old_size = self.size
        size = old_size + len(new)
        of_row = with_capacity(self.of_row if old_size else new[:0], old_size, size)
        present = with_capacity(self._present, old_size, size)
        of_row[old_size:size] = new
        present[old_size:size] = True
        count = self.count + len(new) - len(replaced)
        strings = bool(new.dtype == object)
        next_number = self.next_number
        is_numbered = False
        if not strings:  # For one row, NumPy's reductions would be a good part of the addition's time.
            largest = new.item() if len(new) == 1 else int(new.max())
            next_number = max(next_number, largest + 1)
            is_numbered = self._is_numbered and largest == size - 1
            if is_numbered and len(new) > 1:
                is_numbered = bool((new == np.arange(old_size, size)).all())
        attributes = self.attributes
        if attributes or given:
            old_rows = self.find(new) if len(replaced) else np.full(len(new), MISSING)
            attributes = with_rows(attributes, old_size, len(of_row), given, old_rows)
        rows_added = self.rows_added + len(new)
        version = self._log_edits(replaced, size)

        def commit() -> None:
            present[replaced] = False
            self.of_row = of_row
            self._present = present
            self._listed = None
            self.attributes = attributes
            self.count = count
            self.peak = max(self.peak, count)
            self.strings = strings
            self.next_number = next_number
            self._is_numbered = is_numbered
            self.rows_added = rows_added
            self.has_moved = self.has_moved or len(replaced) > 0
            self.column_names = self.column_names or names
            self.version = version

        change_both(append, lambda: len(store) == size, commit)

    def remove(self, rows: Numbers) -> None:
        ordered = np.sort(rows)  # np.unique hashes, which takes far longer on millions of rows.
        repeats = int(np.count_nonzero(ordered[1:] == ordered[:-1]))
        count = self.count - len(rows) + repeats
        version = self._log_edits(rows, self.size)

        def commit() -> None:
            self._present[rows] = False
            self._listed = None
            self.count = count
            self.has_moved = self.has_moved or len(rows) > 0
            self.version = version

        change_whole(commit)

    def set_attributes(self, rows: Numbers, given: Columns) -> None:
        attributes, writes = with_values(self.attributes, self.size, len(self.of_row), given, rows)
        version = self._log_edits(rows, self.size)

        def commit() -> None:
            for column, *arguments in writes:
                column.write(*arguments)
            self.attributes = attributes
            self.version = version

        change_whole(commit)

    def _log_edits(self, rows: Numbers, size: int) -> Version:
        """Log rows that are about to be edited, and return the version to commit.

        If the change then fails, the log names rows that are as they were, which does no harm.
        """
        forgotten, logged = self._edit_log
        edits = forgotten + len(logged) + len(rows)
        if edits - forgotten > MAX_LOGGED_EDITS:
            self._edit_log = edits, []
        else:
            logged += rows.tolist()
        return Version(self.version.epoch, size, edits)

    def rows_changed_since(self, old: Version, limit: float) -> Numbers | None:
        """Return the rows that were added or edited in this epoch. None if they may be over ``limit``."""
        forgotten, logged = self._edit_log
        if old.edits < forgotten or self.version.edits - old.edits + self.size - old.size > limit:
            return None
        return np.fromiter({*logged[old.edits - forgotten :], *range(old.size, self.size)}, np.intp)

    def compact(self, store: Sized, keep: Callable[[Numbers], None]) -> None:
        """Number the rows anew without the removed ones, provided that ``keep`` does so in the ``store``."""
        rows = self.present_rows()
        of_row = self.of_row[rows]
        present = np.ones(len(rows), np.bool_)
        lookup = Lookup()
        attributes = taken(self.attributes, rows)
        version = Version.start_epoch(len(rows))

        def commit() -> None:
            self.of_row = of_row
            self._present = present
            self._lookup = lookup
            self.attributes = attributes
            self._is_numbered = False
            self._edit_log = 0, []
            self.version = version

        change_both(lambda: keep(rows), lambda: len(store) == len(rows), commit)


def first_ids(ids: Any, count: int) -> Ids:
    """What a user has passed for the first ``count`` rows of an index, checked before there is one."""
    return IdTable().admit(new_ids(ids, count)[0], count, False)[0]


def require_distinct(ids: NDArray[Any]) -> None:
    if ids.dtype == object:
        if len(set(ids)) == len(ids):
            return
    elif (ids[1:] > ids[:-1]).all():
        return
    ordered = np.sort(ids)
    if len(twice := ordered[1:][ordered[1:] == ordered[:-1]]):
        raise InputError(f"The id {twice.item(0)!r:.80} is given more than once.")


class Lookup:
    """An index over a growing array of ids, brought up to date when it is asked.

    Strings and the latest integers are in a dict. Other integers are sorted, which takes a sixth of the
    memory and finds many at once.
    """

    def __init__(self) -> None:
        self._sorted = np.empty(0, np.int64)
        self._sorted_rows = np.empty(0, np.intp)
        self._consecutive = False
        self._latest: dict[Any, int] = {}
        self._known = 0
        self._guard = ForkSafeLock()

    def last_rows(self, of_row: Ids, ids: Ids) -> Numbers:
        """The last row that has each of ``ids``, or MISSING. Threads may share this."""
        with self._guard.lock:
            return self._last_rows(of_row, ids)

    def _last_rows(self, of_row: Ids, ids: Ids) -> Numbers:
        size, unsorted = len(of_row), len(of_row) - len(self._sorted)
        is_due = unsorted and unsorted + len(ids) > MIN_SORTED + UNSORTED_FRACTION * size
        if is_due and of_row.dtype != object:
            self._sort(of_row)
        self._latest.update(zip(of_row[self._known :].tolist(), range(self._known, size), strict=True))
        self._known = size
        rows = self._among_sorted(ids) if len(self._sorted) else np.full(len(ids), MISSING)
        if self._latest:
            latest = np.fromiter(map(self._latest.get, ids.tolist(), repeat(MISSING)), np.intp, len(ids))
            np.maximum(rows, latest, out=rows)
        return rows

    def _sort(self, of_row: NDArray[np.int64]) -> None:
        rows = np.argsort(of_row, kind="stable")
        ordered = of_row[rows]
        consecutive, size = bool((np.diff(ordered) == 1).all()), len(rows)
        self._sorted, self._sorted_rows, self._consecutive = ordered, rows, consecutive
        self._latest, self._known = {}, size

    def _among_sorted(self, ids: NDArray[np.int64]) -> Numbers:
        places = ids - self._sorted[0] if self._consecutive else self._sorted.searchsorted(ids, "right") - 1
        found = self._sorted.take(places, mode="clip") == ids
        return np.where(found, self._sorted_rows.take(places, mode="clip"), MISSING)
