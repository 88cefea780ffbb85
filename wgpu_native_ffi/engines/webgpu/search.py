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
        self.plans: dict[int, Plan] = {}  # By batch size: the last batch may be smaller.
        self._store, self._resumed = store, resumed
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
            last = found[(len(queries) - 1) // batch * batch :]
            _collect(unread.pop(), last)
        finally:
            for readback in unread:
                readback.close()
        return found

    def _submit(self, queries: NDArray[Any], reported: Entries | None, start: int) -> Readback:
        count = len(queries)
        plan = self.plans.get(count)
        if plan is None:
            plan = self.plans[count] = Plan(self._store, self.layout, count, self._spans, self._resumed)
        values = padded(prepared(queries, self._store.metric), self.layout.query_width)
        self._queue.write(plan.queries.block, 0, values)
        if reported is not None:
            states = np.zeros(count, STATE)
            states["resumed"], states["reported"] = 1, reported[start : start + count]
            self._queue.write(plan.states.block, plan.states.offset, states)
        return plan.steps.run_and_read(plan.best)


def _collect(readback: Readback, out: Entries) -> None:
    readback.copy_into(out)
    out.sort()
