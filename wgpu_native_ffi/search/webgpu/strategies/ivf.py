"""The IVF strategies: a *coarse* search of the centroids finds each query's best inverted lists.

Only those lists, the query's *probes*, are then searched. Selective filters are searched in the same way,
with probes that the host gives: see ../filters.py.

Most of a query's hits lie in its few *near* probes, those of its best centroids. So a large batch searches
those first. That gives a tight threshold, with which all the *far* probes take a single screen.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Self, TypeVar

from ...._util.blocks import split_ranges
from ...._util.sizes import ceil_div
from ..chunks import Chunk
from ..launchers import search
from ..launchers.search import Candidates, Sample
from ..plan import Coverage, Plan, Problem, ScreenChoice, SearchBuffers
from ..rounds import ALL_ROWS
from .scan import Scan
from .screened import Schedule, Screened, candidates_per_growth, plan_sampled_rounds, tile_launch
from .strategy import Strategy, rescore

StrategyT = TypeVar("StrategyT", bound=Strategy)

MIN_QUERIES_PER_LIST = 0.75  # Grouping queries by list pays once an average list has this many of a batch.
PROBES_PER_NEAR_PROBE = 16  # One probe in this many is near.
MIN_NEAR_PROBES = 2  # A single list may be too short to give a threshold.
MIN_NEAR_ROWS_PER_HIT = 16  # Together, the near lists have about this many times k rows, or more.
MAX_RANKED_PROBES = 4096  # Finding the near probes takes the square of nprobe. With more, all count as near.


class IvfScan(Scan):
    """Score every row of a query's lists exactly."""

    @classmethod
    def choose(cls, problem: Problem) -> Self:
        return _with_coarse_search(super().choose(problem))

    def work_part_sizes(self, queries: int) -> dict[str, int]:
        sizes = super().work_part_sizes(queries)
        if self.problem.has_repeats:
            sizes["list_queries"] = search.list_queries_bytes(queries, 0, self.problem.n_list)
        return sizes

    def record(self, plan: Plan) -> None:
        candidates = plan.candidates
        probes = _record_probes(self, plan)
        has_kinds = self.problem.has_repeats
        if has_kinds:
            search.find_probe_kinds(probes, probes.k, self.problem.n_list, candidates.list_queries)
        coverage = self.problem.coverage
        slots_per_list = coverage.typical // coverage.runs + 1
        chunks = self.problem.chunks
        chunk_operands = [plan.list_operands(chunk_index) for chunk_index in range(len(chunks))]

        if coverage.maximum <= self.capacity:  # Any query's rows fit, so one pass takes all the chunks.
            for operands in chunk_operands:
                members = range(operands.members)
                search.expand_lists(
                    candidates, probes, operands, Sample(), members, slots_per_list, has_kinds
                )
            self._finish_pass(plan, only_chunk=None, is_last=True)
            return

        # Otherwise a pass takes as many members of one chunk as the capacity holds.
        passes = [
            (chunk, operands, members)
            for chunk, operands in zip(chunks, chunk_operands, strict=True)
            for members in split_ranges(operands.members, self.capacity)
        ]
        for pass_number, (chunk, operands, members) in enumerate(passes, 1):
            search.expand_lists(candidates, probes, operands, Sample(), members, slots_per_list, has_kinds)
            self._finish_pass(plan, only_chunk=chunk, is_last=pass_number == len(passes))

    def _finish_pass(self, plan: Plan, only_chunk: Chunk | None, is_last: bool) -> None:
        """Score the slots that `expand_lists` has collected, and merge them into the top k."""
        coverage = self.problem.coverage
        is_staged = self.bucket_count > 0
        rescore(plan, coverage.typical + coverage.runs, is_staged, only_chunk)
        if is_staged:
            search.compact(plan.candidates, count=0)
        search.top_k(plan.candidates, is_last=is_last)


