"""The IVF strategies: a *coarse* search of the centroids finds each query's best inverted lists.

Only those lists, the query's *probes*, are then searched. Selective filters are searched in the same way,
with probes that the host gives: see ../filters.py.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Self, TypeVar

from ...._util.blocks import split_ranges
from ..chunks import Chunk
from ..launchers import search
from ..launchers.search import Candidates, Sample
from ..plan import Plan, Problem, ScreenChoice, SearchBuffers
from .scan import Scan
from .screened import Screened
from .strategy import Strategy, rescore

StrategyT = TypeVar("StrategyT", bound=Strategy)

MIN_QUERIES_PER_LIST = 0.75  # Grouping queries by list pays once an average list has this many of a batch.


class IvfScan(Scan):
    """Score every row of a query's lists exactly."""

    @classmethod
    def choose(cls, problem: Problem) -> Self:
        return _with_coarse_search(super().choose(problem))

    def record(self, plan: Plan) -> None:
        probes = _record_probes(self, plan)
        coverage = self.problem.coverage
        slots_per_list = coverage.typical // coverage.runs + 1
        chunks = self.problem.chunks
        chunk_operands = [plan.list_operands(chunk_index) for chunk_index in range(len(chunks))]

        if coverage.maximum <= self.capacity:  # Any query's rows fit, so one pass takes all the chunks.
            for operands in chunk_operands:
                members = range(operands.members)
                search.expand_lists(plan.candidates, probes, operands, Sample(), members, slots_per_list)
            self._finish_pass(plan, only_chunk=None, is_last=True)
            return

        # Otherwise a pass takes as many members of one chunk as the capacity holds.
        passes = [
            (chunk, operands, members)
            for chunk, operands in zip(chunks, chunk_operands, strict=True)
            for members in split_ranges(operands.members, self.capacity)
        ]
        for pass_number, (chunk, operands, members) in enumerate(passes, 1):
            search.expand_lists(plan.candidates, probes, operands, Sample(), members, slots_per_list)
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
    """Run the rounds of `Screened` with samples taken within each list, and the queries grouped by list."""

    @classmethod
    def choose(cls, problem: Problem, may_fail: bool = True) -> Self | None:
        if problem.store.is_bits:  # Lists of packed bits are only scanned.
            return None
        strategy = super().choose(problem)
        if not strategy:
            return None
        strategy = _with_coarse_search(strategy)
        queries_per_list = strategy.batch * (problem.nprobe / problem.n_list)
        return strategy if queries_per_list >= MIN_QUERIES_PER_LIST else None

    def work_part_sizes(self, queries: int) -> dict[str, int]:
        sizes = super().work_part_sizes(queries)
        if self.coarse or self.problem.filter_shape:
            # group_by_list.wgsl writes a count, two words for each list, and two for each probe.
            words = 1 + 2 * (self.problem.n_list + self.problem.nprobe * queries)
            sizes["list_queries"] = 4 * words
        return sizes

    def record(self, plan: Plan) -> None:
        candidates = plan.candidates
        coverage = self.problem.coverage
        chunk_indices = range(len(self.problem.chunks))
        first_round, *later_rounds = self.schedule.rounds

        probes = _record_probes(self, plan)
        search.group_by_list(probes, self.problem.n_list, candidates.list_queries)
        plan.encode_queries(self.codes)

        # The first sample is scored exactly, and gives the first thresholds.
        sample = Sample(first_round.stride, first_round.run)
        sample_rows = coverage.typical // sample.stride + coverage.runs
        slots_per_list = sample_rows // coverage.runs
        unstaged = plan.without_staging().candidates
        for chunk_index in chunk_indices:
            operands = plan.list_operands(chunk_index)
            search.expand_lists(unstaged, probes, operands, sample, range(operands.members), slots_per_list)
        rescore(plan, sample_rows)
        search.top_k(candidates, keep=self.schedule.hits_kept[0], is_last=False)

        for round_index, this_round in enumerate(later_rounds, 1):
            sample = Sample(this_round.stride, this_round.run)
            max_tiles = coverage.maximum // sample.stride // self.tile_launch.tile.rows + coverage.runs
            for chunk_index in chunk_indices:
                operands = plan.list_operands(chunk_index, self.codes)
                search.screen_lists(candidates, operands, sample, self.tile_launch, probes.k, max_tiles)
            self.finish_round(plan, round_index)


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
