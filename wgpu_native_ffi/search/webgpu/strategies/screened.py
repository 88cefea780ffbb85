"""The strategy for batches: a tiled GEMM rules out most rows, and the rest are rescored.

The GEMM, or *screen*, compares a bound on each score with the query's threshold. That threshold comes from
the rows seen so far, so the search goes in rounds of ever denser samples. See ../rounds.py.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from ...._util.sizes import ceil_div
from ....compute.shapes import Tile
from ...screening import MAX_SCREENED_DIM
from ..codes import Codes
from ..launchers import search
from ..launchers.search import KEY_BYTES, TileLaunch
from ..plan import Coverage, Plan, Problem
from ..rounds import GROWTH_FACTORS, Round, max_sampled_hits, plan_rounds
from .strategy import EXPECTED_PER_HIT, Strategy, rescore, rescore_best_first, rescore_rest

# Up to this many queries are scanned instead. They share one reading of the rows, through the cache.
MAX_SCANNED_QUERIES = 2
# The queries in an IVF batch. Each inverted list gets only some of them, so it takes more to fill tiles.
MAX_IVF_BATCH = 8192

STAGED_CAPACITY_FACTOR = 32  # Staged candidates get up to this many times the usual capacity.
RETRY_CAPACITY_FACTOR = 8  # A retry with exact thresholds gets up to this many times the usual capacity.
MIN_RETRY_BATCH = 128  # It gets less where this many queries would not fit one batch otherwise.

ROUND_COST_IN_VALUES = 25_000_000  # Rescoring this many values takes about as long as starting a round.
IVF_ROUND_COST_IN_VALUES = 200_000_000  # An IVF round costs more: at least a tile for each list.
STAGING_COST = 1 / 32  # Staging a candidate takes this share of the time of rescoring it.
MIN_ROUND_GROWTH = 7  # However costly candidates are, a round may be this many times denser than the last.
# The first sample is scored exactly. Its least size in rows follows from its cost, within these limits.
MIN_FIRST_SAMPLE = 48
MAX_FIRST_SAMPLE = 512


class Schedule(NamedTuple):
    """The rounds of a screened search."""

    rounds: tuple[Round, ...]
    hits_kept: tuple[int, ...]  # How many hits each round keeps. The last keeps k.
    peak_candidates: int  # The most candidates that a query is likely to hold at once
    max_first_sample: int  # The most rows in a query's first sample


@dataclass(frozen=True, eq=False, kw_only=True)
class Screened(Strategy):
    """Score a thin sample exactly. Then, for each denser sample: screen, rescore, and select the top k.

    A loose quantizer lets too many rows through to rescore them all. Its candidates are staged with their
    upper bounds. Each round rescores only the best of them, and the last round rescores what is still needed.
    """

    codes: Codes  # What the screen computes with
    tile_launch: TileLaunch  # For the screens of whole chunks
    schedule: Schedule

    @classmethod
    def choose(cls, problem: Problem, may_fail: bool = True) -> Self | None:
        """Return this strategy sized for the problem, or None where it does not apply or would not pay.

        If ``may_fail`` is False, each query gets capacity for all the rows, so that none can overflow.
        """
        if not problem.screen or _is_too_small(problem) or _is_too_wide(problem):
            return None
        codes = problem.screen.codes

        if problem.probed or not may_fail:
            batch_count = ceil_div(problem.queries, MAX_IVF_BATCH)
            batch = ceil_div(problem.queries, batch_count)
        else:
            batch = min(problem.queries, problem.store.tuning.max_screened_batch)

        schedule = cls.plan_schedule(problem, batch)
        if len(schedule.rounds) == 1:  # The first round screens nothing, so this would be a scan.
            return None
        capacity = _choose_capacity(problem, schedule, batch, may_fail)
        if capacity is None:
            return None

        tile = codes.quantizer.TILES.choose_fastest(problem.store.gpu, problem.queries)
        strategy = cls(
            problem,
            capacity,
            # One bucket makes the plan stage its candidates, although screens fill no bucket.
            bucket_count=1 if codes.quantizer.IS_LOOSE else 0,
            codes=codes,
            tile_launch=tile_launch(codes, tile),
            schedule=schedule,
        )
        strategy = strategy.with_largest_batch(min(batch, problem.max_pairs // strategy.max_candidates))
        if tile.queries < strategy.batch < batch and not problem.probed:
            # A batch that had to shrink is cut to whole tiles.
            return replace(strategy, batch=strategy.batch // tile.queries * tile.queries)
        return strategy

    @classmethod
    def plan_schedule(cls, problem: Problem, batch: int) -> Schedule:
        """Choose the rounds for a batch."""
        return plan_sampled_rounds(problem, batch, problem.coverage)

    @property
    def max_candidates(self) -> int:
        if not self.bucket_count:
            return self.capacity
        # Few of the staged candidates are rescored, but all of the first sample is.
        return min(self.capacity, max(self.problem.store.tuning.max_rescored, self.schedule.max_first_sample))

    def record(self, plan: Plan) -> None:
        first_round, *later_rounds = self.schedule.rounds
        plan.normalize_queries()
        plan.encode_queries(self.codes)
        for key_count, _ in plan.without_staging().score_sample(first_round, skips_rows=True):
            search.top_k(plan.candidates, key_count, keep=self.schedule.hits_kept[0], is_last=False)

        for round_index, this_round in enumerate(later_rounds, 1):
            for chunk in self.problem.chunks:
                sample = self.problem.sample_of(chunk, this_round, skips_rows=True)
                search.screen(plan.candidates, plan.operands(chunk, self.codes), sample, self.tile_launch)
            self.finish_round(plan, round_index)

    def finish_round(self, plan: Plan, round_index: int) -> None:
        """Rescore the candidates that a round's screen has let through, and select the best."""
        rounds = self.schedule.rounds
        hits_kept = self.schedule.hits_kept
        inflation = self.codes.quantizer.inflation
        is_last = round_index == len(rounds) - 1

        if self.bucket_count:
            rescore_best_first(plan, staged_count=0, keep=hits_kept[round_index])
            if is_last:
                expected_candidates = EXPECTED_PER_HIT * self.problem.k * inflation
                rescore_rest(plan, 0, expected_candidates, is_last)
        else:
            expected_candidates = 2 * hits_kept[round_index - 1] * (rounds[round_index].run or 1) * inflation
            rescore(plan, expected_candidates)
            search.top_k(plan.candidates, keep=hits_kept[round_index], is_last=is_last)


