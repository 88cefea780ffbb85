"""An index's table: its store of vectors, its ids and attributes, and the searcher that follows them.

One lock guards all of these. A *reader* is a call within `Table.read`, and a *writer* is a call within
`Table.write`. Readers run side by side. A writer runs alone, and waits for the readers that have started.

editing.py makes the changes.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..._util.blocks import split_slices
from ..._util.closing import Closing, run_to_completion
from ..._util.ids import Ids, parse_existing_ids, parse_padded_ids, require_not_mask
from ..._util.labels import column_names, require_same_columns
from ..._util.locks import SharedLock
from ..._util.sizes import ceil_div
from ..._util.threads import map_in_threads
from ...compute.engine import Indices, Vectors
from ...compute.metrics import Metric
from ...errors import OutOfMemoryError, StateError
from ..keys import MIN_EMPTY_KEY, NO_KEY, Keys
from ..protocol import Engine, Matrix, RowSearcher, RowStore
from ..request import SearchRequest
from ..vectors import as_matrix_of_dim, as_scorable_matrix, validate_in_blocks
from .changes import ChangeLog
from .copies import Copies
from .filters import Filters
from .ids import IdTable
from .lists import InvertedLists
from .mask import FilterLists, Mask
from .where import Where

T = TypeVar("T")

GATHERING_THREADS = 3  # This many threads read rows ahead of the one that saves them.
GATHERED_VALUES = 2**20  # Each of those reads this many values at a time.
FLOAT32 = np.dtype(np.float32)


class Table(Closing):
    """Holds the rows of one index, and lets threads search and change them safely.

    With ``centroids``, the rows are divided into inverted lists, and each is in ``lists_per_row`` of them.
    """

    MAY_THIN_COPIES = True  # False if the store cannot give its rows back cheaply. See copies.py.

    def __init__(
        self,
        engine: Engine,
        dim: int,
        metric: Metric,
        dtype: np.dtype[Any] = FLOAT32,
        centroids: Vectors | None = None,
        lists_per_row: int = 1,
    ) -> None:
        self.engine = engine
        self.dim = dim
        self.metric = metric
        self.dtype = dtype
        self.lists = None if centroids is None else InvertedLists(centroids, lists_per_row)
        self.store, self.searcher = self._open_store()
        self.copies = Copies(self.store, dim, self.lists)
        self.ids = IdTable()
        self.filters = Filters()
        self.closed = False
        self.int8: bool | None = None  # The last choice that was passed to `set_int8`
        self.log: ChangeLog | None = None  # A persisted index has one.
        # After a compaction has raised OSError, the next one waits until this many rows are removed.
        self.retry_compaction_at = 0.0
        self._guard = SharedLock()

    def _open_store(self) -> tuple[RowStore, RowSearcher]:
        """Create an empty store on the engine, and the searcher for it."""
        lists = self.lists
        if lists is None:
            store = self.engine.new_store(self.dim, self.dtype)
        else:
            n_list = len(lists.centroids)
            store = self.engine.new_store(self.dim, self.dtype, n_list, lists_per_row=lists.per_row)
        return store, self.engine.new_searcher(store, self.metric, lists)

    # Checking a user's vectors and ids

    def as_matrix(self, vectors: ArrayLike) -> Matrix:
        """Return a user's vectors as a matrix of the table's dimension, without checking their values."""
        return as_matrix_of_dim("vectors", vectors, self.dim, self.engine)[0]

    def checked_blocks(
        self, array: Matrix, ids: Ids | None = None, first: int = 0
    ) -> Generator[Matrix, None, None]:
        """Yield the rows in blocks, validated and converted to the store's dtype.

        An error names the bad row by its entry in ``ids``, if any, and counts the rows from ``first``.
        """
        return validate_in_blocks(array, self.dtype, self.metric, ids, first)

    def check_queries(self, queries: ArrayLike) -> tuple[Matrix, bool]:
        """Return a user's queries as a checked matrix, and whether they were a single 1-D query."""
        self.require_same_column_names("queries", queries)
        return as_scorable_matrix("queries", queries, self.dim, self.metric, self.engine)

    def require_same_column_names(self, name: str, vectors: Any) -> None:
        """Raise if the vectors' dimensions have other names than the table's. ``name`` is the argument's."""
        if self.ids.column_names:
            require_same_columns(name, column_names(vectors), self.ids.column_names)

    def existing_ids(self, ids: Any, missing_ok: bool = False) -> tuple[Ids, tuple[int, ...]]:
        """Read the ids by which a user names existing rows. Return them as a 1-D array, and their shape.

        Call this before taking the lock, because a generator of ids may itself use the index.
        """
        return parse_existing_ids(
            ids, self.ids.count, (lambda part: None) if missing_ok else self._require_ids
        )

    def padded_ids(self, ids: Any) -> tuple[Ids, NDArray[np.bool_], tuple[int, ...]]:
        """Like `existing_ids`, for the hits of a search. Return the result of `parse_padded_ids`."""
        return parse_padded_ids(ids, self.ids.count, self._require_ids)

    def _require_ids(self, part: Ids) -> None:
        """Stop lazy input, which may be endless, at an id that is not in the table."""
        self.read_ids(lambda id_table: id_table.rows_of_ids(part))

    def selected_ids(self, ids: Any, missing_ok: bool = False) -> Ids:
        """Read ids that select a set of rows, in any order, as `existing_ids` does.

        A user may pass a mask of zeros and ones here by mistake, so ids that look like one are refused.
        """
        selected, shape = self.existing_ids(ids, missing_ok)
        if len(shape) == 1:
            require_not_mask("ids", ids, selected, self.ids.count)
        return selected

    # Locking

    def read(self, work: Callable[..., T], /, *arguments: Any) -> T:
        """Call ``work`` as a reader: the searcher is current, and nothing changes until the call returns."""
        return self._guard.read(self._sync_searcher, work, *arguments)

    def read_ids(self, work: Callable[[IdTable], T]) -> T:
        """Call ``work`` with the ids, as a reader that needs no vectors. The searcher is not synced."""
        return self._guard.read(self._require_idle, lambda: work(self.ids))

    def write(self, work: Callable[..., T], /, *arguments: Any) -> T:
        """Call ``work`` as a writer: no other thread uses the table until the call returns."""
        self._require_not_reading()
        with np.errstate(all="ignore"):
            return self._guard.write(self._require_usable, work, *arguments)

    def can_share_batches(self) -> bool:
        """Return whether this thread's search may be run by another thread, as part of a larger batch.

        It may not if this thread is already a reader or the writer. Nor does that pay with NumPy, where each
        thread has a core of its own.
        """
        guard = self._guard
        thread = threading.get_ident()
        return self.engine.device != "cpu" and thread != guard.writer and thread not in guard.readers

    def _sync_searcher(self) -> None:
        """Admit a new reader: raise if the table is unusable, and bring the searcher up to date."""
        # This test repeats those of `_require_idle`, which saves every search three calls.
        if self.closed or self._guard.writer or self._guard.is_abandoned:
            self._require_idle()
        self.engine.require_usable()
        if not self.searcher.is_current(self.ids.version):
            self.write(self.sync)

    def sync(self) -> None:
        """Bring all that is derived from the rows up to date, as the writer."""
        version = self.ids.version
        self.searcher.sync(version)
        if self.MAY_THIN_COPIES and version.size >= self.engine.tuning.min_thinned_rows:
            with suppress(OutOfMemoryError):  # The search then only takes longer.
                self.copies.sync(version)

    def require_open(self) -> None:
        if self.closed:
            raise StateError("The index is closed.")

    def _require_usable(self) -> None:
        """Raise unless the table is idle and its engine still works."""
        self._require_idle()
        self.engine.require_usable()

    def _require_idle(self) -> None:
        """Raise if the table is closed, or is in the middle of a change."""
        self.require_open()
        if self._guard.is_abandoned:
            raise StateError(
                "This process was forked while another thread was changing the index, or preparing it for "
                "the first search after a change, so its copy may be incomplete. Fork while the index is "
                "idle, or start workers with spawn."
            )
        self._require_not_changing()

    def _require_not_changing(self) -> None:
        """Raise if this call comes from within a writer, such as from a progress callback.

        The caller holds the lock, so a writer can only be the caller's own thread.
        """
        if self._guard.writer is not None and not self.closed:
            raise StateError("The index is being changed, so a progress callback cannot use it.")

    def _require_not_reading(self) -> None:
        """Raise if this thread is a reader, because as a writer it would then wait for itself."""
        if threading.get_ident() in self._guard.readers:
            raise StateError("The index is being read, so a progress callback cannot change or close it.")

    # Searching and reading. Call these methods as a reader, except `warm_up`, which takes the lock itself.

    def mask(self, allow: Any, where: Where | None) -> Mask | None:
        """Return the mask of the present rows that pass both optional filters. None stands for all rows."""
        allowed = self.filters.allowed_mask(self.ids, allow)
        return self.filters.combined_mask(self.ids, allowed, where)

    def max_rows_as_list(self, nprobe: int) -> int:
        """Return the most rows that a cached filter may allow, to be searched as `FilterLists`.

        Such a search visits all of the filter's rows, and no others. So with an ``nprobe``, a filter
        qualifies only if it is so selective that `with_mask` would probe every inverted list anyway.
        """
        limit = min(int(self.engine.tuning.max_listed_share * self.ids.size), self.searcher.max_listed_rows())
        if nprobe and self.lists is not None:
            n_list = len(self.lists.centroids)
            if n_list > 1:
                # Every list is probed if nprobe * count / allowed rows > n_list - 1.
                return min(limit, (nprobe * self.ids.count - 1) // (n_list - 1))
        return limit

    def resolve(self, request: SearchRequest) -> SearchRequest:
        """Return the request with its filters turned into a mask. All its queries must share the filters."""
        ids = self.ids
        # Most searches have nothing to resolve, and this test saves them six calls.
        is_unfiltered = request.allow is None and request.where is None
        if is_unfiltered and request.k <= ids.count == ids.version.size:
            return request
        assert not isinstance(request.where, list)
        return self.with_mask(request, self.mask(request.allow, request.where))

    def with_mask(self, request: SearchRequest, mask: Mask | None) -> SearchRequest:
        """Return the request with this mask, and with k and nprobe adjusted to the rows that it allows."""
        allowed_count = self.ids.count if mask is None else mask.count
        if mask is None and request.k <= allowed_count:
            return request

        # A filter that allows a third of the rows probes three times the lists, and so sees as many rows.
        nprobe = ceil_div(request.nprobe * self.ids.count, allowed_count) if allowed_count else 0
        return request._replace(k=min(request.k, allowed_count), mask=mask, nprobe=nprobe)

    def _normalize_nprobe(self, request: SearchRequest) -> SearchRequest:
        """Return the request with nprobe set to 0 if it visits every row anyway."""
        probes_all = self.lists is None or request.nprobe >= len(self.lists.centroids)
        return request._replace(nprobe=0) if probes_all else request

    def is_exact(self, request: SearchRequest) -> bool:
        """Tell whether a search with this resolved request misses no row."""
        return not self._normalize_nprobe(request).nprobe

    def as_queries(self, rows: Indices) -> Matrix:
        """Return some ascending rows as queries for `search`. They stay on the device where they can."""
        return self.engine.view_rows(self.store, rows)

    def warm_up(self, request: SearchRequest) -> None:
        """Have the searcher compile and plan what searches like this one will need."""
        self.read(lambda: self.searcher.warm_up(self._normalize_nprobe(self.resolve(request))))

    def search(self, queries: Matrix, request: SearchRequest) -> Keys:
        """Return each query's top k as packed keys, best first. The request must be resolved.

        If the lists that a query probes have fewer than k rows, it is searched again with twice as many.
        """
        if request.nprobe:
            request = self._normalize_nprobe(request)

        # Rows from `first_row` on, or in a filter's list, may not have the first copies of their group.
        if self.copies.groups and not (request.first_row or request.lists):
            request = request._replace(mask=self.copies.thin(request.mask, request.k, self.ids.version))
        return self._search_until_full(queries, request)

    def _search_until_full(self, queries: Matrix, request: SearchRequest) -> Keys:
        # If a cached mask allows few rows, the searcher visits just those, and does not test every row.
        mask = request.mask
        if mask and mask.is_cached and not request.nprobe and mask.count <= self.max_rows_as_list(0):
            request = request._replace(mask=None, lists=FilterLists((mask.rows,)))

        keys = self.searcher.search(queries, request)

        # A range search has a cutoff, and is allowed to find fewer than k hits.
        if request.nprobe and request.cutoff == NO_KEY:
            short_queries = (keys[:, -1] >= MIN_EMPTY_KEY).nonzero()[0]
            if len(short_queries):
                wider_request = self._normalize_nprobe(request._replace(nprobe=2 * request.nprobe))
                keys[short_queries] = self._search_until_full(queries[short_queries], wider_request)
        return keys

    def brute_force(self, queries: Matrix, request: SearchRequest) -> Keys:
        """Return the exact top k of the present rows, whatever the request's nprobe is."""
        return self.search(queries, request._replace(nprobe=0))

    def present_blocks(self, store: RowStore | None = None) -> Generator[NDArray[Any], None, None]:
        """Yield the present rows' vectors, in order, a block at a time. Close this before leaving the lock.

        The rows are read from ``store`` if that is passed, such as to get a quantized table's codes.
        """
        if store is None:
            store = self.store
        rows = self.ids.present_rows()
        block_rows = max(GATHERED_VALUES // self.dim, 1)
        blocks_of_rows = [rows[part] for part in split_slices(len(rows), block_rows)]
        return map_in_threads(store.gather, blocks_of_rows, GATHERING_THREADS)

    # Changing. Call these methods as the writer.

    def require_writable(self) -> None:
        if self.log:
            self.log.require_writable()

    def compact_store(self, rows: Indices) -> None:
        """Keep only these rows, which ascend, in the store and the lists. The ids are the caller's task."""
        if self.lists is None:
            self.store.compact(rows)
        else:
            self.lists.compact(self.store, self.store.compact, rows)

    def truncate_store(self, size: int) -> None:
        """Like `compact_store`, keep only the first rows. This must work on a full disk."""
        if len(self.store) > size:
            self.compact_store(np.arange(size))

    def set_metric(self, metric: Metric) -> None:
        """Change the metric of a table that has no lists, and that no other thread uses."""
        self.searcher.set_metric(metric)
        self.metric = metric

    def set_int8(self, choice: bool | None) -> None:
        """Force the searcher's int8 screen on or off, or with None leave the choice to the engine."""
        self.searcher.set_int8(choice)
        self.int8 = choice

    def swap(self, other: Table) -> None:
        """Exchange contents with a table that no other thread uses."""
        self.retry_compaction_at = 0
        mine = (self.store, self.searcher, self.lists, self.copies, self.ids)
        theirs = (other.store, other.searcher, other.lists, other.copies, other.ids)

        def commit() -> None:
            self.store, self.searcher, self.lists, self.copies, self.ids = theirs
            other.store, other.searcher, other.lists, other.copies, other.ids = mine

        # If Ctrl-C left both tables with the same store, closing `other` would free our rows.
        run_to_completion(commit)

    # Closing

    def close(self) -> None:
        """Wait for the readers, and then free the rows and all that is derived from them."""
        self._require_not_reading()
        self._guard.write(self._require_not_changing, self._close)

    def _close(self) -> None:
        # One statement, so that Ctrl-C cannot come between closing the table and dropping its ids.
        self.closed, self.ids = True, IdTable()
        if self.log:
            self.log.close()
        self.filters.clear()
        self.copies = Copies(self.store, self.dim, None)
        self.searcher.close()
        self.store.close()
