"""An engine's rows and their ids, behind the lock that every index needs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._util.blocks import slices
from .._util.checks import whole_number
from .._util.closing import Closing
from .._util.locks import SharedLock
from .._util.progress import Progress, reported
from ..engines.entries import MOST_ROWS
from ..engines.metrics import Metric
from ..engines.protocol import MOST_DIM, Engine, Matrix, Numbers, Vectors
from ..errors import GpuTimeoutError, InputError, OutOfMemoryError, StateError
from .id_input import Ids, existing_ids, new_ids
from .ids import IdTable
from .vectors import BLOCK_VALUES, check_rows, shaped_vectors, stored_blocks, stored_dtype

T = TypeVar("T")

# Removed rows are only masked until they are this share of all, so each removal pays for moving a few rows.
MOST_REMOVED = 1 / 4


class Table(Closing):
    """Readers run side by side. A change waits for those that have started."""

    def __init__(
        self,
        engine: Engine,
        dim: int,
        metric: Metric,
        dtype: DTypeLike = "float32",
        centroids: Vectors | None = None,
    ) -> None:
        self.engine, self.metric = engine, metric
        self.dim, self.dtype = whole_number("dim", dim, 1, MOST_DIM), stored_dtype(dtype)
        self.lists = None if centroids is None else engine.lists(centroids, self.dtype)
        self.rows = engine.rows(self.dim, self.dtype) if self.lists is None else self.lists
        self.ids = IdTable()
        self.closed = False
        self.int8: bool | None = None
        self._guard = SharedLock()

    def read(self, work: Callable[..., T], *arguments: Any) -> T:
        """Call ``work`` while the rows are ready and nothing changes."""
        return self._guard.read(self._make_ready, work, *arguments)

    def read_ids(self, work: Callable[[IdTable], T]) -> T:
        """The same for work that needs no rows."""
        return self._guard.read(self._require_idle, lambda: work(self.ids))

    def change(self, work: Callable[..., T], *arguments: Any) -> T:
        self._require_not_reading()
        with np.errstate(all="ignore"):
            return self._guard.write(self._require_usable, work, *arguments)

    def _make_ready(self) -> None:
        if self.closed or self._guard.writer or self._guard.is_abandoned:
            self._require_idle()
        self.engine.require_usable()
        if not self.rows.is_ready(self.metric):
            self.change(self.rows.make_ready, self.metric)

    def require_open(self) -> None:
        if self.closed:
            raise StateError("The index is closed.")

    def _require_usable(self) -> None:
        self._require_idle()
        self.engine.require_usable()

    def _require_idle(self) -> None:
        self.require_open()
        if self._guard.is_abandoned:
            raise StateError(
                "This process was forked while another thread was changing the index, or preparing it for "
                "the first search after a change, so its copy may be incomplete. Fork while the index is "
                "idle, or start workers with spawn."
            )
        self._require_not_changing()

    def _require_not_changing(self) -> None:
        """The caller holds the lock, so a writer can only be its own thread."""
        if self._guard.writer is not None and not self.closed:
            raise StateError("The index is being changed, so a progress callback cannot use it.")

    def _require_not_reading(self) -> None:
        if threading.get_ident() in self._guard.readers:
            raise StateError("The index is being read, so a progress callback cannot change or close it.")

    def add(
        self, vectors: ArrayLike, ids: Any = None, replace: bool = False, progress: Progress = None
    ) -> Ids:
        array = shaped_vectors("vectors", vectors, self.dim, self.engine)[0]
        given = None if ids is None else new_ids(ids, len(array))[0]
        return self.change(self._add, array, given, replace, progress)

    def _add(self, array: Matrix, ids: Ids | None, replace: bool, progress: Progress) -> Ids:
        count, removed = len(array), self.ids.size - self.ids.count
        if self.ids.count + count > MOST_ROWS:
            raise InputError(f"An index holds at most {MOST_ROWS:,} rows.")
        new, replaced = self.ids.admit(ids, count, replace)
        # Rows that are on their way out make room for new ones, and so many as there have been always fit.
        short, slack = count - self.rows.room, self.rows.slack
        if count and short > 0:
            grows = self.ids.count + count - len(replaced) > self.ids.peak
            self.rows.require_room(count, removed + (min(len(replaced), slack) if grows else slack))
        if count and (short > slack or self.ids.size + count > MOST_ROWS):
            check_rows(array, self.dtype, self.metric, ids)  # Before anything moves
            self._reclaim()
            replaced = self.ids.admit(ids, count, replace)[1]
        with closing(stored_blocks(array, self.dtype, self.metric, ids)) as checked:
            self.extend(new, replaced, reported(checked, count, progress), slack if short > 0 else 0)
        self._tidy()
        return new

    def extend(self, new: Ids, replaced: Numbers, blocks: Iterable[Matrix], over: int = 0) -> None:
        if len(new):
            self.ids.extend(new, replaced, lambda: self.rows.append(blocks, len(new), over))

    def choose_int8(self, choice: bool | None) -> None:
        self.rows.choose_int8(choice)
        self.int8 = choice

    def swap(self, other: Table) -> None:
        """Trade contents with a table that no one else uses."""

        def trade() -> None:
            mine = self.rows, self.lists, self.ids
            self.rows, self.lists, self.ids = other.rows, other.lists, other.ids
            other.rows, other.lists, other.ids = mine

        self.change(trade)

    def existing_ids(self, ids: Any) -> tuple[Ids, bool]:
        """Call it before taking the lock, since a generator of ids may use the index."""
        return existing_ids(
            ids, self.ids.count, lambda part: self.read_ids(lambda table: table.rows_of(part))
        )

    def remove(self, ids: Any) -> None:
        self.change(self._remove, self.existing_ids(ids)[0])

    def _remove(self, ids: Ids) -> None:
        self.ids.remove(self.ids.rows_of(ids))
        self._tidy()

    def _tidy(self) -> None:
        if self.ids.size - self.ids.count > MOST_REMOVED * self.ids.size:
            # The change has been made, and what cannot be freed now can wait for the next.
            with suppress(MemoryError, OutOfMemoryError, GpuTimeoutError):
                self._reclaim()

    def _reclaim(self) -> None:
        self.ids.compact(self.rows.keep)
        self.rows.make_ready(self.metric)

    def present_blocks(self, most_rows: int = MOST_ROWS) -> Iterator[NDArray[Any]]:
        """For a reader: the rows that have not been removed, in order."""
        rows = self.ids.present_rows()
        size = min(BLOCK_VALUES // self.dim or 1, most_rows)
        return (self.rows.gather(rows[part]) for part in slices(len(rows), size))

    def close(self) -> None:
        self._require_not_reading()
        self._guard.write(self._require_not_changing, self._close)

    def _close(self) -> None:
        self.closed, self.ids = True, IdTable()
        self.rows.close()
