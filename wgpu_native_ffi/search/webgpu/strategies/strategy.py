"""The base class of the strategies, and the dispatches with which they all rescore candidates."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

from ...._util.sizes import ceil_div, round_up
from ....compute.metrics import Metric
from ....compute.steps import Steps
from ....gpu.internal import Span
from ..chunks import Chunk
from ..launchers import search
from ..launchers.quantize import max_rotated_vectors
from ..launchers.search import FILLING_GROUPS, KEY_BYTES, QUERY_STATE, Candidates, Sample
from ..plan import Plan, Problem, ScreenChoice, SearchBuffers

# The workgroups that rescore a batch's candidates from a loose quantizer. Queries differ widely in how many
# rows it lets through, and more workgroups even that out.
LOOSE_GROUPS = 16_384
# Each workgroup of `compact` picks this many times k of a screen's candidates to be rescored first.
BEST_PER_HIT = 2
# The candidates that each step of rescoring expects, in multiples of k. They only set a count of workgroups.
EXPECTED_BEST_PER_HIT = 16  # Those of `rescore_best_first`
EXPECTED_PER_HIT = 8  # Those that pass a screen of codes, before its inflation
MIN_PART_BYTES = 8  # A part of the work buffer has at least this size, so that an unused one can be bound.


@dataclass(frozen=True, eq=False)
class Strategy(ABC):
    """A way to search on the GPU, sized for one `Problem`.

    A subclass says when it applies, in `choose`, and which dispatches it takes, in `record`.
    """

    problem: Problem
    capacity: int  # The candidates that each query has memory for
    # Above 0, candidates are first *staged* in memory of their own, from which `compact` passes on only those
    # that can still be hits. scan.py explains the buckets.
    bucket_count: int = 0
    batch: int = 1  # The queries that it takes at a time
    coarse: Strategy | None = None  # For IVF, the strategy that finds each query's lists

    @classmethod
    @abstractmethod
    def choose(cls, problem: Problem) -> Self | None:
        """Return this strategy sized for the problem, or None where it does not apply or would not pay."""

    @abstractmethod
    def record(self, plan: Plan) -> None:
        """Add the dispatches that take the queries in the plan's buffers to their top k."""

    @property
    def name(self) -> str:
        """The strategy and its screen as a trace reports them, such as "Screened(int8)"."""
        screen = self.problem.screen
        if not screen:
            return type(self).__name__
        thresholds = "" if screen.estimates_thresholds else ", exact thresholds"
        return f"{type(self).__name__}({screen.codes.quantizer}{thresholds})"

    @property
    def safer_screen(self) -> ScreenChoice | None:
        """The screen for the queries that this strategy's screen fails.

        It is float32 with exact thresholds. If those have failed too, it is None, which means a scan.
        """
        screen = self.problem.screen
        if screen and screen.estimates_thresholds:
            return ScreenChoice(self.problem.rows, estimates_thresholds=False)
        return None

    @property
    def max_candidates(self) -> int:
        """The most candidates that are scored exactly for one query at a time. A query with more fails."""
        return self.capacity

    def work_part_sizes(self, queries: int) -> dict[str, int]:
        """Return the bytes of each part of `SearchBuffers.work`, in order, by the fields of `Candidates`.

        All the parts before "top_k" must start as zeros.
        """
        keys_bytes = KEY_BYTES * self.capacity * queries
        return dict(
            states=QUERY_STATE.itemsize * queries,
            buckets=4 * self.bucket_count * queries,
            list_queries=0,
            top_k=KEY_BYTES * self.problem.k * queries,
            keys=keys_bytes,
            staged=keys_bytes if self.bucket_count else 0,
        )

    @property
    def work_bytes(self) -> int:
        """The size of `SearchBuffers.work` for a full batch."""
        alignment = self.problem.store.gpu.alignment
        sizes = self.work_part_sizes(self.batch).values()
        return sum(round_up(max(size, MIN_PART_BYTES), alignment) for size in sizes)

    def scratch_sizes(self, mask_bytes: int = 0) -> dict[str, int]:
        """Return the bytes of each field of `SearchBuffers` that a full batch needs."""
        problem = self.problem
        batch = self.batch
        query_slots = batch + 1 if problem.screen else batch  # A screen may put the centre after the queries.
        query_bytes = 16 * problem.store.width * query_slots

        sizes = dict(queries=query_bytes, work=self.work_bytes)
        if mask_bytes:
            sizes["mask"] = mask_bytes
        if self.coarse:
            sizes["coarse_work"] = self.coarse.work_bytes
        if problem.metric is Metric.COSINE:
            sizes["raw_queries"] = query_bytes
        if problem.screen and problem.screen.codes is not problem.rows:
            sizes["query_codes"] = 16 * problem.screen.codes.quantizer.width * batch
        if problem.filter_shape:
            sizes["lists"] = problem.filter_shape.starts[-1]
            sizes["probes"] = KEY_BYTES * batch
        if problem.rows.rotation:
            rotated_bytes = 4 * problem.rows.rotation.dim * (batch + 1)
            sizes["rotated"] = rotated_bytes
            sizes["rotating"] = rotated_bytes
        return sizes

    def with_largest_batch(self, max_batch: int) -> Self:
        """Return a copy with the largest batch, up to ``max_batch``, that memory and the bindings allow."""
        problem = self.problem
        gpu = problem.store.gpu

        # Each part of the memory has a fixed size, and grows by some bytes for each query.
        fixed_sizes = self.work_part_sizes(0)
        sizes_per_query = [size - fixed_sizes[name] for name, size in self.work_part_sizes(1).items()]
        # A query has up to three forms: itself, its raw or rotated form, and its codes.
        sizes_per_query += [16 * problem.rows.quantizer.width] * 3
        rotation = problem.rows.rotation
        if rotation:
            max_batch = min(max_batch, max_rotated_vectors(gpu, rotation))
            sizes_per_query.append(4 * rotation.dim)

        readback_per_query = 2 * KEY_BYTES * problem.k  # Two batches are read back at once.
        fixed_bytes = max(fixed_sizes.values())
        limit_by_binding = (gpu.max_binding_bytes - fixed_bytes) // max(sizes_per_query) - 1
        bytes_per_query = sum(sizes_per_query) + readback_per_query
        limit_by_memory = (problem.workspace_bytes - fixed_bytes) // bytes_per_query
        batch = min(max_batch, limit_by_memory, limit_by_binding, gpu.max_groups)
        return replace(self, batch=max(batch, 1))

    def build_plan(self, steps: Steps, queries: int, buffers: SearchBuffers, is_primed: bool = False) -> Plan:
        """Divide the work buffer, and add to ``steps`` the search of a batch of ``queries``.

        The steps start by clearing the queries' states. If ``is_primed``, the caller writes those instead.
        """
        k = self.problem.k
        parts = {}
        offset = 0
        for name, size in self.work_part_sizes(self.batch).items():
            size = max(size, MIN_PART_BYTES)
            parts[name] = buffers.work.part(offset, size)
            offset += round_up(size, steps.gpu.alignment)
        parts["top_k"] = parts["top_k"].part(0, KEY_BYTES * k * queries)  # This part is read back whole.

        clear_start = parts["buckets" if is_primed else "states"].offset
        steps.clear(Span(buffers.work.block, clear_start, parts["top_k"].offset - clear_start))

        candidates = Candidates(
            steps, queries, k, self.capacity, self.max_candidates, self.bucket_count, **parts
        )
        plan = Plan(self.problem, buffers, candidates)
        self.record(plan)
        return plan


