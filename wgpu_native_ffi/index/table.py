"""An index's store, searcher and ids, behind the lock that every index needs."""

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
from .._util.sizes import ceil_div
from ..engines.inverted_lists import InvertedLists
from ..engines.keys import MAX_ROWS, MIN_EMPTY_KEY, NO_KEY, Keys
from ..engines.metrics import Metric
from ..engines.protocol import MAX_DIM, Engine, Matrix, Numbers, SearchRequest, Vectors
from ..errors import GpuTimeoutError, InputError, OutOfMemoryError, StateError
from ..vectors import BLOCK_VALUES, check_rows, shaped_vectors, stored_blocks, stored_dtype
from .id_input import Ids, existing_ids, new_ids
from .ids import IdTable

T = TypeVar("T")

# Removed rows are only masked until they are this fraction of all, so a removal pays for moving a few rows.
MAX_REMOVED = 1 / 4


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
        self.dim, self.dtype = whole_number("dim", dim, 1, MAX_DIM), stored_dtype(dtype)
        self.lists = None if centroids is None else InvertedLists(centroids)
        self.store = engine.store(self.dim, self.dtype, 0 if centroids is None else len(centroids))
        self.searcher = engine.searcher(self.store, self.lists)
        self.ids = IdTable()
        self.closed = False
        self.int8: bool | None = None
        self._guard = SharedLock()

    def read(self, work: Callable[..., T], *arguments: Any) -> T:
        """Call ``work`` while the rows are ready and nothing changes."""
        return self._guard.read(self._prepare, work, *arguments)

    def read_ids(self, work: Callable[[IdTable], T]) -> T:
        """The same for work that needs no rows."""
        return self._guard.read(self._require_idle, lambda: work(self.ids))

    def change(self, work: Callable[..., T], *arguments: Any) -> T:
        self._require_not_reading()
        with np.errstate(all="ignore"):
            return self._guard.write(self._require_usable, work, *arguments)

    def _prepare(self) -> None:
        if self.closed or self._guard.writer or self._guard.is_abandoned:
            self._require_idle()
        self.engine.require_usable()
        if not self.searcher.is_ready(self.metric):
            self.change(self.searcher.prepare, self.metric)

    def request(self, k: int, allow: Any, nprobe: int) -> SearchRequest:
        """For a reader. It visits at least ``nprobe`` lists, whatever other queries come with it."""
        mask = self.ids.mask(allow)
        count = mask.count if mask else self.ids.count
        # A filter that allows a third of the rows gets three times the lists, and so as many rows.
        nprobe = ceil_div(nprobe * self.ids.count, count) if count else 0
        return SearchRequest(self.metric, min(k, count), mask, NO_KEY, nprobe)

    def search(self, queries: Matrix, request: SearchRequest) -> Keys:
        """For a reader. Where a query's lists have fewer than k rows, it probes twice as many."""
        if request.nprobe and (not self.lists or request.nprobe >= len(self.lists.centroids)):
            request = request._replace(nprobe=0)
        found = self.searcher.search(queries, request)
        needs_k = request.nprobe and request.cutoff == NO_KEY
        if needs_k and len(short := (found[:, -1] >= MIN_EMPTY_KEY).nonzero()[0]):
            found[short] = self.search(queries[short], request._replace(nprobe=2 * request.nprobe))
        return found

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
        if self.ids.count + count > MAX_ROWS:
            raise InputError(f"An index holds at most {MAX_ROWS:,} rows.")
        new, replaced = self.ids.admit(ids, count, replace)
        is_peak = self.ids.count + count - len(replaced) > self.ids.peak
        must_compact = count and self.store.admit(count, removed, len(replaced), is_peak)
        if must_compact or self.ids.size + count > MAX_ROWS:
            check_rows(array, self.dtype, self.metric, ids)  # Before anything moves
            self._compact()
            replaced = self.ids.admit(ids, count, replace)[1]
        with closing(stored_blocks(array, self.dtype, self.metric, ids)) as checked:
            self.extend(new, replaced, reported(checked, count, progress))
        self._compact_if_due()
        return new

    def extend(self, new: Ids, replaced: Numbers, blocks: Iterable[Matrix]) -> None:
        if len(new):
            self.ids.extend(new, replaced, lambda: self.store.append(blocks, len(new)))

    def set_int8(self, choice: bool | None) -> None:
        self.searcher.set_int8(choice)
        self.int8 = choice

    def swap(self, other: Table) -> None:
        """Trade contents with a table that no one else uses."""

        def trade() -> None:
            mine = self.store, self.searcher, self.lists, self.ids
            theirs = other.store, other.searcher, other.lists, other.ids
            self.store, self.searcher, self.lists, self.ids = theirs
            other.store, other.searcher, other.lists, other.ids = mine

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
        self._compact_if_due()

    def _compact_if_due(self) -> None:
        if self.ids.size - self.ids.count > MAX_REMOVED * self.ids.size:
            # The change has been made, and what cannot be freed now can wait for the next.
            with suppress(MemoryError, OutOfMemoryError, GpuTimeoutError):
                self._compact()

    def _compact(self) -> None:
        lists, compact = self.lists, self.store.compact
        self.ids.compact((lambda rows: lists.compact(rows, compact)) if lists else compact)
        self.searcher.prepare(self.metric)

    def present_blocks(self, max_rows: int = MAX_ROWS) -> Iterator[NDArray[Any]]:
        """For a reader: the rows that have not been removed, in order."""
        rows = self.ids.present_rows()
        size = min(BLOCK_VALUES // self.dim or 1, max_rows)
        return (self.store.gather(rows[part]) for part in slices(len(rows), size))

    def close(self) -> None:
        self._require_not_reading()
        self._guard.write(self._require_not_changing, self._close)

    def _close(self) -> None:
        self.closed, self.ids = True, IdTable()
        self.searcher.close()
        self.store.close()
