"""What a strategy is, and the dispatches that rescore candidates, which all strategies share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

from ...._util.sizes import ceil_div, round_up
from ....compute.steps import Steps
from ....gpu.internal import Span
from ..chunks import Chunk
from ..launchers.quantize import max_rotated
from ..launchers.search import FILLING_GROUPS, KEY_BYTES, STATE, Candidates, Sample, compact, score, top_k
from ..plan import Buffers, Plan, Problem, Screen

# Queries differ widely in how many rows a loose quantizer lets through. More workgroups even that out.
LOOSE_GROUPS = 16_384
BEST_PER_HIT = 2  # Each workgroup of `compact` picks so many of a screen's candidates to be rescored first.


@dataclass(frozen=True, eq=False)
class Strategy(ABC):
    """It takes a ``batch`` of queries at a time, and each has ``capacity`` for so many candidates.

    With ``buckets``, candidates are compacted by threshold before the top-k. ``coarse`` finds IVF's lists.
    """

    problem: Problem
    capacity: int
    buckets: int = 0
    batch: int = 1
    coarse: Strategy | None = None

    @classmethod
    @abstractmethod
    def choose(cls, problem: Problem) -> Self | None:
        """Itself, sized for the problem. None where it does not apply, or would not pay."""

    @abstractmethod
    def record(self, plan: Plan) -> None:
        """Add the dispatches that take the queries in the plan's buffers to their top k."""

    @property
    def name(self) -> str:
        if not (screen := self.problem.screen):
            return type(self).__name__
        thresholds = "" if screen.estimates_thresholds else ", exact thresholds"
        return f"{type(self).__name__}({screen.codes.quantizer}{thresholds})"

    @property
    def fallback(self) -> Screen | None:
        """For the queries that its screen fails: float32 with exact thresholds, and after that no screen."""
        screen = self.problem.screen
        return Screen(self.problem.rows, False) if screen and screen.estimates_thresholds else None

    @property
    def max_candidates(self) -> int:
        return self.capacity

    def workspace(self, queries: int) -> dict[str, int]:
        """The bytes of each part of `Buffers.work`. All before "top_k" must start as zeros."""
        keys = KEY_BYTES * self.capacity * queries
        sizes = dict(states=STATE.itemsize * queries, buckets=4 * self.buckets * queries, list_queries=0)
        sizes |= dict(top_k=KEY_BYTES * self.problem.k * queries, keys=keys)
        return sizes | dict(staged=keys if self.buckets else 0)

    @property
    def work_bytes(self) -> int:
        alignment = self.problem.store.gpu.alignment
        return sum(round_up(max(size, 8), alignment) for size in self.workspace(self.batch).values())

    def fitted(self, max_batch: int) -> Self:
        """With the largest batch that the workspace and the bindings allow."""
        problem, store, fixed = self.problem, self.problem.store, self.workspace(0)
        each = [size - fixed[name] for name, size in self.workspace(1).items()]
        each += [16 * problem.rows.quantizer.width] * 3  # The query, its raw or rotated form, and its codes
        if rotation := problem.rows.rotation:
            max_batch = min(max_batch, max_rotated(store.gpu, rotation))
            each.append(4 * rotation.dim)
        staging, reserved = 2 * KEY_BYTES * problem.k, max(fixed.values())  # Two batches are read at once.
        by_binding = (store.gpu.binding_bytes - reserved) // max(each) - 1
        by_memory = (problem.workspace - reserved) // (sum(each) + staging)
        return replace(self, batch=max(min(max_batch, by_memory, by_binding, store.gpu.max_groups), 1))

    def plan(self, steps: Steps, count: int, buffers: Buffers, is_primed: bool = False) -> Plan:
        """For ``count`` queries. It clears their states, unless they are primed: written by the caller."""
        parts, offset, k = {}, 0, self.problem.k
        for name, size in self.workspace(self.batch).items():
            parts[name] = buffers.work.part(offset, max(size, 8))
            offset += round_up(max(size, 8), steps.gpu.alignment)
        start = parts["buckets" if is_primed else "states"].offset
        steps.clear(Span(buffers.work.block, start, parts["top_k"].offset - start))
        parts["top_k"] = parts["top_k"].part(0, KEY_BYTES * k * count)
        to = Candidates(steps, count, k, self.capacity, self.max_candidates, self.buckets, **parts)
        self.record(plan := Plan(self.problem, buffers, to))
        return plan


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
