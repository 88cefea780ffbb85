"""One shape of search, run batch by batch and kept for the next search of that shape."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...gpu.memory import Scratch, Span
from ...gpu.transfer import Readback
from ..entries import Entries
from ..protocol import prepared
from .layout import STATE, Layout
from .plan import Plan
from .store import Store, padded


class Search:
    def __init__(self, store: Store, layout: Layout, resumed: bool) -> None:
        self.layout = layout
        # By batch size, as the last may be smaller, and by direction
        self.plans: dict[tuple[int, bool], Plan] = {}
        self._store, self._resumed = store, resumed
        self._backwards = False
        self._width, self._pads = layout.query_width, 4 * layout.query_width != store.dim
        self._queue = store.device.queue
        self._scratch = Scratch(self._queue.pool, layout.scratch_sizes)
        self._spans: tuple[Span, ...] = ()

    def run(self, queries: NDArray[Any], reported: Entries | None = None) -> Entries:
        """Each query's best entries, sorted. A resumed search finds those after the one in ``reported``."""
        batch = self.layout.batch
        unread = []
        try:
            with self._scratch as spans:
                if spans is not self._spans:
                    self._spans, self.plans = spans, {}
                unread.append(self._submit(queries[:batch], reported, 0))
                found = np.empty((len(queries), self.layout.k), np.int64)
                for start in range(batch, len(queries), batch):
                    # Stay a batch ahead, so that the GPU is never idle.
                    unread.append(self._submit(queries[start : start + batch], reported, start))
                    _collect(unread.pop(0), found[start - batch : start])
                if following := self.plans.get((batch, self._backwards)):
                    following.steps.record_ahead()  # For the next search, while this one runs
            last = found[(len(queries) - 1) // batch * batch :]
            _collect(unread.pop(), last)
        finally:
            for readback in unread:
                readback.close()
        return found

    def _submit(self, queries: NDArray[Any], reported: Entries | None, start: int) -> Readback:
        # Every other scan goes backwards, and so starts with the rows that the last one left in the cache.
        shape = count, backwards = len(queries), self._backwards
        self._backwards = not backwards and not self.layout.tile
        plan = self.plans.get(shape)
        if plan is None:
            plan = self.plans[shape] = Plan(
                self._store, self.layout, count, self._spans, self._resumed, backwards
            )
        values = prepared(queries, self._store.metric)
        self._queue.write(plan.queries.block, 0, padded(values, self._width) if self._pads else values)
        if reported is not None:
            states = np.zeros(count, STATE)
            states["resumed"], states["reported"] = 1, reported[start : start + count]
            self._queue.write(plan.states.block, plan.states.offset, states)
        return plan.steps.run_and_read(plan.best)


def _collect(readback: Readback, out: Entries) -> None:
    readback.copy_into(out)
    out.sort()
