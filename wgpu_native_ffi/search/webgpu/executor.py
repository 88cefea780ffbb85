"""Running one strategy, batch by batch. An executor is kept for the next search of its size class.

Making a plan takes a millisecond or more, which is several small searches. So batch sizes, k and the count of
rows are rounded up to *size classes*, and one plan serves a range of each.

`Executor.run` is on the path of every search, which is timed in microseconds. It makes few calls on purpose.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from ..._util.blocks import split_slices
from ..._util.sizes import power_of_two_at_least, power_of_two_at_most, round_up
from ..._util.threads import map_in_threads
from ...compute.engine import Indices
from ...compute.metrics import Metric
from ...compute.steps import Steps
from ...gpu.internal import Readback, Span
from ..keys import Keys, threshold_bits
from ..protocol import Matrix
from ..request import SearchRequest
from ..rows.mask import Mask
from ..vectors import prepare_vectors
from .chunks import pad_columns
from .codes import EncodingWindow
from .filters import MaskUploads, PackedLists
from .launchers.search import QUERY_STATE, Candidates
from .plan import SearchBuffers
from .resident import BufferRows
from .strategies.strategy import Strategy

# A search with more queries or a larger k than these takes longer than its planning, and is planned exactly.
MAX_ROUNDED_BATCH = 256
MAX_ROUNDED_K = 128
MIN_ROUNDED_K = 16  # Every k up to this shares one plan.
# A scan or an IVF search pays for each query of padding, so plans come in finer steps than executors: there
# are this many batch sizes from one power of two to the next.
PLANS_PER_DOUBLING = 4

# A growing index is planned for this share of extra rows. It is small, because slots without a row cost a
# screen as much as rows do.
GROWTH_FRACTION = 1 / 64
MIN_GROWTH_ROWS = 1024  # A small index is planned for this many extra rows instead.

# After this many searches of one shape with nothing between them, another is likely to follow. Its commands
# are then not only recorded ahead of time, but *finished* for submission too. See `Steps.prerecord`.
MIN_REPEATS_TO_FINISH_EARLY = 8


@lru_cache(maxsize=64)  # A lookup is faster than the calls, and most searches are like an earlier one.
def size_class(queries: int, k: int, allowed_rows: int) -> tuple[int, int]:
    """Round a count of queries and k up to those that an executor's strategy and memory are chosen for."""
    if queries <= MAX_ROUNDED_BATCH:
        queries = power_of_two_at_least(queries)
    return queries, k_class(k, queries, allowed_rows)


def padded_batch(queries: int) -> int:
    """Round a count of queries up to the size of the plan that serves it. Up to 8, that is the same count."""
    step = power_of_two_at_most(queries) // PLANS_PER_DOUBLING
    return round_up(queries, step) if step and queries <= MAX_ROUNDED_BATCH else queries


def k_class(k: int, queries: int, allowed_rows: int) -> int:
    """Round k up to the k that a search is planned for, which is never more than the allowed rows."""
    if k > MAX_ROUNDED_K or queries > MAX_ROUNDED_BATCH:
        return k
    rounded_k = MIN_ROUNDED_K if k <= MIN_ROUNDED_K else power_of_two_at_least(k)
    return min(rounded_k, allowed_rows)


def planned_growth(rows: int) -> int:
    """Return how many extra rows to plan for, in a growing index that has ``rows`` of them."""
    return max(int(rows * GROWTH_FRACTION), MIN_GROWTH_ROWS)


