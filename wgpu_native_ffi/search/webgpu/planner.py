"""Choosing a strategy for each search, and running its fallbacks and further pages."""

from __future__ import annotations

from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ..._util.blocks import slices
from ..._util.recent import Recent
from ..._util.sizes import power_of_two_above
from ...compute.gpu import MAX_WORKSPACE
from ..keys import NO_KEY, OVERFLOWED, Keys
from ..protocol import Matrix
from ..request import SearchRequest
from ..rows.lists import InvertedLists
from ..rows.mask import FilterLists, mask_bytes
from ..rows.version import Derived, Version
from .chunks import Chunk
from .codes import Codes, Window
from .executor import Executor, batch_class, growth, k_class
from .filters import ListShape, MaskUploads, PackedLists
from .launchers.search import KEY_BYTES
from .plan import MAX_CAPACITY, Coverage, Problem, Screen
from .screens import ScreenChooser
from .strategies.ivf import IvfScan, IvfScreened
from .strategies.scan import QuantizedScan, Scan
from .strategies.screened import Screened
from .strategies.strategy import Strategy

# The first that applies is taken, and the last always does.
FLAT: tuple[type[Strategy], ...] = (Screened, QuantizedScan, Scan)
IVF: tuple[type[Strategy], ...] = (IvfScreened, IvfScan)

CACHED_EXECUTORS = 64
RETRIED_BATCHES = 8  # Failed queries are copied so many batches at a time.

_VECTORS = attrgetter("vectors")


class Attempt(NamedTuple):
    """One pass over the rows: for failed queries, or for the page of hits ``after`` these keys.

    With a ``window`` of another store, its new rows are encoded in the same submission.
    """

    screen: Screen | None
    after: Keys | None = None
    window: Window | None = None


