"""Exact scores of candidates whose rows are on the device. engines/cpu/exact.py does it on the host."""

from __future__ import annotations

from dataclasses import replace

from ...._util.sizes import ceil_div
from ..kernels.search import FILLING_GROUPS, Sample, compact, score, top_k
from ..storage.chunk import Chunk
from .plan import Plan

# Queries differ widely in how many rows a loose quantizer lets through. More workgroups even that out.
LOOSE_GROUPS = 16_384
BEST_PER_HIT = 2  # Each workgroup of `compact` picks so many of a screen's candidates to be rescored first.


def _groups(plan: Plan, expected: float) -> int:
    """Workgroups for each query, which has about so many ``expected`` candidates."""
    screen, teams = plan.problem.screen, plan.problem.teams
    total = LOOSE_GROUPS if screen and screen.codes.quantizer.IS_LOOSE else FILLING_GROUPS
    return min(ceil_div(total, plan.candidates.queries), ceil_div(int(expected), teams.per_group))


def rescore(plan: Plan, expected: float, is_staged: bool = False, only: Chunk | None = None) -> None:
    """Turn each query's candidates, which name slots, into keys. They lie in any chunk, or ``only`` one."""
    problem, to, groups = plan.problem, plan.candidates, _groups(plan, expected)
    for chunk in [only] if only else problem.chunks:
        pairs = to.max_count if only else to.max_count * chunk.used // problem.count + 1
        score(to, plan.operands(chunk), Sample(), groups, pairs, is_staged)


def rescore_best_first(plan: Plan, count: int, keep: int) -> None:
    """Rescore the staged candidates with the best upper bounds. ``count`` is as for `compact`.

    They nearly always hold the hits, so this raises the threshold, and few of the rest will need a score.
    A scan has filled buckets to find them by, and a screen has not.
    """
    to = plan.candidates
    moved = compact(to, count, best=0 if count else BEST_PER_HIT * to.k)
    plan = replace(plan, candidates=to._replace(max_count=min(moved, to.max_count)))
    rescore(plan, 16 * to.k)
    top_k(plan.candidates, keep=keep, is_last=False, keeps_staged=True)


def rescore_rest(plan: Plan, count: int, expected: float, is_last: bool) -> None:
    """Rescore the staged candidates that are left, and whose upper bounds reach the threshold."""
    compact(plan.candidates._replace(bucket_count=0), count)
    rescore(plan, expected)
    top_k(plan.candidates, is_last=is_last)
