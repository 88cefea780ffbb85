"""Choosing a strategy for each search, and running its retries and further pages.

A search is one or more *passes* over the rows. The first uses the screen that the `ScreenChooser` picks. The
queries for which that screen fails are searched again with a safer one. A pass finds a limited number of
hits, so a very large k takes further passes, each for the next *page* of hits.

Threads may search at the same time. Each takes its executor out of the cache, and puts it back only if the
run succeeds. A thread that wants the same executor meanwhile makes its own.
"""

from __future__ import annotations

from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ..._util.blocks import split_slices
from ..._util.recent import RecentCache
from ..._util.sizes import ceil_div, power_of_two_at_least
from ...compute.gpu import MAX_WORKSPACE_BYTES
from ..keys import NO_KEY, OVERFLOWED, Keys
from ..protocol import Matrix
from ..request import SearchRequest
from ..rows.lists import InvertedLists
from ..rows.mask import FilterLists, mask_bytes
from ..rows.version import Derived, Version
from .chunks import Chunk
from .codes import Codes, EncodingWindow
from .executor import Executor, planned_growth, size_class
from .filters import ListShape, MaskUploads, PackedLists
from .launchers.search import KEY_BYTES
from .plan import MAX_CAPACITY, Coverage, Problem, ScreenChoice
from .screens import ScreenChooser
from .strategies.ivf import IvfScan, IvfScreened
from .strategies.scan import QuantizedScan, Scan
from .strategies.screened import Screened
from .strategies.strategy import Strategy

# The strategies that visit all rows, and those that visit some lists. The first that applies is taken, and
# the last always applies.
FLAT_STRATEGIES: tuple[type[Strategy], ...] = (Screened, QuantizedScan, Scan)
IVF_STRATEGIES: tuple[type[Strategy], ...] = (IvfScreened, IvfScan)

CACHED_EXECUTORS = 64  # A planner keeps this many of the most recently used executors.
FIRST_ROW_CLASSES = 32  # A request's ``first_row`` is rounded down to one of about this many.
# The most scratch memory for the search of the centroids. With more, an IVF search's total would exceed what
# the pool keeps for the next search.
MAX_COARSE_WORKSPACE_BYTES = MAX_WORKSPACE_BYTES // 2
RETRIED_BATCHES = 8  # Failed queries are copied and searched again this many batches at a time.

# A search is refused if its workspace is so small that it would go beyond one of these.
MAX_TOP_K_DISPATCHES = 1024  # In one pass
MAX_PAGES = 64
MIN_WORKSPACE_BYTES = 256
WORKSPACE_BYTES_PER_HIT = 64  # A pass finds at most one hit for each this many bytes of its workspace.

_get_vectors = attrgetter("vectors")


class Attempt(NamedTuple):
    """How to make one pass over the rows, where that is not left to the planner."""

    screen: ScreenChoice | None  # None makes the pass a scan.
    after: Keys | None = None  # For a later page of hits, each query's last key so far
    # An IVF index searches its centroids to find the lists of its new rows. It passes those rows' window, so
    # that the same submission encodes them.
    window: EncodingWindow | None = None


