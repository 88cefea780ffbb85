"""An index's store, searcher and ids, behind the lock that every index needs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._util.blocks import slices
from .._util.closing import Closing
from .._util.labels import Names, column_names, require_same_columns, require_same_rows
from .._util.locks import SharedLock
from .._util.progress import Progress, reported
from .._util.sizes import ceil_div
from ..engines.inverted_lists import InvertedLists
from ..engines.keys import MAX_ROWS, MIN_EMPTY_KEY, NO_KEY, Keys
from ..engines.mask import FilterLists, Mask
from ..engines.metrics import Metric
from ..engines.protocol import Engine, Matrix, RowStore, Searcher, SearchRequest, Vectors
from ..errors import GpuTimeoutError, InputError, OutOfMemoryError, StateError
from ..vectors import BLOCK_VALUES, checked_vectors, shaped_vectors, stored_blocks
from .attributes.columns import Columns
from .attributes.given import checked_columns
from .attributes.where import Where
from .filters import Filters
from .id_input import Ids, existing_ids, new_ids, require_no_flags
from .ids import IdTable, require_distinct
from .lookup import MISSING

T = TypeVar("T")

# Removed rows are only masked until they are this fraction of all, so a removal pays for moving a few rows.
MAX_REMOVED = 1 / 4
WARM_K = 32  # `warm_up` plans searches for up to so many hits.


class Effort(NamedTuple):
    """How hard a search tries: see `SearchRequest`. An ``nprobe`` of 0 means all the rows."""

    nprobe: int = 0
    rescore: int = 0
    is_adaptive: bool = False


EVERY_ROW, FLOAT32 = Effort(), np.dtype(np.float32)


class Reader(Protocol):
    def __call__(self, work: Callable[..., T], /, *arguments: Any) -> T: ...


class Table(Closing):
    """Readers run side by side. A change waits for those that have started."""

    def __init__(
        self,
        engine: Engine,
        dim: int,
        metric: Metric,
        dtype: np.dtype[Any] = FLOAT32,
        centroids: Vectors | None = None,
    ) -> None:
        self.engine, self.dim, self.metric, self.dtype = engine, dim, metric, dtype
        self.lists = None if centroids is None else InvertedLists(centroids)
        self.store, self.searcher = self._opened()
        self.ids, self.filters = IdTable(), Filters()
        self.closed = False
        self.int8: bool | None = None
        self._retry_at = 0.0  # So many removed rows make a compaction worth another try.
        self._guard = SharedLock()

    def _opened(self) -> tuple[RowStore, Searcher]:
        store = self.engine.store(self.dim, self.dtype, len(self.lists.centroids) if self.lists else 0)
        return store, self.engine.searcher(store, self.lists)

    def shaped(self, vectors: ArrayLike) -> Matrix:
        return shaped_vectors("vectors", vectors, self.dim, self.engine)[0]

    def blocks(self, array: Matrix, ids: Ids | None = None, first: int = 0) -> Generator[Matrix, None, None]:
        """What `shaped` has given, checked, and as the store takes it. Errors count rows from ``first``."""
        return stored_blocks(array, self.dtype, self.metric, ids, first)

    def queries(self, queries: ArrayLike) -> tuple[Matrix, bool]:
        """Checked; and whether it is a single one."""
        self.require_own_columns("queries", queries)
        return checked_vectors("queries", queries, self.dim, self.metric, self.engine)

    def require_own_columns(self, name: str, vectors: Any) -> None:
        if self.ids.column_names:
            require_same_columns(name, column_names(vectors), self.ids.column_names)

    @property
    def read(self) -> Reader:
        """``read(work, *arguments)`` calls ``work`` while the rows are ready and nothing changes."""
        return partial(self._guard.read, self._prepare)

    def shares_batches(self) -> bool:
        """May another thread search for this one? With NumPy, each has a core of its own."""
        guard, thread = self._guard, threading.get_ident()
        return self.engine.device != "cpu" and thread != guard.writer and thread not in guard.readers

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

    def mask(self, allow: Any, where: Where | None = None) -> Mask | None:
        """For a reader: the rows that are present and pass both filters. None stands for all."""
        allowed = None if allow is None else self.filters.allowed(self.ids, allow)
        return self.filters.matching(self.ids, where, allowed) if where else allowed or self.ids.mask()

    def max_selective(self, nprobe: int) -> int:
        """A cached filter of up to so many rows is searched as a list of them, rather than as a mask."""
        limit = min(int(self.engine.tuning.max_listed_share * self.ids.size), self.searcher.max_listed_rows())
        if nprobe and self.lists and (others := len(self.lists.centroids) - 1):  # See `request`.
            return min(limit, (nprobe * self.ids.count - 1) // others)
        return limit

    def request(self, k: int, mask: Mask | None, effort: Effort) -> SearchRequest:
        """For a reader. It visits at least nprobe lists, whatever other queries come with it."""
        mask = mask or self.ids.mask()
        count = mask.count if mask else self.ids.count
        # A filter that allows a third of the rows gets three times the lists, and so as many rows.
        nprobe = ceil_div(effort.nprobe * self.ids.count, count) if count else 0
        return SearchRequest(
            self.metric, min(k, count), mask, NO_KEY, nprobe, effort.rescore, effort.is_adaptive
        )

    def _normalized(self, request: SearchRequest) -> SearchRequest:
        probes_all = not self.lists or request.nprobe >= len(self.lists.centroids)
        return request._replace(nprobe=0) if probes_all else request

    def warm_up(self, effort: Effort) -> None:
        self.read(lambda: self.searcher.warm_up(self._normalized(self.request(WARM_K, None, effort))))

    def search(self, queries: Matrix, request: SearchRequest) -> Keys:
        """For a reader. Where a query's lists have fewer than k rows, it probes twice as many."""
        if request.nprobe:
            request = self._normalized(request)
        if (
            (mask := request.mask)
            and mask.is_cached
            and not request.nprobe
            and mask.count <= self.max_selective(0)
        ):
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
        array = self.shaped(vectors)
        given = None if ids is None else new_ids(ids, len(array))[0]
        columns = checked_columns(attributes, len(array))
        require_same_rows(given, ids, vectors, attributes)
        return self.change(self.append, array, given, replace, progress, columns, column_names(vectors))

    def append(
        self,
        array: Matrix,
        ids: Ids | None,
        replace: bool,
        progress: Progress,
        attributes: Columns,
        names: Names,
    ) -> Ids:
        """For a writer: `add`, with its arguments checked. ``names`` are those of the array's columns."""
        require_same_columns("vectors", names, self.ids.column_names)
        count, removed = len(array), self.ids.size - self.ids.count
        if self.ids.count + count > MAX_ROWS:
            raise InputError(f"An index holds at most {MAX_ROWS:,} rows.")
        new, replaced = self.ids.admit(ids, count, replace)
        is_peak = self.ids.count + count - len(replaced) > self.ids.peak
        must_compact = count and self.store.admit(count, removed, len(replaced), is_peak)
        if must_compact or self.ids.size + count > MAX_ROWS:
            for _ in self.blocks(array, ids):  # A bad row is refused before anything moves.
                pass
            self._compact()
            replaced = self.ids.admit(ids, count, replace)[1]
        with closing(self.blocks(array, ids)) as checked:
            blocks = reported(checked, count, progress)
            if count:
                self.ids.extend(
                    new, replaced, self.store, lambda: self.store.append(blocks, count), attributes, names
                )
        self._compact_if_due()
        return new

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

        self.change(trade)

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

    def remove(self, ids: Ids | None, where: Where | None, missing_ok: bool = False) -> int:
        """For a writer. Without either filter, it removes every row. Returns how many rows have gone."""
        if missing_ok and ids is not None:
            self.ids.require_kind(ids)
        rows = (
            self.ids.present_rows()
            if ids is None
            else (self.ids.find if missing_ok else self.ids.rows_of)(ids)
        )
        rows, count = rows[rows != MISSING] if missing_ok else rows, self.ids.count
        self.ids.remove(rows[self.filters.matching(self.ids, where).flags[rows]] if where else rows)
        removed = count - self.ids.count
        self._compact_if_due()
        return removed

    def set_attributes(self, ids: Ids, attributes: Columns) -> None:
        """For a writer."""
        require_distinct(ids)
        self.ids.set_attributes(self.ids.rows_of(ids), attributes)

    def _compact_if_due(self) -> None:
        size, removed = self.ids.size, self.ids.size - self.ids.count
        if removed > MAX_REMOVED * size and (removed >= self._retry_at or removed == size):
            # The change has been made, and what cannot be freed now can wait for the next.
            try:
                with suppress(MemoryError, OutOfMemoryError, GpuTimeoutError):
                    self._compact()
            except OSError:  # Filling a disk with originals is too slow to do at every change.
                self._retry_at = removed + MAX_REMOVED * size

    def _compact(self) -> None:
        store = self.store
        keep = partial(self.lists.compact, store, store.compact) if self.lists else store.compact
        self.ids.compact(store, keep)
        self._retry_at = 0
        self.searcher.prepare(self.metric)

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