class Planner(Derived):
    """For IVF, ``coarse`` is the inverted lists and their centroids."""

    def __init__(self, screens: ScreenChooser, coarse: tuple[InvertedLists, Codes] | None) -> None:
        self.screens = screens
        self._rows = screens.rows
        self._coarse = coarse
        self._gpu = screens.rows.store.gpu
        self._tuning = screens.rows.store.tuning
        self.executors: Recent[Any, Executor] = Recent(CACHED_EXECUTORS)
        self._masks = MaskUploads(self._gpu)
        self._chunks: tuple[Chunk, ...] = ()  # See `Problem`.
        self._packed: PackedLists | None = None  # The last search's

    def covers_store(self) -> bool:
        """Tell whether this epoch's changes have only filled slots that the executors are planned for."""
        store, old = self._rows.store, self._chunks
        if not old or store.count > old[-1].stop:
            return False
        return [*map(_VECTORS, store.chunks)] == [*map(_VECTORS, old)]

    def _catch_up(self, old: Version | None, new: Version) -> None:
        """A store that has grown between searches is expected to grow further."""
        if old and self.covers_store():
            return
        store = self._rows.store
        chunks = store.chunks
        is_growing = old is not None and bool(self.executors)
        if is_growing and chunks and (spare := min(chunks[-1].spare, growth(store.count))):
            chunks = (*chunks[:-1], chunks[-1]._replace(used=chunks[-1].used + spare))
        self.executors.clear()
        self._chunks = chunks
        self._packed = None

    def search(self, queries: Matrix, request: SearchRequest, given: Attempt | None = None) -> Keys:
        """Call it in a job of the pool."""
        try:
            lists = self._packed_lists(request.lists) if request.lists else None
            shape = lists.shape if lists else None
            screen, after, window = given or (self.screens.first(request, queries, shape), None, None)
            key, executor = self._executor(len(queries), request, screen, after is not None, window, shape)
            found = executor.run(queries, request, after, lists)
        finally:
            self.screens.unpin()
        self.executors.put(key, executor)
        strategy = executor.strategy
        if self._tuning.trace:
            self._tuning.trace(strategy.name, len(queries))
        found = found[:, : request.k]
        if strategy.problem.screen and (len(found) > 1 or found.item(0) == OVERFLOWED):
            self._retry_failed(queries, request, strategy, found)
        elif self.screens.is_recovering:
            self.screens.note(strategy, 0, 1)
        return found if given or found.shape[1] == request.k else self._with_pages(queries, request, found)

    def warm_up(self, queries: int, request: SearchRequest) -> None:
        """Make the executor and the plans for such a search. Call it in a job of the pool."""
        try:
            key, executor = self._executor(queries, request, self.screens.first(request), False, None)
            executor.warm_up(queries)
        finally:
            self.screens.unpin()
        self.executors.put(key, executor)

    def _packed_lists(self, lists: FilterLists) -> PackedLists:
        if not ((packed := self._packed) and packed.is_of(lists.rows, self._chunks)):
            self._packed = packed = PackedLists(lists.rows, self._chunks, self._gpu.alignment)
        return packed

    def _retry_failed(self, queries: Matrix, request: SearchRequest, strategy: Strategy, found: Keys) -> None:
        failed = (found[:, 0] == OVERFLOWED).nonzero()[0]
        self.screens.note(strategy, len(failed), len(queries))
        for part in slices(len(failed), RETRIED_BATCHES * strategy.batch) if len(failed) else ():
            # The fallback may have less workspace, and so need pages of its own.
            again, same_k = (
                queries[failed[part]],
                request.for_queries(failed[part])._replace(k=found.shape[1]),
            )
            first = self.search(again, same_k, Attempt(self.screens.fallback(strategy)))
            found[failed[part]] = self._with_pages(again, same_k, first)

    def _with_pages(self, queries: Matrix, request: SearchRequest, first: Keys) -> Keys:
        """One pass finds at most ``max_k`` hits, so a larger k takes several."""
        pages = [first]
        while missing := request.k - sum(page.shape[1] for page in pages):
            pages.append(self.search(queries, request._replace(k=missing), Attempt(None, pages[-1][:, -1])))
        return np.concatenate(pages, axis=1)

    def _executor(
        self,
        queries: int,
        request: SearchRequest,
        screen: Screen | None,
        is_page: bool,
        window: Window | None,
        listed: ListShape | None = None,
    ) -> tuple[Any, Executor]:
        """It is taken out of the cache, so another thread that wants it meanwhile makes its own."""
        metric, k, nprobe, *_ = request
        mask = request.mask
        is_primed = is_page or request.cutoff != NO_KEY
        for_mask = mask_bytes(self._chunks[-1].stop) if mask else 0
        queries, for_filters = batch_class(queries), listed.starts[-1] if listed else for_mask
        k = k_class(k, queries, mask.count if mask else self._rows.store.count)
        # Memory counts in powers of two, so that an executor outlives small changes in what is free.
        memory = min(max(self._gpu.pool.available - 2 * for_filters, 0), 2 * MAX_WORKSPACE).bit_length()
        key = (
            queries,
            metric,
            k,
            nprobe,
            screen,
            is_primed,
            for_mask,
            memory,
            screen and screen.codes.blocks,
            self._rows.centre,  # Plans subtract it from the queries.
            window,
            listed,
        )
        if executor := self.executors.take(key):
            return key, executor
        workspace = self._gpu.workspace(2**memory // 2)
        problem = self._problem(queries, request._replace(k=k), screen, workspace, for_filters)
        if listed:
            problem = replace(
                problem, probed=Coverage(listed.typical, listed.longest, len(self._chunks)), listed=listed
            )
        attempts = [problem]
        if screen and screen.codes is not self._rows:  # Codes may let more rows through than fit in memory.
            attempts.append(replace(problem, screen=screen._replace(codes=self._rows)))
        choices = (kind.choose(each) for kind in (IVF if problem.probed else FLAT) for each in attempts)
        return key, Executor(next(filter(None, choices)), is_primed, for_mask, self._masks, window)

    def _problem(
        self, queries: int, request: SearchRequest, screen: Screen | None, workspace: int, for_filters: int
    ) -> Problem:
        store = self._rows.store
        gpu = self._gpu
        metric, k, nprobe, *_ = request
        # A smaller workspace would need over 1,024 top-k dispatches a pass, or over 64 passes.
        capacity, page = min(store.count // 1024, MAX_CAPACITY), min(k // 64, self._tuning.max_k)
        if workspace < (needed := power_of_two_above(max(4 * KEY_BYTES * capacity, 64 * page, 256))):
            raise gpu.pool.refusal(
                2 * (needed + for_filters), f"A search needs that as scratch memory. {gpu.pool.remedy}."
            )
        k = max(min(k, self._tuning.max_k, gpu.binding_bytes // KEY_BYTES, workspace // 64), 1)
        if not (self._coarse and 0 < nprobe <= self._tuning.max_k):
            return Problem(self._rows, self._chunks, metric, queries, k, workspace, screen)
        (lists, centroids), unfilled = self._coarse, self._chunks[-1].stop - store.count
        maximum = int(np.partition(lists.sizes, -nprobe)[-nprobe:].sum()) + unfilled
        # Queries are taken to lie where the rows do, so they prefer the long lists.
        typical = min(nprobe * int(np.square(lists.sizes, dtype=np.float64).sum() / store.count), maximum)
        coarse = Problem(centroids, centroids.store.chunks, metric, queries, nprobe, workspace // 2)
        probed = Coverage(typical, maximum, nprobe * len(store.chunks))
        return Problem(self._rows, self._chunks, metric, queries, k, workspace // 2, screen, coarse, probed)
