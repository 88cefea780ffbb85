"""Running one strategy, batch by batch. An executor is kept for the next search of its size class.

Batch sizes, k and the count of rows are rounded up to those classes, so that one plan serves a range of each.
Making a plan takes a millisecond or more, which is several small searches.
"""

from __future__ import annotations

import numpy as np

from ..._util.blocks import slices
from ..._util.sizes import power_of_two_above, power_of_two_below, round_up
from ..._util.threads import in_threads
from ...compute.engine import Numbers
from ...compute.metrics import Metric
from ...compute.steps import Steps
from ...gpu.internal import Readback, Span
from ..keys import Keys, threshold_bits
from ..protocol import Matrix
from ..request import SearchRequest
from ..rows.mask import Mask
from ..vectors import prepared
from .chunks import padded
from .codes import Window
from .filters import MaskUploads, PackedLists
from .launchers.search import KEY_BYTES, STATE, Candidates
from .plan import Buffers
from .resident import BufferRows
from .strategies.strategy import Strategy

# Larger searches take longer than their planning, and are planned exactly.
MAX_ROUNDED_BATCH, MAX_ROUNDED_K = 256, 128
MIN_K = 16
# A scan or an IVF search pays for each query of padding, so plans come in finer steps than executors.
PLANS_PER_DOUBLING = 4
# A growing index is planned for this many more rows. Slots without a row cost a screen as much as rows do.
GROWTH_FRACTION, MIN_GROWTH = 1 / 64, 1024

# After so many searches of one shape with nothing between them, the next one's commands are finished early.
MIN_REPEATS = 8


def batch_class(queries: int) -> int:
    """What an executor's strategy and memory are chosen for."""
    return power_of_two_above(queries) if queries <= MAX_ROUNDED_BATCH else queries


def padded_batch(queries: int) -> int:
    """The size of a plan. It is exact up to 8."""
    step = power_of_two_below(queries) // PLANS_PER_DOUBLING
    return round_up(queries, step) if step and queries <= MAX_ROUNDED_BATCH else queries


def k_class(k: int, queries: int, rows: int) -> int:
    """Among so many allowed ``rows``."""
    if k > MAX_ROUNDED_K or queries > MAX_ROUNDED_BATCH:
        return k
    return min(MIN_K if k <= MIN_K else power_of_two_above(k), rows)


def growth(rows: int) -> int:
    return max(int(rows * GROWTH_FRACTION), MIN_GROWTH)


