"""Running one strategy, batch by batch. An executor is kept for the next search of its shape."""

from __future__ import annotations

import numpy as np

from ...._util.blocks import slices
from ...._util.threads import in_threads
from ....gpu.internal import Readback, Scratch, Span
from ...keys import Keys, threshold_bits
from ...metrics import Metric
from ...protocol import Matrix, Numbers, SearchRequest
from ...queries import prepared
from ..kernels.search import KEY_BYTES, STATE, Candidates
from ..kernels.steps import Steps
from ..storage.chunk import padded
from ..storage.resident import BufferRows
from ..storage.window import Window
from .filter_lists import PackedLists
from .masks import MaskUploads
from .plan import Buffers
from .size_classes import padded_batch
from .strategy import Strategy

# After so many searches of one shape with nothing between them, the next one's commands are finished early.
MIN_REPEATS = 8


class Executor:
    """If it ``is_primed``, the host writes the queries' states: for a radius, or a later page of hits.

    With a ``window``, each run first encodes its new rows.
    """

    def __init__(
        self, strategy: Strategy, is_primed: bool, mask_bytes: int, masks: MaskUploads, window: Window | None
    ) -> None:
        problem, batch = strategy.problem, strategy.batch
        self.strategy, self._is_primed, self._store = strategy, is_primed, problem.store
        self.plans: dict[tuple[int, bool], Candidates] = {}  # By batch size and direction
        self._gpu, self._backwards = self._store.gpu, False
        self._repeats, self._submissions, self._size = 0, -1, 0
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
        self._scratch = Scratch(self._gpu.pool, tuple(sizes[name] for name in self._names))
        self._masks, self._window, self._is_growing = masks, window, problem.is_growing
        self._spans: tuple[Span, ...] = ()

    def run(
        self, queries: Matrix, request: SearchRequest, after: Keys | None, lists: PackedLists | None
    ) -> Keys:
        """Each query's top k, sorted. Given ``after``, only the keys that are worse than its key there."""
        batch, queue, unread = self.strategy.batch, self._gpu.queue, []
        found = np.empty((len(queries), self.strategy.problem.k), np.int64)
        try:
            with self._scratch as spans:
                if spans is not self._spans:
                    self._take(spans)
                is_repeat = queue.submissions == self._submissions and isinstance(queries, np.ndarray)
                is_repeat &= len(queries) <= batch and not self._is_primed
                is_repeat, self._size = is_repeat and len(queries) == self._size, len(queries)
                self._repeats = self._repeats + 1 if is_repeat else 0
                if request.mask and (span := self._buffers.mask) and self._masks.upload(request.mask, span):
                    self._repeats = 0
                if lists and (span := self._buffers.lists):
                    is_new = self._masks.upload_lists(lists, span)
                    self._repeats *= not is_new and lists.shape.n_list == 1
                for start in range(0, len(queries), batch):
                    plan = self._load(queries[start : start + batch], request, after, start)
                    unread.append(plan.steps.run_and_read(plan.top_k))
                    self._collect_batch_before(start, unread, found)  # So the GPU is never idle.
                self._submissions = queue.submissions
                if following := self.plans.get(
                    (plan.queries if start == 0 else batch, self._backwards)
                ):  # While this search runs
                    following.steps.prerecord(following.top_k, self._repeats >= MIN_REPEATS)
            self._collect_batch_before(start + batch, unread, found)
        finally:
            for readback in unread:
                readback.close()
        return found

    def warm_up(self, queries: int) -> None:
        """Plan and record a search, without running it."""
        count = min(padded_batch(queries), self.strategy.batch)
        with self._scratch as spans:
            if spans is not self._spans:
                self._take(spans)
            for backwards in {False, self.strategy.ALTERNATES}:
                plan = self.plans.get((count, backwards)) or self._plan(count, backwards)
                plan.steps.prerecord(plan.top_k, False)

    def _take(self, spans: tuple[Span, ...]) -> None:
        buffers = Buffers(**dict(zip(self._names, spans, strict=True)))
        self._spans, self._buffers, self.plans = spans, buffers, {}

    def _plan(self, count: int, backwards: bool) -> Candidates:
        steps = self._window.new_steps() if self._window else Steps(self._gpu)
        plan = self.strategy.plan(steps, count, self._buffers, self._is_primed, backwards)
        self.plans[count, backwards] = plan.candidates
        return plan.candidates

    def _load(self, queries: Matrix, request: SearchRequest, after: Keys | None, start: int) -> Candidates:
        """Upload one batch, and return its plan. Copies of the last query pad it to the plan's size."""
        given = count = len(queries)
        if given < self.strategy.batch and not isinstance(queries, BufferRows):
            count = min(padded_batch(given), self.strategy.batch)
            queries = queries[np.minimum(np.arange(count), given - 1)] if count > given else queries
        plan = self.plans.get((count, self._backwards)) or self._plan(count, self._backwards)
        self._backwards = self.strategy.ALTERNATES and not self._backwards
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
            self._gpu.queue.write(span.block, span.offset, states)
        return plan

    def _write_probes(self, of_query: Numbers | None, queries: Numbers) -> None:
        """A probe is a packed key, whose low half is the list."""
        span = self._buffers.probes
        assert of_query is not None and span
        self._gpu.queue.write(span.block, span.offset, of_query[queries].astype(np.int64))

    def _collect_batch_before(self, end: int, unread: list[Readback], found: Keys) -> None:
        if end:
            out, each = found[end - self.strategy.batch : end], self._gpu.tuning.sorted_per_thread
            unread.pop(0).copy_into(out)
            if out.size < 2 * each:
                out.sort()
            else:
                parts = [out[part] for part in slices(len(out), each // out.shape[1] or 1)]
                list(in_threads(np.ndarray.sort, parts))
