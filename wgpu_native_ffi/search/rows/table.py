"""An index's table: its store of vectors, its ids and attributes, and the searcher that follows them.

One lock guards it all. Readers run side by side, and a writer waits for those that have started. Every change
is a record for `Table.apply`, and raises the table's version. The next reader syncs the searcher with it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..._util.blocks import slices
from ..._util.closing import Closing
from ..._util.ids import Ids, existing_ids, new_ids, require_no_flags
from ..._util.labels import column_names, require_same_columns, require_same_rows
from ..._util.locks import SharedLock
from ..._util.progress import Progress, reported
from ..._util.sizes import ceil_div
from ...compute.engine import Vectors
from ...compute.metrics import Metric
from ...errors import GpuTimeoutError, InputError, OutOfMemoryError, StateError
from ..keys import MAX_ROWS, MIN_EMPTY_KEY, NO_KEY, Keys
from ..protocol import Engine, Matrix, RowSearcher, RowStore
from ..request import SearchRequest
from ..vectors import BLOCK_VALUES, checked_vectors, shaped_vectors, stored_blocks
from .attribute_input import checked_columns
from .changes import Append, Change, Compact, Remove, SetAttributes
from .filters import Filters
from .ids import MISSING, IdTable, require_distinct
from .lists import InvertedLists
from .mask import FilterLists, Mask
from .where import Where

T = TypeVar("T")

# Removed rows are only masked until they are this fraction of all, so a removal pays for moving a few rows.
MAX_REMOVED = 1 / 4
FLOAT32 = np.dtype(np.float32)


class Table(Closing):
    """Methods that say "for a reader" are called within `read`."""

    def __init__(
        self,
        engine: Engine,
        dim: int,
        metric: Metric,
        dtype: np.dtype[Any] = FLOAT32,
        centroids: Vectors | None = None,
    ) -> None:
        self.engine = engine
        self.dim = dim
        self.metric = metric
        self.dtype = dtype
        self.lists = None if centroids is None else InvertedLists(centroids)
        self.store, self.searcher = self._open_store()
        self.ids = IdTable()
        self.filters = Filters()
        self.closed = False
        self.int8: bool | None = None
        self._retry_at = 0.0  # After a failed compaction, the count of removed rows at which to try again
        self._guard = SharedLock()

    def _open_store(self) -> tuple[RowStore, RowSearcher]:
        store = self.engine.store(self.dim, self.dtype, len(self.lists.centroids) if self.lists else 0)
        return store, self.engine.searcher(store, self.metric, self.lists)

    def as_matrix(self, vectors: ArrayLike) -> Matrix:
        return shaped_vectors("vectors", vectors, self.dim, self.engine)[0]

    def blocks(self, array: Matrix, ids: Ids | None = None, first: int = 0) -> Generator[Matrix, None, None]:
        """Yield the rows in blocks, checked and of the store's dtype. Errors count rows from ``first``."""
        return stored_blocks(array, self.dtype, self.metric, ids, first)

    def queries(self, queries: ArrayLike) -> tuple[Matrix, bool]:
        """Return the queries as a checked matrix, and whether a single one was given."""
        self.require_own_columns("queries", queries)
        return checked_vectors("queries", queries, self.dim, self.metric, self.engine)

    def require_own_columns(self, name: str, vectors: Any) -> None:
        if self.ids.column_names:
            require_same_columns(name, column_names(vectors), self.ids.column_names)

    def read(self, work: Callable[..., T], /, *arguments: Any) -> T:
        """Call ``work`` while the searcher is current and nothing changes."""
        return self._guard.read(self._sync_searcher, work, *arguments)

    def shares_batches(self) -> bool:
        """May another thread search for this one? With NumPy, each has a core of its own."""
        guard, thread = self._guard, threading.get_ident()
        return self.engine.device != "cpu" and thread != guard.writer and thread not in guard.readers

    def read_ids(self, work: Callable[[IdTable], T]) -> T:
        """Like `read`, for work that needs no vectors."""
        return self._guard.read(self._require_idle, lambda: work(self.ids))

    def write(self, work: Callable[..., T], /, *arguments: Any) -> T:
        """Call ``work`` while no other thread uses the table."""
        self._require_not_reading()
        with np.errstate(all="ignore"):
            return self._guard.write(self._require_usable, work, *arguments)

    def _sync_searcher(self) -> None:
        if self.closed or self._guard.writer or self._guard.is_abandoned:
            self._require_idle()
        self.engine.require_usable()
        if not self.searcher.is_current(self.ids.version):
            self.write(self.searcher.sync, self.ids.version)

    def mask(self, allow: Any, where: Where | None) -> Mask | None:
        """For a reader: the rows that are present and pass both filters. None stands for all."""
        allowed = self.filters.allowed(self.ids, allow)
        return self.filters.passing(self.ids, allowed, where)

    def max_selective(self, nprobe: int) -> int:
        """A cached filter of up to so many rows is searched as a list of them, rather than as a mask."""
        limit = min(int(self.engine.tuning.max_listed_share * self.ids.size), self.searcher.max_listed_rows())
        if nprobe and self.lists and (others := len(self.lists.centroids) - 1):  # See `with_mask`.
            return min(limit, (nprobe * self.ids.count - 1) // others)
        return limit

    def resolve(self, request: SearchRequest) -> SearchRequest:
        """For a reader: turn the filters of a request, which all its queries share, into a mask."""
        assert not isinstance(request.where, list)
        return self.with_mask(request, self.mask(request.allow, request.where))

    def with_mask(self, request: SearchRequest, mask: Mask | None) -> SearchRequest:
        """For a reader: fit k and nprobe to the rows that a `mask` allows."""
        count = mask.count if mask else self.ids.count
        if mask is None and request.k <= count:
            return request
        # A filter that allows a third of the rows gets three times the lists, and so as many rows.
        nprobe = ceil_div(request.nprobe * self.ids.count, count) if count else 0
        return request._replace(k=min(request.k, count), mask=mask, nprobe=nprobe)

    def _normalized(self, request: SearchRequest) -> SearchRequest:
        probes_all = not self.lists or request.nprobe >= len(self.lists.centroids)
        return request._replace(nprobe=0) if probes_all else request

    def warm_up(self, request: SearchRequest) -> None:
        self.read(lambda: self.searcher.warm_up(self._normalized(self.resolve(request))))

    def search(self, queries: Matrix, request: SearchRequest) -> Keys:
        """For a reader. Where a query's lists have fewer than k rows, it probes twice as many."""
        if request.nprobe:
            request = self._normalized(request)
        mask = request.mask
        if mask and mask.is_cached and not request.nprobe and mask.count <= self.max_selective(0):
            request = request._replace(mask=None, lists=FilterLists((mask.rows,)))
        found = self.searcher.search(queries, request)
        needs_k = request.nprobe and request.cutoff == NO_KEY
        if needs_k and len(short := (found[:, -1] >= MIN_EMPTY_KEY).nonzero()[0]):
            found[short] = self.search(queries[short], request._replace(nprobe=2 * request.nprobe))
        return found

    def brute_force(self, queries: Matrix, request: SearchRequest) -> Keys:
        """For a reader: the exact top k of the rows that are present."""
        return self.search(queries, request._replace(nprobe=0))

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
        self,
        vectors: ArrayLike,
        ids: Any = None,
        replace: bool = False,
        progress: Progress = None,
        attributes: Any = None,
    ) -> Ids:
        """Check a caller's arguments, and apply an `Append` of them."""
        array = self.as_matrix(vectors)
        given = None if ids is None else new_ids(ids, len(array))[0]
        columns = checked_columns(attributes, len(array))
        require_same_rows(given, ids, vectors, attributes)
        return self.apply(Append(array, given, replace, columns, column_names(vectors)), progress)

    @overload
    def apply(self, change: Append, progress: Progress = None) -> Ids: ...

    @overload
    def apply(self, change: Remove) -> int: ...

    @overload
    def apply(self, change: SetAttributes | Compact) -> None: ...

    def apply(self, change: Change, progress: Progress = None) -> Ids | int | None:
        """Make a change, whole or not at all. Return the new rows' ids, or how many rows have gone."""
        return self.write(self._apply, change, progress)

    def _apply(self, change: Change, progress: Progress = None) -> Ids | int | None:
        match change:
            case Append():
                return self._append(change, progress)
            case Remove():
                return self._remove(change)
            case SetAttributes(ids, attributes):
                require_distinct(ids)
                self.ids.set_attributes(self.ids.rows_of(ids), attributes)
            case Compact():
                self._compact()
        return None

    def _append(self, change: Append, progress: Progress) -> Ids:
        require_same_columns("vectors", change.column_names, self.ids.column_names)
        count = len(change.vectors)
        if self.ids.count + count > MAX_ROWS:
            raise InputError(f"An index holds at most {MAX_ROWS:,} rows.")
        new, replaced = self.ids.admit(change.ids, count, change.replace)
        removed = self.ids.size - self.ids.count
        is_peak = self.ids.count + count - len(replaced) > self.ids.peak
        must_compact = count and self.store.admit(count, removed, len(replaced), is_peak)
        if must_compact or self.ids.size + count > MAX_ROWS:
            for _ in self.blocks(change.vectors, change.ids):  # A bad row is refused before anything moves.
                pass
            self._apply(Compact())
            replaced = self.ids.admit(change.ids, count, change.replace)[1]
        with closing(self.blocks(change.vectors, change.ids)) as checked:
            append = partial(self.store.append, reported(checked, count, progress), count)
            if count:
                self.ids.extend(new, replaced, self.store, append, change.attributes, change.column_names)
        self._compact_if_due()
        return new

    def _remove(self, change: Remove) -> int:
        if change.ids is None:
            rows = self.ids.present_rows()
        elif change.missing_ok:
            self.ids.require_kind(change.ids)
            rows = self.ids.find(change.ids)
            rows = rows[rows != MISSING]
        else:
            rows = self.ids.rows_of(change.ids)
        if change.where:
            rows = rows[self.filters.matching(self.ids, change.where).flags[rows]]
        count = self.ids.count
        self.ids.remove(rows)
        self._compact_if_due()
        return count - self.ids.count

    def _compact_if_due(self) -> None:
        size, removed = self.ids.size, self.ids.size - self.ids.count
        if removed > MAX_REMOVED * size and (removed >= self._retry_at or removed == size):
            # The change has been made, and what cannot be freed now can wait for the next.
            try:
                with suppress(MemoryError, OutOfMemoryError, GpuTimeoutError):
                    self._apply(Compact())
            except OSError:  # Filling a disk with originals is too slow to do at every change.
                self._retry_at = removed + MAX_REMOVED * size

    def _compact(self) -> None:
        store = self.store
        keep = partial(self.lists.compact, store, store.compact) if self.lists else store.compact
        self.ids.compact(store, keep)
        self._retry_at = 0
        self.searcher.sync(self.ids.version)  # This moves the rows, and frees the memory.

    def set_metric(self, metric: Metric) -> None:
        """Change the metric of a table that has no lists, and that no other thread uses."""
        self.searcher.set_metric(metric)
        self.metric = metric

    def set_int8(self, choice: bool | None) -> None:
        self.searcher.set_int8(choice)
        self.int8 = choice

    def swap(self, other: Table, first: Callable[[], None] = lambda: None) -> None:
        """Trade contents with a table that no one else uses, unless ``first`` raises."""

        def trade() -> None:
            first()
            self._retry_at = 0
            mine = self.store, self.searcher, self.lists, self.ids
            theirs = other.store, other.searcher, other.lists, other.ids
            self.store, self.searcher, self.lists, self.ids = theirs
            other.store, other.searcher, other.lists, other.ids = mine

        self.write(trade)

    def existing_ids(self, ids: Any, missing_ok: bool = False) -> tuple[Ids, tuple[int, ...]]:
        """With their shape. Call it before taking the lock, since a generator of ids may use the index."""

        def check(part: Ids) -> None:
            if not missing_ok:
                self.read_ids(lambda table: table.rows_of(part))

        return existing_ids(ids, self.ids.count, check)

    def selected_ids(self, ids: Any, missing_ok: bool = False) -> Ids:
        """Read ids that select rows, in any order. A mask may be mistaken for such ids."""
        selected, shape = self.existing_ids(ids, missing_ok)
        if len(shape) == 1:
            require_no_flags("ids", ids, selected, self.ids.count)
        return selected

    def present_blocks(
        self, max_rows: int = MAX_ROWS, store: RowStore | None = None
    ) -> Iterator[NDArray[Any]]:
        """For a reader: the rows that have not been removed, in order, or their part in a ``store``."""
        rows, gather = self.ids.present_rows(), (self.store if store is None else store).gather
        size = min(BLOCK_VALUES // self.dim or 1, max_rows)
        return (gather(rows[part]) for part in slices(len(rows), size))

    def close(self) -> None:
        self._require_not_reading()
        self._guard.write(self._require_not_changing, self._close)

    def _close(self) -> None:
        self.closed, self.ids = True, IdTable()
        self.filters.clear()
        self.searcher.close()
        self.store.close()