def _is_too_small(problem: Problem) -> bool:
    """Tell whether a scan, which has fewer dispatches, would be faster."""
    store = problem.store
    submissions = problem.queries * problem.coverage.typical * problem.teams.work / store.gpu.submission_work
    return problem.queries <= MAX_SCANNED_QUERIES or submissions <= store.tuning.min_screened_work


def _is_too_wide(problem: Problem) -> bool:
    """Tell whether the rows are too long for the error bound, or for a query and the centre in a binding."""
    store = problem.store
    query_bytes = 16 * store.width
    return store.dim > MAX_SCREENED_DIM or 2 * query_bytes > store.gpu.max_binding_bytes


def _choose_capacity(problem: Problem, schedule: Schedule, batch: int, may_fail: bool) -> int | None:
    """Return how many candidates each query gets memory for, or None if the least that it needs is too much.

    Beyond what it needs, a query gets spare capacity as long as the batch still fits the workspace.
    """
    assert problem.screen
    is_staged = problem.screen.codes.quantizer.IS_LOOSE
    desired = problem.store.tuning.min_capacity
    likely = schedule.peak_candidates
    if is_staged:
        # Some queries stage far more than the rest, and one retry takes as long as a whole small batch. So
        # where memory allows, each gets a very large capacity, and at least twice the likely peak. A large
        # batch makes do with half of that peak, as it retries its failed queries together.
        desired = max(STAGED_CAPACITY_FACTOR * desired, 2 * likely)
        likely //= 2

    needed = max(schedule.max_first_sample, likely) if may_fail else problem.coverage.maximum
    if needed > problem.max_capacity:
        return None

    min_batch = batch
    is_retry = may_fail and not problem.screen.estimates_thresholds
    if is_retry:
        desired *= RETRY_CAPACITY_FACTOR
        min_batch = min(batch, MIN_RETRY_BATCH)

    workspace_per_candidate = (3 if is_staged else 2) * KEY_BYTES
    affordable = min(problem.workspace_bytes // workspace_per_candidate, problem.max_pairs) // min_batch
    capacity = max(needed, min(desired, problem.max_capacity, affordable))
    return min(capacity, problem.coverage.maximum)


def tile_launch(codes: Codes, tile: Tile) -> TileLaunch:
    """Return how to launch a screen of these codes with this tile."""
    is_centred = codes.centre is not None and not codes.quantizer.SUBTRACTS_CENTRE
    width = min(codes.store.width, 4 * codes.quantizer.width)  # A prefix has fewer columns than the rows.
    work = int(tile.work(width) / codes.quantizer.SPEEDUP)
    return TileLaunch(tile, work, is_centred)


def candidates_per_growth(hits: int, inflation: float) -> int:
    """Return the candidates to allow for each unit of a round's growth, after ``hits`` were kept.

    The count that passes follows a gamma distribution. This leaves a chance of overflow below one in a
    billion.
    """
    return int((2 * hits + 32) * inflation)


def plan_sampled_rounds(problem: Problem, batch: int, coverage: Coverage) -> Schedule:
    """Choose rounds that visit the ``coverage``. Fewer save dispatches, but let more candidates through."""
    assert problem.screen
    codes, estimates_thresholds = problem.screen
    rows = coverage.typical
    inflation = codes.quantizer.inflation
    is_staged = codes.quantizer.IS_LOOSE

    def hits_to_keep(stride: int) -> int:
        """Return how many hits to keep from a sample with this stride. Their worst is the next threshold."""
        if not estimates_thresholds:
            return problem.k
        share = (rows / stride + coverage.runs) / rows
        return max_sampled_hits(problem.k, share, codes.store.tuning.estimate_safety)

    # A round may let as many candidates through as can be rescored in the time that another round costs.
    round_cost = IVF_ROUND_COST_IN_VALUES if problem.probed else ROUND_COST_IN_VALUES
    affordable_candidates = round_cost // (batch * codes.store.dim)

    # A round's *growth* is how many times denser it is than the last. Its candidates are in proportion to
    # that, so both their cost and their memory limit it.
    hits = hits_to_keep(MIN_ROUND_GROWTH)
    cost_per_growth = hits * inflation
    capacity_per_growth = candidates_per_growth(hits, inflation)
    if is_staged:  # Few staged candidates are rescored, but all of them stay until the last round.
        cost_per_growth *= STAGING_COST
        capacity_per_growth *= 4
    max_growth = max(int(affordable_candidates / cost_per_growth), MIN_ROUND_GROWTH)
    max_growth = min(max_growth, GROWTH_FACTORS[-1], problem.max_capacity // capacity_per_growth)

    # The first sample must also have twice as many rows as it keeps.
    first_sample = max(min(affordable_candidates // 4, MAX_FIRST_SAMPLE), MIN_FIRST_SAMPLE)
    first_stride = max(rows // first_sample, 1)
    first_sample = max(2 * hits_to_keep(first_stride), first_sample)
    rounds = plan_rounds(rows, first_sample, max_growth)

    hits_kept = [hits_to_keep(sample.stride) for sample in rounds[:-1]]
    candidates_by_round = [
        candidates_per_growth(hits_before, inflation) * (1 + sample.run)
        for hits_before, sample in zip(hits_kept, rounds[1:], strict=True)
    ]
    peak_candidates = sum(candidates_by_round) if is_staged else max(candidates_by_round, default=0)
    max_first_sample = coverage.maximum // rounds[0].stride + coverage.runs  # Each run may round up by one.
    return Schedule(rounds, (*hits_kept, problem.k), peak_candidates, max_first_sample)