class Planner(Derived):
    """Turns each search of one store into passes, and keeps the executors that run them.

    For IVF, ``coarse`` is the inverted lists and the codes of their centroids.
    """

    def __init__(self, screen_chooser: ScreenChooser, coarse: tuple[InvertedLists, Codes] | None) -> None:
        self.screen_chooser = screen_chooser
        self.executors: RecentCache[Any, Executor] = RecentCache(CACHED_EXECUTORS)
        self._rows = screen_chooser.rows
        self._coarse = coarse
        self._gpu = self._rows.store.gpu
        self._tuning = self._rows.store.tuning
        self._uploads = MaskUploads(self._gpu)
        # The chunks that the executors are planned for. The last may count slots that have no row yet.
        self._planned_chunks: tuple[Chunk, ...] = ()
        self._last_packed_lists: PackedLists | None = None

    def covers_store(self) -> bool:
        """Tell whether this epoch's changes have only filled slots that the executors are planned for."""
        store = self._rows.store
        planned = self._planned_chunks
        if not planned or store.count > planned[-1].stop:
            return False
        return [*map(_get_vectors, store.chunks)] == [*map(_get_vectors, planned)]

    def _catch_up(self, old: Version | None, new: Version) -> None:
        if old and self.covers_store():
            return
        store = self._rows.store
        chunks = store.chunks

        # A store that has grown between searches is expected to grow further, into its spare slots.
        is_growing = old is not None and bool(self.executors)
        if is_growing and chunks:
            last = chunks[-1]
            extra_slots = min(last.spare_slots, planned_growth(store.count))
            if extra_slots:
                chunks = (*chunks[:-1], last._replace(used=last.used + extra_slots))

        self.executors.clear()
        self._planned_chunks = chunks
        self._last_packed_lists = None

    def search(self, queries: Matrix, request: SearchRequest, attempt: Attempt | None = None) -> Keys:
        """Return each query's top k, best first. Call this in a job of the pool.

        Given an ``attempt``, it returns only one page, which may have fewer than k hits.
        """
        try:
            lists = self._pack_lists(request.lists) if request.lists else None
            filter_shape = lists.shape if lists else None
            if attempt:
                screen, after, window = attempt
            else:
                screen = request.screen or self.screen_chooser.choose_first_screen(
                    request, queries, filter_shape
                )
                after = None
                window = None
            is_page = after is not None
            key, executor = self._take_executor(len(queries), request, screen, is_page, window, filter_shape)
            hits = executor.run(queries, request, after, lists)
        finally:
            self.screen_chooser.unpin()
        self.executors.put(key, executor)

        strategy = executor.strategy
        if self._tuning.trace:
            self._tuning.trace(strategy.name, len(queries))
        hits = hits[:, : request.k]  # The plan's k may have been rounded up.

        # A failed query's first key is OVERFLOWED. For one query that is tested here, which saves a call.
        if strategy.problem.screen and (len(hits) > 1 or hits.item(0) == OVERFLOWED):
            self._retry_failed(queries, request, strategy, hits)
        elif self.screen_chooser.is_recovering:  # One query has succeeded, or the pass had no screen.
            self.screen_chooser.record_outcome(strategy, failed=0, queries=1)

        if attempt or hits.shape[1] == request.k:
            return hits
        return self._add_later_pages(queries, request, hits)

    def warm_up(self, queries: int, request: SearchRequest) -> None:
        """Make the executor and the plan for a search of this many queries. Call it in a job of the pool."""
        try:
            screen = self.screen_chooser.choose_first_screen(request)
            key, executor = self._take_executor(queries, request, screen, is_page=False, window=None)
            executor.warm_up(queries)
        finally:
            self.screen_chooser.unpin()
        self.executors.put(key, executor)

    def _pack_lists(self, lists: FilterLists) -> PackedLists:
        """Return the filters' lists in the shaders' layout. The last search's are reused if they match."""
        packed = self._last_packed_lists
        if not (packed and packed.matches(lists.rows, self._planned_chunks)):
            packed = PackedLists(lists.rows, self._planned_chunks, self._gpu.alignment)
            self._last_packed_lists = packed
        return packed

    def _retry_failed(self, queries: Matrix, request: SearchRequest, strategy: Strategy, hits: Keys) -> None:
        """Search again for the queries that the strategy's screen has failed, and overwrite their hits."""
        failed = (hits[:, 0] == OVERFLOWED).nonzero()[0]
        self.screen_chooser.record_outcome(strategy, len(failed), len(queries))
        if not len(failed):
            return

        for part in split_slices(len(failed), RETRIED_BATCHES * strategy.batch):
            retry_queries = queries[failed[part]]
            retry_request = request.for_queries(failed[part])._replace(k=hits.shape[1])
            retry = Attempt(self.screen_chooser.choose_retry_screen(strategy))
            first_page = self.search(retry_queries, retry_request, retry)
            # The retry may have less workspace, and so need several pages for the same k.
            hits[failed[part]] = self._add_later_pages(retry_queries, retry_request, first_page)

    def _add_later_pages(self, queries: Matrix, request: SearchRequest, first_page: Keys) -> Keys:
        """Return all k hits, given the first page of them. Each later page takes a scan."""
        pages = [first_page]
        missing = request.k - first_page.shape[1]
        while missing:
            scan = Attempt(screen=None, after=pages[-1][:, -1])
            pages.append(self.search(queries, request._replace(k=missing), scan))
            missing -= pages[-1].shape[1]
        return np.concatenate(pages, axis=1)

    def _take_executor(
        self,
        queries: int,
        request: SearchRequest,
        screen: ScreenChoice | None,
        is_page: bool,
        window: EncodingWindow | None,
        filter_shape: ListShape | None = None,
    ) -> tuple[Any, Executor]:
        """Take the executor of this size class out of the cache, or make one. Return its key with it."""
        mask = request.mask
        is_primed = is_page or request.cutoff != NO_KEY  # The host then writes the queries' initial states.
        queries, k = size_class(queries, request.k, mask.count if mask else self._rows.store.count)

        mask_size = mask_bytes(self._planned_chunks[-1].stop) if mask else 0
        filter_bytes = filter_shape.starts[-1] if filter_shape else mask_size
        # Free memory counts in powers of two, so that an executor outlives small changes in it. The pool
        # rounds sizes up, so the filters may take twice their size.
        free_bytes = min(max(self._gpu.pool.available - 2 * filter_bytes, 0), 4 * MAX_WORKSPACE_BYTES)
        memory_class = free_bytes.bit_length()

        first_row = 0
        if request.first_row and not filter_shape and queries >= self._tuning.min_skipping_batch:
            class_rows = ceil_div(self._rows.store.count, FIRST_ROW_CLASSES)
            first_row = request.first_row // class_rows * class_rows

        # The key leaves out the first row, so that a long call's executors do not push out all the others.
        key = (
            queries,
            request.metric,
            k,
            request.nprobe,
            screen,
            is_primed,
            mask_size,
            memory_class,
            screen.codes.blocks if screen else None,  # Codes that were evicted come back in other blocks.
            self._rows.centre,  # Plans subtract the centre from the queries.
            window,
            filter_shape,
        )
        executor = self.executors.take(key)
        if executor and executor.strategy.problem.first_row == first_row:
            return key, executor

        least_free_bytes = 2**memory_class // 2  # The executor must fit whatever is free in its class.
        workspace_bytes = self._gpu.workspace_bytes(least_free_bytes)
        self._check_workspace(workspace_bytes, k, filter_bytes)
        problem = self._describe_problem(queries, request._replace(k=k), screen, least_free_bytes)
        if filter_shape:
            probed = Coverage(filter_shape.typical, filter_shape.longest, len(self._planned_chunks))
            problem = replace(problem, probed=probed, filter_shape=filter_shape)
        elif first_row:
            problem = replace(problem, first_row=first_row)
        return key, Executor(_choose_strategy(problem), is_primed, mask_size, self._uploads, window)

    def _check_workspace(self, workspace_bytes: int, k: int, filter_bytes: int) -> None:
        """Raise `OutOfMemoryError` if the workspace is too small to search in a reasonable time."""
        min_capacity = min(self._rows.store.count // MAX_TOP_K_DISPATCHES, MAX_CAPACITY)
        min_page = min(k // MAX_PAGES, self._tuning.max_k)
        capacity_bytes = 4 * KEY_BYTES * min_capacity  # A query's keys get a quarter of the workspace.
        page_bytes = WORKSPACE_BYTES_PER_HIT * min_page
        needed = power_of_two_at_least(max(capacity_bytes, page_bytes, MIN_WORKSPACE_BYTES))
        if workspace_bytes < needed:
            pool = self._gpu.pool
            advice = f"A search needs that as scratch memory. {pool.memory_advice}."
            # The pool rounds sizes up, so twice as much must be free.
            raise pool.out_of_memory_error(2 * (needed + filter_bytes), advice)

    def _describe_problem(
        self, queries: int, request: SearchRequest, screen: ScreenChoice | None, free_bytes: int
    ) -> Problem:
        """Return the sizes of one pass, whose k may be less than the request's."""
        store = self._rows.store
        chunks = self._planned_chunks
        metric = request.metric
        nprobe = request.nprobe
        workspace_bytes = self._gpu.workspace_bytes(free_bytes)
        max_k = min(
            self._tuning.max_k,
            self._gpu.max_binding_bytes // KEY_BYTES,
            workspace_bytes // WORKSPACE_BYTES_PER_HIT,
        )
        k = max(min(request.k, max_k), 1)
        # With more probes than one pass over the centroids can find, all the rows are visited instead.
        if not (self._coarse and 0 < nprobe <= self._tuning.max_k):
            return Problem(self._rows, chunks, metric, queries, k, workspace_bytes, screen)

        # At most, a query visits the longest lists, and all the rows that are still to come.
        lists, centroids = self._coarse
        unfilled_slots = chunks[-1].stop - store.count
        max_visited = int(np.partition(lists.sizes, -nprobe)[-nprobe:].sum()) + unfilled_slots * lists.per_row
        # Queries are taken to lie where the rows do, so they probe a list in proportion to its length.
        typical_list = int(np.square(lists.sizes, dtype=np.float64).sum() / lists.sizes.sum())
        typical_visited = min(nprobe * typical_list, max_visited)
        probed = Coverage(typical_visited, max_visited, runs=nprobe * len(store.chunks))

        # The searches of the centroids and of the rows each plan with at most half of the free memory.
        workspace_bytes = self._gpu.workspace_bytes(free_bytes // 2)
        coarse_bytes = min(workspace_bytes, MAX_COARSE_WORKSPACE_BYTES)
        coarse = Problem(centroids, centroids.store.chunks, metric, queries, nprobe, coarse_bytes)
        return Problem(self._rows, chunks, metric, queries, k, workspace_bytes, screen, coarse, probed)


def _choose_strategy(problem: Problem) -> Strategy:
    """Return the first strategy that applies, with the problem's screen or else with the rows themselves."""
    problems = [problem]
    screen = problem.screen
    if screen and screen.codes is not problem.rows:  # Codes may let more rows through than fit in memory.
        problems.append(replace(problem, screen=screen._replace(codes=problem.rows)))

    for strategy_class in IVF_STRATEGIES if problem.probed else FLAT_STRATEGIES:
        for variant in problems:
            strategy = strategy_class.choose(variant)
            if strategy:
                return strategy
    raise AssertionError("The last strategy is a scan, which always applies.")