class Executor:
    """If it ``is_primed``, the host writes the queries' states: for a radius, or a later page of hits.

    With a ``window``, each run first encodes its new rows.
    """

    def __init__(
        self, strategy: Strategy, is_primed: bool, mask_bytes: int, masks: MaskUploads, window: Window | None
    ) -> None:
        problem, batch = strategy.problem, strategy.batch
        self.strategy, self._is_primed, self._store = strategy, is_primed, problem.store
        self.plans: dict[int, Candidates] = {}  # By batch size
        self._gpu = self._store.gpu
        self._repeats = 0  # How many searches in a row have been alike, with nothing between them
        self._last_search = (-1, 0)  # The device's count of submissions after it, and its count of queries
        codes = problem.screen.codes if problem.screen else problem.rows
        query_bytes = 16 * self._store.width * (batch + bool(problem.screen))  # The centre may follow them.
        sizes = dict(queries=query_bytes, work=strategy.work_bytes, mask=mask_bytes)
        sizes["coarse_work"] = strategy.coarse.work_bytes if strategy.coarse else 0
        sizes["raw_queries"] = query_bytes * (problem.metric is Metric.COSINE)
        sizes["query_codes"] = 16 * codes.quantizer.width * batch * (codes is not problem.rows)
        if problem.listed:
            sizes |= dict(lists=problem.listed.starts[-1], probes=KEY_BYTES * batch)
        if rotation := problem.rows.rotation:
            sizes["rotated"] = sizes["rotating"] = 4 * rotation.dim * (batch + 1)
        self._names = [name for name, size in sizes.items() if size]
        self._scratch = self._gpu.scratch(tuple(sizes[name] for name in self._names))
        self._masks, self._window, self._is_growing = masks, window, problem.is_growing
        self._spans: tuple[Span, ...] = ()

    def run(
        self, queries: Matrix, request: SearchRequest, after: Keys | None, lists: PackedLists | None
    ) -> Keys:
        """Return each query's top k, sorted. Given ``after``, only keys worse than its key there count."""
        batch = self.strategy.batch
        unread: list[Readback] = []
        found = np.empty((len(queries), self.strategy.problem.k), np.int64)
        try:
            with self._scratch as spans:
                if spans is not self._spans:
                    self._take(spans)
                is_repeat = self._last_search == (self._gpu.submissions, len(queries))
                can_repeat = isinstance(queries, np.ndarray) and len(queries) <= batch and not self._is_primed
                has_written = bool(request.mask or lists) and self._upload_filters(request.mask, lists)
                self._repeats = self._repeats + 1 if is_repeat and can_repeat and not has_written else 0
                for start in range(0, len(queries), batch):
                    plan = self._load(queries[start : start + batch], request, after, start)
                    unread.append(plan.steps.run_and_read(plan.top_k))
                    self._collect_batch_before(start, unread, found)  # So the GPU is never idle.
                self._last_search = self._gpu.submissions, len(queries)
                following = plan if start == 0 else self.plans[batch]
                # The next search is recorded while the GPU runs this one.
                following.steps.prerecord(following.top_k, self._repeats >= MIN_REPEATS)
            self._collect_batch_before(start + batch, unread, found)
        finally:
            for readback in unread:
                readback.close()
        return found

    def _upload_filters(self, mask: Mask | None, lists: PackedLists | None) -> bool:
        """Return whether this search writes anything for its filters."""
        if mask and self._buffers.mask:
            return self._masks.upload(mask, self._buffers.mask)
        assert lists and self._buffers.lists
        return self._masks.upload_lists(lists, self._buffers.lists) or lists.shape.n_list > 1

    def warm_up(self, queries: int) -> None:
        """Plan and record a search, without running it."""
        count = min(padded_batch(queries), self.strategy.batch)
        with self._scratch as spans:
            if spans is not self._spans:
                self._take(spans)
            plan = self.plans.get(count) or self._plan(count)
            plan.steps.prerecord(plan.top_k, False)

    def _take(self, spans: tuple[Span, ...]) -> None:
        buffers = Buffers(**dict(zip(self._names, spans, strict=True)))
        self._spans, self._buffers, self.plans = spans, buffers, {}

    def _plan(self, count: int) -> Candidates:
        steps = self._window.new_steps() if self._window else Steps(self._gpu)
        self.plans[count] = self.strategy.plan(steps, count, self._buffers, self._is_primed).candidates
        return self.plans[count]

    def _load(self, queries: Matrix, request: SearchRequest, after: Keys | None, start: int) -> Candidates:
        """Upload one batch, and return its plan. Copies of the last query pad it to the plan's size."""
        given = count = len(queries)
        if given < self.strategy.batch and not isinstance(queries, BufferRows):
            count = min(padded_batch(given), self.strategy.batch)
            queries = queries[np.minimum(np.arange(count), given - 1)] if count > given else queries
        plan = self.plans.get(count) or self._plan(count)
        if self._is_growing:
            plan.steps.update("used", self._store.chunks[-1].used)
        if self._window:
            plan.steps.update("encoded", self._window.new_rows())
        target = self._buffers.raw_queries or self._buffers.queries
        if isinstance(queries, BufferRows):
            queries.copy_to(target, 0, False)
        elif (store := self._store).is_bits:
            plan.steps.write_input(target, padded(queries, store.pitch, store.dtype))
        else:
            values = prepared(queries, Metric.DOT)
            plan.steps.write_input(target, padded(values, 4 * store.width) if store.dim % 4 else values)
        if request.lists and len(request.lists.rows) > 1:
            self._write_probes(request.lists.of_query, start + np.minimum(np.arange(count), given - 1))
        if self._is_primed:
            states, span = np.zeros(count, STATE), plan.states
            states["threshold"] = threshold_bits(request.cutoff)
            if after is not None:
                states["after"][:given] = after[start : start + given, None].copy().view(np.uint32)
                states["has_after"][:given] = 1
            self._gpu.write(span, states)
        return plan

    def _write_probes(self, of_query: Numbers | None, queries: Numbers) -> None:
        """A probe is a packed key, whose low half is the list."""
        span = self._buffers.probes
        assert of_query is not None and span
        self._gpu.write(span, of_query[queries].astype(np.int64))

    def _collect_batch_before(self, end: int, unread: list[Readback], found: Keys) -> None:
        if end:
            out, each = found[end - self.strategy.batch : end], self._store.tuning.sorted_per_thread
            unread.pop(0).copy_into(out)
            if out.size < 2 * each:
                out.sort()
            else:
                parts = [out[part] for part in slices(len(out), each // out.shape[1] or 1)]
                list(in_threads(np.ndarray.sort, parts))
