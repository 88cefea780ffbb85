"""What a way to search is: whether it applies, its workspace, its dispatches and its fallback."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from ...._util.sizes import round_up
from ....gpu.internal import Span
from ..kernels.quantize import max_rotated
from ..kernels.search import KEY_BYTES, STATE, Candidates
from ..kernels.steps import Steps
from .plan import Buffers, Plan
from .problem import Problem, Screen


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

    # Does every other run go backwards, and so start with the rows that the last one left in the cache?
    ALTERNATES: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def choose(cls, problem: Problem) -> Self | None:
        """Itself, sized for the problem. None where it does not apply, or would not pay."""

    @classmethod
    def examples(cls, problem: Problem) -> list[Self]:
        """Between them, their plans use every shader variant that it can with these codes. None is run."""
        return [cls(problem, capacity=256, buckets=1)]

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

    def plan(
        self, steps: Steps, count: int, buffers: Buffers, is_primed: bool = False, backwards: bool = False
    ) -> Plan:
        """For ``count`` queries. It clears their states, unless they are primed: written by the caller."""
        parts, offset, k = {}, 0, self.problem.k
        for name, size in self.workspace(self.batch).items():
            parts[name] = buffers.work.part(offset, max(size, 8))
            offset += round_up(max(size, 8), steps.gpu.alignment)
        start = parts["buckets" if is_primed else "states"].offset
        steps.clear(Span(buffers.work.block, start, parts["top_k"].offset - start))
        parts["top_k"] = parts["top_k"].part(0, KEY_BYTES * k * count)
        to = Candidates(steps, count, k, self.capacity, self.max_candidates, self.buckets, backwards, **parts)
        self.record(plan := Plan(self.problem, buffers, to))
        return plan
