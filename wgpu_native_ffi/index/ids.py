"""Which id and attributes each row has, and which rows have been removed."""

from __future__ import annotations

from collections.abc import Callable, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.interrupts import change_both
from .._util.labels import Names
from ..engines.mask import Mask
from ..engines.protocol import Numbers
from ..errors import InputError
from .attributes.columns import Columns, taken, with_rows, with_values
from .id_input import LARGEST_ID, Ids, count_mismatch, new_ids
from .lookup import MISSING, Lookup

MAX_LISTED_CHANGES = 2**16


class IdTable:
    """Rows are numbered in the order of adding. A removed one keeps its number until `compact`.

    A change is worked out first and then committed, so Ctrl-C leaves it whole or absent.

    ``changed`` lists the rows that may have been removed or given other attributes, for cached filters.
    If that is too much to list, or the rows get other numbers, it becomes a new list.
    """

    def __init__(self, strings: bool | None = None, next_number: int = 0) -> None:
        self.strings = strings  # None until the first row decides it
        self.next_number = next_number
        self.of_row: Ids = np.empty(0, object if strings else np.int64)  # Both have spare capacity.
        self._present = np.empty(0, np.bool_)
        self.size = self.count = 0  # With the removed rows, and without
        self._is_numbered = not strings  # Each row's id is its number.
        self.peak = 0  # The greatest count so far
        self.rows_added = 0  # It tells whether an addition has been committed.
        self.has_moved = False  # True once a row has been removed or replaced, so that old masks are stale.
        self.restarts = (
            0  # How often `build` has handed out default ids again, so that old filters are stale.
        )
        self.column_names: Names = None  # From the first vectors whose dimensions had names
        self._lookup = Lookup()
        self._listed: Ids | None = None
        self._mask: Mask | None = None
        self.attributes: Columns = {}
        self.changed: list[int] = []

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

    def mask(self) -> Mask | None:
        """The rows that are present. None stands for all."""
        if self._mask is None and self.count < self.size:
            self._mask = Mask(self._present[: self.size])
        return self._mask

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
        of_row, present, size = self.of_row, self._present, self.size + len(new)
        if size > len(of_row) or of_row.dtype != new.dtype:
            capacity = max(size, self.size * 3 // 2)
            of_row, present = np.empty(capacity, new.dtype), np.empty(capacity, np.bool_)
            of_row[: self.size], present[: self.size] = self.of_row[: self.size], self._present[: self.size]
        of_row[self.size : size], present[self.size : size] = new, True
        strings, count = bool(new.dtype == object), self.count + len(new) - len(replaced)
        next_number, peak, is_numbered = self.next_number, max(self.peak, count), False
        if not strings:  # For one row, NumPy's reductions would be a good part of the addition's time.
            largest = new.item() if len(new) == 1 else int(new.max())
            next_number, is_numbered = (
                max(self.next_number, largest + 1),
                self._is_numbered and largest == size - 1,
            )
            is_numbered = is_numbered and (len(new) == 1 or bool((new == np.arange(self.size, size)).all()))
        attributes = self.attributes
        if attributes or given:
            old_rows = self.find(new) if len(replaced) else np.full(len(new), MISSING)
            attributes = with_rows(attributes, self.size, len(of_row), given, old_rows)
        if len(replaced):
            self._note_changes(replaced)
        mask = self._mask
        rows_added = self.rows_added + len(new)
        has_moved = self.has_moved or len(replaced) > 0

        def commit() -> None:
            present[replaced] = False
            self.of_row, self._present, self.size, self.count = of_row, present, size, count
            self.strings, self.next_number, self._listed, self._mask = strings, next_number, None, None
            self.peak, self._is_numbered, self.attributes = peak, is_numbered, attributes
            self.rows_added = rows_added
            self.has_moved = has_moved
            self.column_names = self.column_names or names

        change_both(append, lambda: len(store) == size, commit)
        self._update_mask(mask, replaced)

    def remove(self, rows: Numbers) -> None:
        ordered = np.sort(rows)  # np.unique hashes, which takes far longer on millions of rows.
        repeats = int(np.count_nonzero(ordered[1:] == ordered[:-1]))
        count = self.count - len(rows) + repeats
        mask = self._mask

        def commit() -> None:
            self._present[rows] = False
            self.count = count
            self.has_moved = self.has_moved or len(rows) > 0
            self._listed = self._mask = None

        change_both(lambda: self._note_changes(rows), lambda: not self._present[rows].all(), commit)
        self._update_mask(mask, rows)

    def set_attributes(self, rows: Numbers, given: Columns) -> None:
        attributes, writes = with_values(self.attributes, self.size, len(self.of_row), given, rows)
        self._note_changes(rows)

        def commit() -> None:
            for column, *arguments in writes:
                column.write(*arguments)
            self.attributes = attributes

        try:
            commit()
        except BaseException:  # An interrupt between two columns must not leave half of the change.
            commit()
            raise

    def _note_changes(self, rows: Numbers) -> None:
        """Call it before they change."""
        if len(self.changed) + len(rows) > MAX_LISTED_CHANGES:
            self.changed = []
        else:
            self.changed += rows.tolist()

    def _update_mask(self, mask: Mask | None, removed: Numbers) -> None:
        """After an interrupt here, the next search makes a new one."""
        if mask and mask.update(self._present[: self.size], self.count, removed):
            self._mask = mask

    def compact(self, store: Sized, keep: Callable[[Numbers], None]) -> None:
        """Number the rows anew without the removed ones, provided that ``keep`` does so in the ``store``."""
        rows = self.present_rows()
        of_row, present, lookup = self.of_row[rows], np.ones(len(rows), np.bool_), Lookup()
        attributes = taken(self.attributes, rows)
        self.changed = []

        def commit() -> None:
            self.of_row, self._present, self._lookup, self.attributes = of_row, present, lookup, attributes
            self.size, self._mask, self._is_numbered = self.count, None, False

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
