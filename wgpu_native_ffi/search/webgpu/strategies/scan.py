"""Brute force: visit every row once for each query. It is the fastest way for one or two queries.

A long scan divides a query's rows among k *buckets*, and keeps each bucket's best score. No hit can be below
the worst of those k scores, so `compact` drops the rows that are. About k ln k rows are left for the top-k.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Self

from ..launchers import search
from ..plan import Plan, Problem
from ..rounds import ALL_ROWS
from .strategy import EXPECTED_PER_HIT, Strategy, rescore, rescore_best_first, rescore_rest

MAX_UNCOMPACTED = 2048  # Up to this many candidates for a query go straight to the top-k.
MIN_CANDIDATES_PER_BUCKET = 16  # With fewer for each of the k buckets, candidates are not compacted either.
MIN_ROWS_PER_DISPATCH = 256  # A batch is small enough that a dispatch can score this many rows for a query.
# The workgroups of a scan of codes. Such a scan is short, so the cost of starting workgroups counts.
QUANTIZED_SCAN_GROUPS = 1024


class Scan(Strategy):
    """Score every pair of a query and a row exactly. No input can make this strategy fail."""

    @classmethod
    def choose(cls, problem: Problem) -> Self:
        capacity = min(problem.coverage.maximum, problem.max_capacity)
        should_compact = capacity > MAX_UNCOMPACTED and problem.k <= capacity // MIN_CANDIDATES_PER_BUCKET
        bucket_count = problem.k if should_compact else 0

        # Consecutive rows can be cut anywhere, but one dispatch scores all the rows of probed lists.
        if problem.probed:
            capacity = min(capacity, problem.max_pairs)
            rows_per_dispatch = capacity
        else:
            rows_per_dispatch = MIN_ROWS_PER_DISPATCH

        scan = cls(replace(problem, screen=None), capacity, bucket_count)
        return scan.with_largest_batch(min(problem.queries, problem.max_pairs // rows_per_dispatch))

    def record(self, plan: Plan) -> None:
        plan.normalize_queries()
        for key_count, is_last in plan.score_sample(ALL_ROWS):
            if self.bucket_count:
                search.compact(plan.candidates, key_count)
                search.top_k(plan.candidates, is_last=is_last)
            else:
                search.top_k(plan.candidates, key_count, is_last=is_last)


class QuantizedScan(Strategy):
    """Bound every score from the codes, and rescore the rows whose upper bound is high enough."""

    @classmethod
    def choose(cls, problem: Problem) -> Self | None:
        if not problem.screen or problem.screen.codes is problem.rows:
            return None
        codes = problem.screen.codes
        store = problem.store
        exact_scan = Scan.choose(problem)
        if not exact_scan.bucket_count:
            return None

        work = problem.coverage.typical * problem.teams.work
        is_long = work >= store.tuning.min_quantized_scan_work * store.gpu.submission_work
        # The buckets hold lower bounds here, and about k ln k rows' lower bounds reach the worst bucket. A
        # row passes if its upper bound does, so the codes' error counts twice.
        passing_rows = problem.k * (1 + math.log(problem.k)) * codes.quantizer.inflation**2
        # A loose quantizer rescores its best candidates first, so that estimate does not apply to it.
        rescores_few = codes.quantizer.IS_LOOSE or passing_rows <= store.tuning.max_rescored
        if codes.is_forced or (is_long and rescores_few):
            return cls(problem, exact_scan.capacity, exact_scan.bucket_count, exact_scan.batch)
        return None

    @property
    def max_candidates(self) -> int:
        return min(self.capacity, self.problem.store.tuning.max_rescored)

    def record(self, plan: Plan) -> None:
        assert self.problem.screen
        codes = self.problem.screen.codes
        inflation = codes.quantizer.inflation
        k = self.problem.k

        plan.normalize_queries()
        plan.encode_queries(codes)
        for key_count, is_last in plan.score_sample(ALL_ROWS, codes, QUANTIZED_SCAN_GROUPS):
            if codes.quantizer.IS_LOOSE:
                rescore_best_first(plan, key_count, keep=k)
                rescore_rest(plan, key_count, EXPECTED_PER_HIT * k * inflation, is_last)
            else:
                search.compact(plan.candidates, key_count)
                rescore(plan, EXPECTED_PER_HIT * k * inflation**2)
                search.top_k(plan.candidates, is_last=is_last)
