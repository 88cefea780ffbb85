"""Searching rows that are on the GPU: batches, pages of a very large k, and the way out of an overflow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...gpu.memory import Scratch, Span
from ...gpu.transfer import Readback
from ...recent import Recent
from ...sizes import power_of_two_below
from ..entries import LEAST_ENTRY, Entries
from ..protocol import prepared
from . import layout as layouts
from .layout import MOST_SCRATCH, STATE_BYTES, Layout
from .plan import Plan
from .store import Store, padded

CACHED_PLANS = 16

Route = Callable[[Store, int, int, int], Layout | None]


class WebGpuRows:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._queue = store.device.queue
        self._layouts: Recent[Any, Layout] = Recent(CACHED_PLANS)
        self._plans: Recent[Any, Plan] = Recent(CACHED_PLANS)

    def __len__(self) -> int:
        return self._store.count

    def append(self, vectors: NDArray[Any]) -> None:
        self._layouts.clear()
        self._plans.clear()
        self._store.append(vectors)

    def best(self, queries: NDArray[Any], k: int) -> Entries:
        store = self._store
        store.measure_new_rows()
        # A power of two, so that a plan outlives small changes in what is free.
        free = min(self._queue.pool.available, store.hardware.buffer_bytes)
        allowance = min(power_of_two_below(free // 2), MOST_SCRATCH)
        page = layouts.most_k(store, allowance)
        if k > page:
            return self._best_in_pages(queries, k, page, allowance)

        layout = self._layout(layouts.screened, len(queries), k, allowance)
        found = self._run(layout, queries)
        if layout.tile and len(overflowed := np.flatnonzero(found[:, -1] < LEAST_ENTRY)):
            for start in range(0, len(overflowed), layout.batch):
                again = overflowed[start : start + layout.batch]
                found[again] = self._run(
                    self._layout(layouts.direct, len(again), k, allowance), queries[again]
                )
        return found

    def _best_in_pages(self, queries: NDArray[Any], k: int, page: int, allowance: int) -> Entries:
        found = np.empty((len(queries), k), np.uint64)
        for start in range(0, k, page):
            layout = self._layout(layouts.direct, len(queries), min(page, k - start), allowance)
            found[:, start : start + page] = self._run(
                layout, queries, found[:, start - 1] if start else None
            )
        return found

    def _layout(self, route: Route, queries: int, k: int, allowance: int) -> Layout:
        shape = (self._store, queries, k, allowance)
        return self._layouts.get((route, shape), lambda: route(*shape) or layouts.direct(*shape))

    def _run(self, layout: Layout, queries: NDArray[Any], reported: Entries | None = None) -> Entries:
        """Each query's best entries, below the one in ``reported`` if that is given."""
        found = np.empty((len(queries), layout.k), np.uint64)
        unread: list[tuple[Readback, Entries]] = []
        try:
            with Scratch(self._queue.pool, layout.scratch_sizes) as scratch:
                for start in range(0, len(queries), layout.batch):
                    batch = slice(start, start + layout.batch)
                    resume = None if reported is None else reported[batch]
                    unread.append((self._submit(layout, scratch, queries[batch], resume), found[batch]))
                    if len(unread) > 1:  # One batch behind, so that the GPU is never idle.
                        _collect(*unread.pop(0))
            _collect(*unread.pop())
        finally:
            for readback, _ in unread:
                readback.close()
        return found

    def _submit(
        self, layout: Layout, scratch: tuple[Span, ...], queries: NDArray[Any], reported: Entries | None
    ) -> Readback:
        shape = (layout, len(queries), scratch, reported is not None)
        plan = self._plans.get(shape, lambda: Plan(self._store, *shape))
        values = padded(prepared(queries, self._store.metric), layout.query_width)
        self._queue.write(plan.queries.block, 0, values)
        if reported is not None:
            states = np.zeros((len(queries), STATE_BYTES // 8), np.uint64)
            states[:, -1] = ~reported
            self._queue.write(plan.states.block, plan.states.offset, states)
        return plan.steps.run_and_read(plan.best)

    def close(self) -> None:
        self._plans.clear()
        self._store.close()


def _collect(readback: Readback, out: Entries) -> None:
    readback.copy_into(out)
    out[:, ::-1].sort()
