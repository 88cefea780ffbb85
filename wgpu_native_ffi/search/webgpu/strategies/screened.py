"""For batches: a tiled GEMM rules out most rows against each query's threshold, and the rest are rescored.

The threshold comes from the rows seen so far, so the search goes in rounds. See rounds.py.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

from ...._util.sizes import ceil_div
from ....compute.shapes import Tile
from ...screening import MAX_SCREENED_DIM
from ..codes import Codes
from ..launchers import search
from ..launchers.search import KEY_BYTES, Sample, TileLaunch
from ..plan import Plan, Problem
from ..rounds import PRIMES, Round, max_sampled_hits, rounds
from .strategy import Strategy, rescore, rescore_best_first, rescore_rest

MAX_SCANNED = 2  # So many queries of a scan share one reading of the rows through the cache.
MAX_IVF_BATCH = 8192  # Each inverted list gets only some of a batch, so it takes a larger one to fill tiles.
# A retry with exact thresholds gets up to 8 times the capacity, as long as 128 queries fit one batch.
RETRY_CAPACITY, MIN_RETRY_BATCH = 8, 128
# Rescoring this many values takes about as long as starting another round. IVF's costs a tile for each list.
ROUND_VALUES, IVF_ROUND_VALUES = 25_000_000, 200_000_000
MIN_GROWTH = 7
STAGED_COST = 1 / 32  # Staging a candidate takes this share of the time of rescoring it.


@dataclass(frozen=True, eq=False, kw_only=True)
class Screened(Strategy):
    """A loose quantizer's candidates are staged with their upper bounds, and rescored best first."""

    codes: Codes
    screening: TileLaunch
    rounds: tuple[Round, ...]
    kept: tuple[int, ...]  # How many hits each round keeps. The last keeps k.

    @classmethod
    def choose(cls, problem: Problem, may_fail: bool = True) -> Self | None:
        """Unless it ``may_fail``, each query has capacity for all the rows."""
        gpu, queries = problem.store.gpu, problem.queries
        typical, maximum, runs = problem.coverage
        work = queries * typical * problem.teams.work / gpu.submission_work
        is_small = queries <= MAX_SCANNED or work <= problem.store.tuning.min_screened_work
        if not problem.screen or is_small or _is_too_wide(problem):
            return None
        (codes, estimates_thresholds), batch = (
            problem.screen,
            min(queries, problem.store.tuning.max_screened_batch),
        )
        if problem.probed or not may_fail:
            batch = ceil_div(queries, ceil_div(queries, MAX_IVF_BATCH))

        is_staged, (schedule, kept, passing) = codes.quantizer.IS_LOOSE, _schedule(problem, batch)
        wanted, fewest = problem.store.tuning.min_capacity, batch
        if is_staged:
            # Some queries stage far more than the rest, so spare memory goes to capacity. Half the usual
            # capacity is the minimum, since a large batch retries all its failed queries in one pass.
            wanted, passing = max(RETRY_CAPACITY * wanted, 2 * passing), passing // 2
        needed = max(maximum // schedule[0].stride + runs, passing) if may_fail else maximum
        if len(schedule) == 1 or needed > problem.max_capacity:
            return None
        if may_fail and not estimates_thresholds:
            wanted, fewest = RETRY_CAPACITY * wanted, min(batch, MIN_RETRY_BATCH)
        affordable = min(problem.workspace // ((2 + is_staged) * KEY_BYTES), problem.max_pairs) // fewest
        capacity = min(max(needed, min(wanted, problem.max_capacity, affordable)), maximum)

        per_row = batch * (problem.nprobe / problem.n_list) if problem.probed else queries
        tile = codes.quantizer.TILES.best(gpu, per_row, varies=bool(problem.probed))
        chosen = cls(
            problem,
            capacity,
            int(is_staged),  # A bucket makes the plan staged, although screens fill none.
            codes=codes,
            screening=_screening(codes, tile),
            rounds=schedule,
            kept=kept,
        )
        chosen = chosen.fitted(min(batch, problem.max_pairs // chosen.max_candidates))
        if tile.queries < chosen.batch < batch:
            return replace(chosen, batch=chosen.batch // tile.queries * tile.queries)
        return chosen

    @property
    def max_candidates(self) -> int:
        """Few of the staged ones are rescored, but all of the first sample is."""
        (_, maximum, runs), tuning = self.problem.coverage, self.problem.store.tuning
        rescored = max(tuning.max_rescored, maximum // self.rounds[0].stride + runs)
        return min(self.capacity, rescored) if self.buckets else self.capacity

    def record(self, plan: Plan) -> None:
        plan.normalize_queries()
        plan.encode_queries(self.codes)
        for count, _ in plan.unstaged().score_sample(self.rounds[0]):
            search.top_k(plan.candidates, count, keep=self.kept[0], is_last=False)
        for nth, each in enumerate(self.rounds[1:], 1):
            for chunk in self.problem.chunks:
                sample = Sample(*each, size=each.size(chunk.used))
                search.screen(plan.candidates, plan.operands(chunk, self.codes), sample, self.screening)
            self.finish_round(plan, nth)

    def finish_round(self, plan: Plan, nth: int) -> None:
        inflation, is_last = self.codes.quantizer.inflation, nth == len(self.rounds) - 1
        if not self.buckets:
            rescore(plan, 2 * self.kept[nth - 1] * self.rounds[nth].run * inflation)
            search.top_k(plan.candidates, keep=self.kept[nth], is_last=is_last)
            return
        rescore_best_first(plan, 0, self.kept[nth])
        if is_last:
            rescore_rest(plan, 0, 8 * self.problem.k * inflation, is_last)


def _is_too_wide(problem: Problem) -> bool:
    store = problem.store
    return store.dim > MAX_SCREENED_DIM or 32 * store.width > store.gpu.binding_bytes


def _screening(codes: Codes, tile: Tile) -> TileLaunch:
    is_centred = codes.centre is not None and not codes.quantizer.SUBTRACTS_CENTRE
    width = min(codes.store.width, 4 * codes.quantizer.width)  # A prefix has fewer columns than the rows.
    return TileLaunch(tile, int(tile.work(width) / codes.quantizer.SPEEDUP), is_centred)


def _schedule(problem: Problem, batch: int) -> tuple[tuple[Round, ...], tuple[int, ...], int]:
    """The rounds, the hits that each keeps, and the most candidates that any is likely to let through."""
    assert problem.screen
    codes, estimates_thresholds = problem.screen
    (rows, _, runs), k = problem.coverage, problem.k
    inflation, is_staged = codes.quantizer.inflation, codes.quantizer.IS_LOOSE

    def kept(stride: int) -> int:
        safety = codes.store.tuning.estimate_safety
        return max_sampled_hits(k, (rows / stride + runs) / rows, safety) if estimates_thresholds else k

    # The count that passes follows a gamma distribution. This many for each step of growth leave a
    # chance of overflow below one in a billion.
    def passing(hits: int) -> int:
        return int((2 * hits + 32) * inflation)

    affordable = (IVF_ROUND_VALUES if problem.probed else ROUND_VALUES) // (batch * codes.store.dim)
    hits = kept(MIN_GROWTH)
    cost = hits * inflation
    if is_staged:  # Few are rescored, but all stay until the last round.
        cost *= STAGED_COST
    growth = max(int(affordable / cost), MIN_GROWTH)
    growth = min(growth, PRIMES[-1], problem.max_capacity // (passing(hits) * (4 if is_staged else 1)))
    min_first = max(min(affordable // 4, 512), 48)
    schedule = rounds(rows, max(2 * kept(rows // min_first or 1), min_first), growth)
    keeps = [kept(each.stride) for each in schedule[:-1]]
    counts = (passing(hits) * (1 + each.run) for hits, each in zip(keeps, schedule[1:], strict=True))
    return schedule, (*keeps, k), sum(counts) if is_staged else max(counts, default=0)
