"""Exact scores of candidates whose rows are on the device. engines/cpu/exact.py does it on the host."""

from __future__ import annotations

from ...._util.sizes import ceil_div
from ..kernels.search import FILLING_GROUPS, Sample, score
from ..storage.chunk import Chunk
from .plan import Plan


def rescore(plan: Plan, expected: float, is_staged: bool = False, only: Chunk | None = None) -> None:
    """Turn each query's candidates, which name slots, into keys. They lie in any chunk, or ``only`` one."""
    problem, to, teams = plan.problem, plan.candidates, plan.problem.teams
    groups = min(ceil_div(FILLING_GROUPS, to.queries), ceil_div(int(expected), teams.per_group))
    for chunk in [only] if only else problem.chunks:
        pairs = to.max_count if only else to.max_count * chunk.used // problem.count + 1
        score(to, plan.operands(chunk), Sample(), groups, pairs, is_staged)
