"""IVF: the coarse quantizer finds each query's best inverted lists, and only those are searched.

Selective filters are searched in the same way: see ../filters.py.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Self, TypeVar

from ...._util.blocks import cut
from ..launchers import search
from ..launchers.search import Candidates, Sample
from ..plan import Buffers, Plan, Problem, Screen
from .scan import Scan
from .screened import Screened
from .strategy import Strategy, rescore

S = TypeVar("S", bound=Strategy)

MIN_QUERIES_PER_LIST = 0.75  # Grouping queries by list pays from here on.


class IvfScan(Scan):
    """Score every row of a query's lists exactly."""

    @classmethod
    def choose(cls, problem: Problem) -> Self:
        return _with_coarse(super().choose(problem))

    def record(self, plan: Plan) -> None:
        to, chunks, probes = plan.candidates, self.problem.chunks, _probe(self, plan)
        typical, maximum, runs = self.problem.coverage
        # All chunks at once if any query's rows fit its capacity, and otherwise so many members at a time
        listed = [(chunk, plan.listed(nth)) for nth, chunk in enumerate(chunks)]
        passes = [[(chunk, own, range(own.members)) for chunk, own in listed]]
        if is_cut := maximum > self.capacity:
            passes = [
                [(chunk, own, some)] for chunk, own in listed for some in cut(own.members, self.capacity)
            ]
        for pieces in passes:
            for _, own, members in pieces:
                search.expand_lists(to, probes, own, Sample(), members, typical // runs + 1)
            rescore(plan, typical + runs, bool(self.buckets), pieces[0][0] if is_cut else None)
            if self.buckets:
                search.compact(to, 0)
            search.top_k(to, is_last=pieces is passes[-1])


class IvfScreened(Screened):
    """The rounds of `Screened`, with samples taken within each list, and the queries grouped by list."""

    @classmethod
    def choose(cls, problem: Problem, may_fail: bool = True) -> Self | None:
        if problem.store.is_bits or not (fine := super().choose(problem)):
            return None
        chosen, probed = _with_coarse(fine), problem.nprobe / problem.n_list
        return chosen if chosen.batch * probed >= MIN_QUERIES_PER_LIST else None

    def workspace(self, queries: int) -> dict[str, int]:
        is_probed = self.coarse or self.problem.listed
        words = 1 + 2 * (self.problem.n_list + self.problem.nprobe * queries) if is_probed else 0
        return super().workspace(queries) | dict(list_queries=4 * words)

    def record(self, plan: Plan) -> None:
        to, chunks, probes = plan.candidates, self.problem.chunks, _probe(self, plan)
        (typical, maximum, runs), first, how = self.problem.coverage, Sample(*self.rounds[0]), self.screening
        expected = typical // first.stride + runs
        search.group_by_list(probes, self.problem.n_list, to.list_queries)
        plan.encode_queries(self.codes)
        for own in map(plan.listed, range(len(chunks))):
            search.expand_lists(
                plan.unstaged().candidates, probes, own, first, range(own.members), expected // runs
            )
        rescore(plan, expected)
        search.top_k(to, keep=self.kept[0], is_last=False)
        for nth, each in enumerate(self.rounds[1:], 1):
            tiles = maximum // each.stride // how.tile.rows + runs
            for i in range(len(chunks)):
                search.screen_lists(to, plan.listed(i, self.codes), Sample(*each), how, probes.k, tiles)
            self.finish_round(plan, nth)


def _with_coarse(fine: S) -> S:
    """With a search of the centroids that cannot fail, and a batch that suits both."""
    if not (centroids := fine.problem.coarse):
        return fine
    screen = fine.problem.screen and Screen(centroids.rows, estimates_thresholds=False)
    problem = replace(centroids, queries=fine.batch, screen=screen)
    coarse = Screened.choose(problem, may_fail=False) or Scan.choose(problem)
    fine = replace(fine, coarse=coarse).fitted(coarse.batch)
    return replace(fine, coarse=replace(coarse, batch=fine.batch))


def _probe(fine: Strategy, plan: Plan) -> Candidates:
    """Record the search of the centroids, and leave the queries normalized or rotated for the rows."""
    if given := plan.buffers.probes:
        plan.normalize_queries()
        if fine.problem.n_list == 1:  # The executor writes them otherwise.
            plan.candidates.steps.clear(given)
        return plan.candidates._replace(k=1, top_k=given)
    assert fine.coarse and plan.buffers.coarse_work
    buffers = Buffers(plan.buffers.queries, plan.buffers.coarse_work, raw_queries=plan.buffers.raw_queries)
    probes = fine.coarse.plan(plan.candidates.steps, plan.candidates.queries, buffers).candidates
    plan.rotate_queries()
    return probes