def _groups_per_query(plan: Plan, expected_candidates: float) -> int:
    """Return how many workgroups should rescore one query's candidates."""
    screen = plan.problem.screen
    total_groups = LOOSE_GROUPS if screen and screen.codes.quantizer.IS_LOOSE else FILLING_GROUPS
    busy_groups = ceil_div(int(expected_candidates), plan.problem.teams.per_group)
    return min(ceil_div(total_groups, plan.candidates.queries), busy_groups)


def rescore(
    plan: Plan, expected_candidates: float, is_staged: bool = False, only_chunk: Chunk | None = None
) -> None:
    """Score each query's candidates exactly, which turns their slots into keys.

    The candidates may lie in any chunk, unless ``only_chunk`` is given. ``expected_candidates`` is about how
    many a query has, and only sets the count of workgroups.
    """
    problem = plan.problem
    candidates = plan.candidates
    groups = _groups_per_query(plan, expected_candidates)
    if only_chunk:
        search.score(candidates, plan.operands(only_chunk), Sample(), groups, candidates.max_count, is_staged)
        return

    for chunk in problem.chunks:
        # For the estimate of the work, each chunk is taken to have its share of the candidates.
        rows_per_query = candidates.max_count * chunk.used // problem.planned_rows + 1
        search.score(candidates, plan.operands(chunk), Sample(), groups, rows_per_query, is_staged)


def rescore_best_first(plan: Plan, staged_count: int, keep: int) -> None:
    """Rescore the staged candidates that have the best upper bounds, and keep the top ``keep`` as hits.

    Those candidates nearly always hold the hits, so this raises the threshold, and few of the rest will need
    a score.

    After a scan, every query has ``staged_count`` candidates, and the buckets tell which are best. After a
    screen, each query has its own count, so ``staged_count`` is 0. A screen fills no buckets, so each
    workgroup of `compact` picks its own best instead.
    """
    candidates = plan.candidates
    best_per_group = 0 if staged_count else BEST_PER_HIT * candidates.k
    max_moved = search.compact(candidates, staged_count, best_per_group)

    best = candidates._replace(max_count=min(max_moved, candidates.max_count))
    rescore(replace(plan, candidates=best), EXPECTED_BEST_PER_HIT * candidates.k)
    search.top_k(best, keep=keep, is_last=False, keeps_staged=True)


def rescore_rest(plan: Plan, staged_count: int, expected_candidates: float, is_last: bool) -> None:
    """Rescore the candidates that `rescore_best_first` has left, if their bounds reach the threshold."""
    search.compact(plan.candidates._replace(bucket_count=0), staged_count)
    rescore(plan, expected_candidates)
    search.top_k(plan.candidates, is_last=is_last)