class IvfScreened(Screened):
    """Run the rounds of `Screened` within each near list, and then one more for the far lists.

    The queries are grouped by list.
    """

    @classmethod
    def choose(cls, problem: Problem, may_fail: bool = True) -> Self | None:
        if problem.store.is_bits:  # Lists of packed bits are only scanned.
            return None
        grouping_bytes = search.list_queries_bytes(1, problem.nprobe, problem.n_list)
        if grouping_bytes > problem.store.gpu.max_binding_bytes:
            return None
        strategy = super().choose(problem)
        if not strategy:
            return None
        strategy = _with_coarse_search(strategy)
        queries_per_list = strategy.batch * (problem.nprobe / problem.n_list)
        if problem.has_repeats:  # The lists are then twice as long, and so is a scan of them.
            queries_per_list *= problem.store.lists_per_row
        return strategy if queries_per_list >= MIN_QUERIES_PER_LIST else None

    def work_part_sizes(self, queries: int) -> dict[str, int]:
        sizes = super().work_part_sizes(queries)
        problem = self.problem
        if self.coarse or problem.filter_shape:
            sizes["list_queries"] = search.list_queries_bytes(queries, problem.nprobe, problem.n_list)
        return sizes

    @classmethod
    def plan_schedule(cls, problem: Problem, batch: int) -> Schedule:
        assert problem.screen
        near_probes = _count_near_probes(problem)
        schedule = plan_sampled_rounds(problem, batch, _near_coverage(problem))
        if near_probes == problem.nprobe:
            return schedule

        # At worst, the near lists are only a fair sample. They nearly always do far better than that.
        quantizer = problem.screen.codes.quantizer
        far_candidates = candidates_per_growth(problem.k, quantizer.inflation) * problem.nprobe // near_probes
        return schedule._replace(
            rounds=(*schedule.rounds, ALL_ROWS),
            hits_kept=(*schedule.hits_kept, problem.k),
            peak_candidates=max(schedule.peak_candidates, far_candidates // 2),
        )

    def record(self, plan: Plan) -> None:
        problem = self.problem
        candidates = plan.candidates
        near_probes = _count_near_probes(problem)
        first_round, *later_rounds = self.schedule.rounds

        probes = _record_probes(self, plan)
        search.group_by_list(probes, near_probes, problem.n_list, candidates.list_queries)
        plan.encode_queries(self.codes)

        # The first sample is scored exactly, and gives the first thresholds.
        coverage = _near_coverage(problem)
        sample = Sample(first_round.stride, first_round.run)
        sample_rows = coverage.typical // sample.stride + coverage.runs
        slots_per_list = sample_rows // coverage.runs
        unstaged = plan.without_staging().candidates
        for chunk_index in range(len(problem.chunks)):
            operands = plan.list_operands(chunk_index)
            members = range(operands.members)
            search.expand_lists(unstaged, probes, operands, sample, members, slots_per_list, has_kinds=True)
        rescore(plan, sample_rows)
        search.top_k(candidates, keep=self.schedule.hits_kept[0], is_last=False)

        for round_index, this_round in enumerate(later_rounds, 1):
            sample = Sample(this_round.stride, this_round.run)
            if this_round == ALL_ROWS:
                self._screen_lists(plan, sample, search.FAR, problem.nprobe - near_probes, problem.coverage)
            else:
                self._screen_lists(plan, sample, search.NEAR, near_probes, coverage)
            self.finish_round(plan, round_index)

    def _screen_lists(self, plan: Plan, sample: Sample, kind: int, nprobe: int, coverage: Coverage) -> None:
        """Screen a sample of the lists for each query's ``nprobe`` probes of one kind."""
        problem = self.problem
        queries_per_list = plan.candidates.queries * nprobe / problem.n_list
        tile = self.codes.quantizer.TILES.choose_fastest(problem.store.gpu, queries_per_list, varies=True)
        launch = tile_launch(self.codes, tile)
        max_tiles = coverage.maximum // sample.stride // tile.rows + coverage.runs
        for chunk_index in range(len(problem.chunks)):
            operands = plan.list_operands(chunk_index, self.codes)
            search.screen_lists(plan.candidates, operands, sample, launch, kind, nprobe, max_tiles)


def _count_near_probes(problem: Problem) -> int:
    """Return how many of a query's probes are near.

    In a small batch, all are. So they are with exact thresholds, which is the retry for a query whose near
    lists gave a poor threshold.
    """
    assert problem.screen
    nprobe = problem.nprobe
    probes_for_hits = ceil_div(MIN_NEAR_ROWS_PER_HIT * problem.k * nprobe, problem.coverage.typical)
    near_probes = max(ceil_div(nprobe, PROBES_PER_NEAR_PROBE), probes_for_hits, MIN_NEAR_PROBES)
    pays = problem.queries >= problem.store.tuning.min_near_batch
    if pays and problem.screen.estimates_thresholds and 2 * near_probes <= nprobe <= MAX_RANKED_PROBES:
        return near_probes
    return nprobe


def _near_coverage(problem: Problem) -> Coverage:
    """Return what a query's near probes cover. The maximum is an estimate, so a sample may overflow."""
    coverage = problem.coverage
    share = _count_near_probes(problem) / problem.nprobe
    return Coverage(
        typical=math.ceil(coverage.typical * share),
        maximum=min(math.ceil(2 * coverage.maximum * share), coverage.maximum),
        runs=math.ceil(coverage.runs * share),
    )


def _with_coarse_search(strategy: StrategyT) -> StrategyT:
    """Return the strategy with a search of the centroids that cannot fail, and a batch that suits both."""
    coarse_problem = strategy.problem.coarse
    if not coarse_problem:  # Selective filters have no centroids.
        return strategy

    screen = None
    if strategy.problem.screen:
        screen = ScreenChoice(coarse_problem.rows, estimates_thresholds=False)
    coarse_problem = replace(coarse_problem, queries=strategy.batch, screen=screen)
    coarse = Screened.choose(coarse_problem, may_fail=False) or Scan.choose(coarse_problem)

    strategy = replace(strategy, coarse=coarse).with_largest_batch(coarse.batch)
    return replace(strategy, coarse=replace(coarse, batch=strategy.batch))


def _record_probes(strategy: Strategy, plan: Plan) -> Candidates:
    """Add the dispatches that find each query's lists, and return candidates whose top k names those lists.

    The dispatches also leave the queries normalized or rotated, as the search of the rows needs them.
    """
    buffers = plan.buffers
    if buffers.probes:  # These are selective filters, whose probes come from the host.
        plan.normalize_queries()
        if strategy.problem.n_list == 1:  # Every query probes list 0, so the executor writes no probes.
            plan.candidates.steps.clear(buffers.probes)
        return plan.candidates._replace(k=1, top_k=buffers.probes)

    assert strategy.coarse and buffers.coarse_work
    coarse_buffers = SearchBuffers(buffers.queries, buffers.coarse_work, raw_queries=buffers.raw_queries)
    coarse_plan = strategy.coarse.build_plan(plan.candidates.steps, plan.candidates.queries, coarse_buffers)
    plan.rotate_queries()
    return coarse_plan.candidates