class Executor:
    """Runs the searches of one size class with one strategy, and keeps their plans.

    Only one thread uses an executor at a time, and the planner drops one whose run has failed. An executor
    holds scratch memory only during a run. Its plans stay valid while the pool gives it the same spans again.

    If ``is_primed``, the host writes the queries' initial states, for a radius or for a later page of hits.
    With a ``window``, each run first encodes that window's new rows.
    """

    def __init__(
        self,
        strategy: Strategy,
        is_primed: bool,
        mask_bytes: int,
        uploads: MaskUploads,
        window: EncodingWindow | None,
    ) -> None:
        self.strategy = strategy
        self.plans: dict[int, Candidates] = {}  # Each plan's steps and memory, by its batch size
        self._store = strategy.problem.store
        self._gpu = self._store.gpu
        self._is_primed = is_primed
        self._is_growing = strategy.problem.is_growing
        self._uploads = uploads
        self._window = window
        self._repeats = 0  # How many searches in a row have been alike, with nothing between them
        # The device's count of submissions when the last search ended, and that search's count of queries
        self._last_search = (-1, 0)

        sizes = strategy.scratch_sizes(mask_bytes)
        self._buffer_names = list(sizes)
        self._scratch = self._gpu.scratch(tuple(sizes.values()))
        self._spans: tuple[Span, ...] = ()  # The scratch memory that the plans are bound to

    def run(
        self, queries: Matrix, request: SearchRequest, after: Keys | None, lists: PackedLists | None
    ) -> Keys:
        """Return each query's top k, sorted. Given ``after``, only keys worse than its key there count."""
        batch = self.strategy.batch
        unread: list[Readback] = []
        keys = np.empty((len(queries), self.strategy.problem.k), np.int64)
        try:
            with self._scratch as spans:
                if spans is not self._spans:
                    self._adopt_spans(spans)

                # Count the repeats, which decide whether the next search's commands are finished early.
                is_repeat = self._last_search == (self._gpu.submissions, len(queries))
                can_repeat = isinstance(queries, np.ndarray) and len(queries) <= batch and not self._is_primed
                writes_filters = False
                if request.mask or lists:
                    writes_filters = self._upload_filters(request.mask, lists)
                if is_repeat and can_repeat and not writes_filters:
                    self._repeats += 1
                else:
                    self._repeats = 0

                # Each batch is submitted before the one before it is read, so that the GPU is never idle.
                for start in range(0, len(queries), batch):
                    plan = self._upload_batch(queries[start : start + batch], request, after, start)
                    unread.append(plan.steps.run_and_read(plan.top_k))
                    self._collect_batch_before(start, unread, keys)
                self._last_search = (self._gpu.submissions, len(queries))

                # The first batch of the next such search is recorded while the GPU runs this one.
                next_plan = plan if start == 0 else self.plans[batch]
                next_plan.steps.prerecord(next_plan.top_k, self._repeats >= MIN_REPEATS_TO_FINISH_EARLY)
            self._collect_batch_before(start + batch, unread, keys)  # This reads the last batch.
        finally:
            for readback in unread:
                readback.close()
        return keys

    def warm_up(self, queries: int) -> None:
        """Plan and record a search of this many queries, without running it."""
        plan_size = min(padded_batch(queries), self.strategy.batch)
        with self._scratch as spans:
            if spans is not self._spans:
                self._adopt_spans(spans)
            plan = self.plans.get(plan_size) or self._add_plan(plan_size)
            plan.steps.prerecord(plan.top_k, False)

    def _adopt_spans(self, spans: tuple[Span, ...]) -> None:
        """Switch to other scratch memory, and drop the plans that were bound to the old."""
        self._buffers = SearchBuffers(**dict(zip(self._buffer_names, spans, strict=True)))
        self.plans = {}
        self._spans = spans

    def _add_plan(self, plan_size: int) -> Candidates:
        """Make, keep and return the plan for batches of ``plan_size`` queries."""
        steps = self._window.new_steps() if self._window else Steps(self._gpu)
        plan = self.strategy.build_plan(steps, plan_size, self._buffers, self._is_primed)
        self.plans[plan_size] = plan.candidates
        return plan.candidates

    def _upload_filters(self, mask: Mask | None, lists: PackedLists | None) -> bool:
        """Upload the mask or the filter lists. Return whether this search writes anything for its filters."""
        if mask and self._buffers.mask:
            return self._uploads.upload_mask(mask, self._buffers.mask)
        assert lists and self._buffers.lists
        has_written = self._uploads.upload_lists(lists, self._buffers.lists)
        return has_written or lists.shape.n_list > 1  # With several lists, each batch writes its probes.

    def _upload_batch(
        self, queries: Matrix, request: SearchRequest, after: Keys | None, start: int
    ) -> Candidates:
        """Upload one batch, which begins at query ``start`` of the search, and return its plan.

        Copies of the last query pad the batch to the plan's size.
        """
        query_count = len(queries)
        plan_size = query_count
        if query_count < self.strategy.batch and not isinstance(queries, BufferRows):
            plan_size = min(padded_batch(query_count), self.strategy.batch)
            if plan_size > query_count:
                queries = queries[np.minimum(np.arange(plan_size), query_count - 1)]

        store = self._store
        plan = self.plans.get(plan_size) or self._add_plan(plan_size)
        if self._is_growing:
            plan.steps.update("used", store.chunks[-1].used)
        if self._window:
            plan.steps.update("encoded", self._window.new_rows())

        target = self._buffers.raw_queries or self._buffers.queries
        if isinstance(queries, BufferRows):
            queries.copy_to(target, first_row=0, half=False)
        elif store.is_bits:
            plan.steps.write_input(target, pad_columns(queries, store.pitch, store.dtype))
        else:
            # For cosine too, as the GPU normalizes the queries.
            values = prepare_vectors(queries, Metric.DOT)
            if store.dim % 4:
                values = pad_columns(values, 4 * store.width)
            plan.steps.write_input(target, values)

        if request.lists and len(request.lists.rows) > 1:
            query_numbers = start + np.minimum(np.arange(plan_size), query_count - 1)
            self._write_probes(request.lists.list_of_query, query_numbers)
        if self._is_primed:
            states = np.zeros(plan_size, QUERY_STATE)
            states["threshold"] = threshold_bits(request.cutoff)
            if after is not None:
                last_keys = after[start : start + query_count, None].copy()
                states["after"][:query_count] = last_keys.view(np.uint32)
                states["has_after"][:query_count] = 1
            self._gpu.write(plan.states, states)
        return plan

    def _write_probes(self, list_of_query: Indices | None, query_numbers: Indices) -> None:
        """Upload the filter list that each of these queries probes, as the low half of a packed key."""
        span = self._buffers.probes
        assert list_of_query is not None and span
        self._gpu.write(span, list_of_query[query_numbers].astype(np.int64))

    def _collect_batch_before(self, end: int, unread: list[Readback], keys: Keys) -> None:
        """Read the batch that ends at query ``end``, if there is one, into ``keys``, and sort its hits."""
        if not end:
            return
        batch_keys = keys[end - self.strategy.batch : end]
        unread.pop(0).copy_into(batch_keys)

        keys_per_thread = self._store.tuning.sorted_per_thread
        if batch_keys.size < 2 * keys_per_thread:
            batch_keys.sort()
        else:
            queries_per_thread = max(keys_per_thread // batch_keys.shape[1], 1)
            parts = [batch_keys[part] for part in split_slices(len(batch_keys), queries_per_thread)]
            list(map_in_threads(np.ndarray.sort, parts))
