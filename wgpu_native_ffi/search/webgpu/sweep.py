"""Finds every row's top k among the rows, and screens each pair once instead of once from each end.

1. Each row's threshold is estimated from a sample of the rows, so that a few times k rows reach it.
2. The rows are ordered by threshold, the loosest first. In the *sweep*, each meets only the rows from its own
   place on. Their thresholds are no looser, so its own lets through every pair that matters to either row.
3. A pair that passes is scored, and goes to the *inbox* of each of its rows whose threshold it reaches.
4. Each row scores the rows in its inbox, and selects the top k. So it gets the same bits as from a search.

A row *fails* if its inbox has overflowed, or if fewer than k rows have reached its threshold. That happens
to a few rows in a hundred, which the caller must then search in the usual way.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..._util.sizes import ceil_div
from ...compute.engine import Indices
from ...compute.metrics import Metric
from ...compute.steps import Steps
from ...errors import OutOfMemoryError
from ...gpu.buffer import Buffer
from .. import keys
from ..keys import MAX_ROWS, OVERFLOWED, Keys
from ..request import SearchRequest
from ..rows.mask import FilterLists
from ..screening import MAX_SCREENED_DIM, float32_error_bound
from .chunks import gather
from .launchers import search
from .launchers.inboxes import Inboxes, deliver, open_inboxes
from .launchers.search import QUERY_STATE, Sample
from .plan import Plan, Problem, ScreenChoice, SearchBuffers
from .planner import Planner
from .resident import BufferRows
from .rounds import max_sampled_hits
from .strategies.screened import tile_launch
from .strategies.strategy import Strategy, rescore

SAMPLE_STRIDE = 16  # The sample has one row in this many.
# The chance that a row's estimate is too tight is under exp(-ESTIMATE_SAFETY). A tighter estimate would make
# the sweep little faster, and a failure costs a whole search.
ESTIMATE_SAFETY = 2.8
INBOX_DEVIATIONS = 3  # An inbox holds the expected count of rows, and this many standard deviations more.
ESTIMATED_ROWS = 2**16  # The rows whose thresholds are estimated between two reports of progress
RETRY_CAPACITY_FACTOR = 16  # Rows whose candidates have overflowed are swept again with this many times more.
MAX_RETRIED_SHARE = 1 / 8  # If more of the rows than this overflow, the sweep does not pay, and is given up.
# The shares of the progress that are done after the estimates, and after the sweep
ESTIMATED_PROGRESS = 0.15
SWEPT_PROGRESS = 0.9


def search_by_sweep(
    planner: Planner, rows: Indices, request: SearchRequest, report: Callable[[float], object]
) -> Keys | None:
    """Do the work of `Searcher.search_among`."""
    store = planner.screen_chooser.rows.store
    sampled_hits = max_sampled_hits(request.k, 1 / SAMPLE_STRIDE, ESTIMATE_SAFETY)
    capacity = int(SAMPLE_STRIDE * (sampled_hits + INBOX_DEVIATIONS * math.sqrt(sampled_hits)))

    pays = len(rows) * store.dim >= store.tuning.min_swept_values and len(rows) > capacity
    applies = not store.n_list and store.dim <= MAX_SCREENED_DIM and request.k <= store.tuning.max_k
    max_inbox_bytes = min(store.gpu.max_binding_bytes, store.gpu.pool.available // 2)
    if not (pays and applies and 4 * store.count * capacity <= max_inbox_bytes):
        return None

    with ExitStack() as cleanup:
        try:
            sweep = _Sweep(planner, rows, request, capacity, cleanup)
        except OutOfMemoryError:
            return None
        cutoffs = _estimate_cutoffs(planner, rows, request._replace(k=sampled_hits), report)
        if not sweep.fill_inboxes(cutoffs, report):
            return None
        hits = sweep.select_from_inboxes()
    hits[hits[:, -1] > cutoffs, 0] = OVERFLOWED
    return hits


def _estimate_cutoffs(
    planner: Planner, rows: Indices, request: SearchRequest, report: Callable[[float], object]
) -> Keys:
    """Search a random sample for each row, and return a key with the score of its k-th hit there.

    The key has the highest row number, so that no hit with an equal score is beyond it.
    """
    store = planner.screen_chooser.rows.store
    sample = np.random.default_rng(0).choice(rows, ceil_div(len(rows), SAMPLE_STRIDE), replace=False)
    request = request._replace(mask=None, lists=FilterLists((np.sort(sample).astype(np.uint32),)))

    cutoffs = np.empty(len(rows), np.int64)
    for chunk in store.chunks:
        start, stop = rows.searchsorted((chunk.start, chunk.stop)).tolist()
        for first in range(start, stop, ESTIMATED_ROWS):
            part = slice(first, min(first + ESTIMATED_ROWS, stop))
            queries = BufferRows(chunk.vectors, store.gpu, rows[part] - chunk.start)
            cutoffs[part] = store.gpu.run_job(planner.search, queries, request)[:, -1] | MAX_ROWS
            report(ESTIMATED_PROGRESS * part.stop / len(rows))
    return cutoffs


class _FromRows(Strategy):
    """Sizes a batch whose queries are rows of the store. `_Sweep` adds the dispatches that search."""

    @classmethod
    def choose(cls, problem: Problem, capacity: int = 1) -> Self:
        max_batch = min(problem.queries, problem.max_pairs // capacity)
        return cls(problem, capacity).with_largest_batch(max_batch)

    def record(self, plan: Plan) -> None:
        plan.normalize_queries()


class _Sweep:
    """Holds the inboxes of some ascending ``rows``, until ``cleanup`` frees them.

    Each batch is a job of the pool, so that no job is running while progress is reported.
    """

    _order: Indices  # The rows, from the loosest threshold to the tightest
    _thresholds: NDArray[np.uint32]  # The threshold of each row of the store

    def __init__(
        self, planner: Planner, rows: Indices, request: SearchRequest, inbox_capacity: int, cleanup: ExitStack
    ) -> None:
        self._screen_chooser = planner.screen_chooser
        self._store = planner.screen_chooser.rows.store
        self._gpu = self._store.gpu
        self._rows = rows
        self._request = request

        def allocate(*shape: int) -> Buffer:
            return cleanup.enter_context(self._gpu.device.zeros(shape, np.uint32))

        count = self._store.count
        self._inboxes = Inboxes(
            rows=allocate(count, inbox_capacity),
            counts=allocate(count),
            thresholds=allocate(count),
            has_overflowed=allocate(count),
        )
        # The screen finds each chunk's slots in the sweep's order here, after one unused word. That is the
        # layout of list offsets with an n_list of 0.
        self._list_offsets = [allocate(1 + chunk.used) for chunk in self._store.chunks]
        self._member_places: list[Indices] = []  # For each chunk, the places of its members in the order

    def fill_inboxes(self, cutoffs: Keys, report: Callable[[float], object]) -> bool:
        """Sweep the rows, given each one's estimate. Return False if too many of them overflow."""
        self._order_by_threshold(cutoffs)
        row_count = len(self._order)
        places = np.arange(row_count)
        capacity = min(self._store.tuning.min_capacity, self._max_capacity())

        def report_sweep(done: int) -> None:
            share_of_pairs = 1 - (1 - done / row_count) ** 2
            report(ESTIMATED_PROGRESS + (SWEPT_PROGRESS - ESTIMATED_PROGRESS) * share_of_pairs)

        while True:
            done = 0
            while done < len(places):
                done += self._gpu.run_job(self._sweep_batch, places[done:], capacity)
                self._gpu.throttle()
                report_sweep(done if len(places) == row_count else row_count)

            places = np.flatnonzero(self._inboxes.has_overflowed.read()[self._order])
            if not len(places):
                return True
            if len(places) > MAX_RETRIED_SHARE * row_count or capacity >= self._max_capacity():
                return False
            capacity = min(RETRY_CAPACITY_FACTOR * capacity, self._max_capacity())

    def _max_capacity(self) -> int:
        problem = self._describe_problem(queries=1, k=1)
        return min(problem.max_capacity, problem.max_pairs, len(self._rows))

    def _order_by_threshold(self, cutoffs: Keys) -> None:
        """Turn the estimates into thresholds, sort the rows by those, and upload both."""
        metric = self._request.metric
        if metric is Metric.COSINE:  # Only a cosine's rounding depends on which of the two rows is the query.
            scores, _ = keys.unpack(cutoffs, metric)
            margin = np.float32(float32_error_bound(self._store.dim).relative_error)
            cutoffs = keys.pack(scores - margin, self._rows, metric)
        self._thresholds = np.zeros(self._store.count, np.uint32)
        self._thresholds[self._rows] = keys.threshold_bits(cutoffs)
        self._inboxes.thresholds.write(self._thresholds)

        ranks = self._thresholds[self._rows].astype(np.uint64) << np.uint64(32) | self._rows.astype(np.uint64)
        self._order = keys.rows_of(np.sort(ranks).view(np.int64))
        for chunk, list_offsets in zip(self._store.chunks, self._list_offsets, strict=True):
            places = np.flatnonzero((self._order >= chunk.start) & (self._order < chunk.stop))
            list_offsets[1 : 1 + len(places)] = self._order[places] - chunk.start
            self._member_places.append(places)

    def _sweep_batch(self, places: Indices, capacity: int) -> int:
        """Sweep a batch of the rows at these ascending places in the order. Return how many rows that was."""
        try:
            expected_hits = self._inboxes.capacity // 2
            codes = self._screen_chooser.choose_first_screen(self._request._replace(k=expected_hits)).codes
            screen = ScreenChoice(codes, estimates_thresholds=True)
            strategy = _FromRows.choose(self._describe_problem(len(places), 1, screen), capacity)
            tile = codes.quantizer.TILES.choose_fastest(self._gpu, strategy.batch)
            batch = strategy.batch // tile.queries * tile.queries or strategy.batch
            rows = self._order[places[:batch]]

            with self._plan_batch(strategy, rows) as (plan, query_rows):
                states = np.zeros(batch, QUERY_STATE)
                states["threshold"] = self._thresholds[rows]
                self._gpu.write(plan.candidates.states, states)

                plan.encode_queries(codes)
                chunks = zip(self._store.chunks, self._list_offsets, self._member_places, strict=True)
                for chunk, list_offsets, member_places in chunks:
                    operands = plan.operands(chunk, codes)._replace(
                        list_offsets=list_offsets, by_members=True
                    )
                    first = int(member_places.searchsorted(places[0]))
                    sample = Sample(first=first, size=len(member_places) - first)
                    search.screen(plan.candidates, operands, sample, tile_launch(codes, tile))
                rescore(plan, expected_hits * codes.quantizer.inflation)
                deliver(plan.candidates, query_rows, self._inboxes)
                plan.candidates.steps.run()
        finally:
            self._screen_chooser.unpin()
        if self._store.tuning.trace:
            self._store.tuning.trace(f"Sweep({codes.quantizer})", batch)
        return batch

    def select_from_inboxes(self) -> Keys:
        """Return each row's top k of its inbox, best first."""
        hits = np.empty((len(self._rows), self._request.k), np.int64)
        done = 0
        while done < len(hits):
            done += self._gpu.run_job(self._select_batch, self._rows[done:], hits[done:])
        return hits

    def _select_batch(self, rows: Indices, out: Keys) -> int:
        """Write the top k of a batch of the ``rows`` to the start of ``out``. Return the batch's size."""
        capacity = self._inboxes.capacity
        strategy = _FromRows.choose(self._describe_problem(len(rows), self._request.k), capacity)
        batch = strategy.batch
        with self._plan_batch(strategy, rows[:batch]) as (plan, query_rows):
            candidates = plan.candidates
            candidates.steps.clear(candidates.states)
            open_inboxes(candidates, query_rows, self._inboxes)
            rescore(plan, capacity // 2)
            search.top_k(candidates, is_last=True)
            candidates.steps.run_and_read(candidates.top_k).copy_into(out[:batch])
        out[:batch].sort()
        return batch

    def _describe_problem(self, queries: int, k: int, screen: ScreenChoice | None = None) -> Problem:
        rows = self._screen_chooser.rows
        workspace_bytes = self._gpu.workspace_bytes()
        return Problem(rows, self._store.chunks, self._request.metric, queries, k, workspace_bytes, screen)

    @contextmanager
    def _plan_batch(self, strategy: Strategy, rows: Indices) -> Iterator[tuple[Plan, Buffer]]:
        """Lend a plan whose queries are these rows, and a buffer of their numbers. The states are not set."""
        gpu = self._gpu
        sizes = strategy.scratch_sizes()
        with (
            gpu.scratch(tuple(sizes.values())) as spans,
            gpu.pooled_buffer((len(rows), self._store.pitch), self._store.dtype) as vectors,
            gpu.pooled_buffer(len(rows), np.uint32) as query_rows,
        ):
            buffers = SearchBuffers(**dict(zip(sizes, spans, strict=True)))
            gather(gpu, self._store.chunks, rows, vectors)
            queries = BufferRows(vectors, gpu, range(len(rows)))
            queries.copy_to(buffers.raw_queries or buffers.queries, first_row=0, half=False)
            query_rows.write(rows)
            yield strategy.build_plan(Steps(gpu), len(rows), buffers, is_primed=True), query_rows
