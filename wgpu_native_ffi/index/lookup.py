"""Finding rows by id."""

from __future__ import annotations

from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.locks import ForkSafeLock
from ..engines.protocol import Numbers
from .id_input import Ids

MISSING = -1
# Integers are sorted anew once the unsorted ones, or those asked for, are this fraction of the rows.
UNSORTED_FRACTION = 1 / 16
MIN_SORTED = 256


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
