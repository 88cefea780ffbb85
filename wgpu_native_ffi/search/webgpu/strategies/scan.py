"""Brute force: visit every row once for each query. It is the fastest way for one or two queries."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Self

from ..launchers import search
from ..plan import Plan, Problem
from ..rounds import ALL_ROWS
from .strategy import Strategy, rescore, rescore_best_first, rescore_rest

MIN_COMPACTED = 2048  # Fewer candidates go straight to the top-k.
# A scan of codes is short, so the cost of starting workgroups counts.
QUANTIZED_SCAN_GROUPS = 1024


class Scan(Strategy):
    """Score every pair exactly. No input can make it fail."""

    @classmethod
    def choose(cls, problem: Problem) -> Self:
        capacity = min(problem.coverage.maximum, problem.max_capacity)
        buckets = problem.k if capacity > MIN_COMPACTED and problem.k <= capacity // 16 else 0
        # Consecutive rows can be cut anywhere, but one dispatch scores all the rows of probed lists.
        pairs = 256
        if problem.probed:
            pairs = capacity = min(capacity, problem.max_pairs)
        scan = cls(replace(problem, screen=None), capacity, buckets)
        return scan.fitted(min(problem.queries, problem.max_pairs // pairs))

    def record(self, plan: Plan) -> None:
        plan.normalize_queries()
        for count, is_last in plan.score_sample(ALL_ROWS):
            if self.buckets:
                search.compact(plan.candidates, count)
            search.top_k(plan.candidates, 0 if self.buckets else count, is_last=is_last)


class QuantizedScan(Strategy):
    """Bound every score from the codes, and rescore the rows whose upper bound is high enough."""

    @classmethod
    def choose(cls, problem: Problem) -> Self | None:
        if not problem.screen or problem.screen.codes is problem.rows:
            return None
        codes, gpu, k, scan = problem.screen.codes, problem.store.gpu, problem.k, Scan.choose(problem)
        work = problem.coverage.typical * problem.teams.work
        is_long = work >= problem.store.tuning.min_quantized_scan_work * gpu.submission_work
        # The buckets give about the (k ln k)-th best lower bound, which upper bounds have to reach.
        passing = k * (1 + math.log(k)) * codes.quantizer.inflation**2
        is_tight = codes.quantizer.IS_LOOSE or passing <= problem.store.tuning.max_rescored
        applies = scan.buckets and (codes.is_forced or (is_long and is_tight))
        return cls(problem, scan.capacity, scan.buckets, scan.batch) if applies else None

    @property
    def max_candidates(self) -> int:
        return min(self.capacity, self.problem.store.tuning.max_rescored)

    def record(self, plan: Plan) -> None:
        assert self.problem.screen
        codes, k = self.problem.screen.codes, self.problem.k
        plan.normalize_queries()
        plan.encode_queries(codes)
        for count, is_last in plan.score_sample(ALL_ROWS, codes, QUANTIZED_SCAN_GROUPS):
            if codes.quantizer.IS_LOOSE:
                rescore_best_first(plan, count, k)
                rescore_rest(plan, count, 8 * k * codes.quantizer.inflation, is_last)
            else:
                search.compact(plan.candidates, count)
                rescore(plan, 8 * k * codes.quantizer.inflation**2)
                search.top_k(plan.candidates, is_last=is_last)
