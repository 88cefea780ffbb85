"""Searching rows that are on the GPU: the choice of route, pages of a very large k, and overflows."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...blocks import slices
from ...closing import closed_on_failure
from ...gpu.buffer import Buffer
from ...recent import Recent
from ..entries import NO_ENTRY, OVERFLOWED, Entries
from ..mask import Mask, mask_bytes
from ..metrics import Metric
from ..protocol import Matrix, Numbers, Vectors
from . import layout
from .plan import Plan
from .search import Planner, Search, Terms
from .store import Store
from .tuning import MOST_SCRATCH

CACHED_SEARCHES = 16
# With this much of the budget free, more makes no difference.
PLENTY = 2 * MOST_SCRATCH
# Streamed rows go in blocks of at most this. Larger ones would only delay the first search.
MOST_BLOCK_BYTES = 2**28


class WebGpuRows:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._pool = store.device.queue.pool
        self._searches: Recent[Any, Search] = Recent(CACHED_SEARCHES)

    @staticmethod
    def holding(beside: Store, vectors: Vectors) -> WebGpuRows:
        store = Store(beside.device, beside.hardware, beside.dim, vectors.dtype)
        with closed_on_failure(store):
            store.append([vectors], len(vectors))
        return WebGpuRows(store)

    def __len__(self) -> int:
        return self.store.count

    # What is free is read in jobs, so that other threads' scratch memory does not count as taken.

    @property
    def room(self) -> int:
        return self._pool.job(self.store.room)

    @property
    def slack(self) -> int:
        return self.store.slack

    def require_room(self, count: int, over: int = 0) -> None:
        self._pool.job(self.store.require_room, count, over)

    def reserve(self, count: int) -> int:
        return self._pool.job(self.store.reserve, min(count, MOST_BLOCK_BYTES // self.store.row_bytes))

    def append(self, blocks: Iterable[Matrix], count: int, over: int = 0) -> None:
        self._searches.clear()
        self.store.append(blocks, count, over)

    def keep(self, rows: Numbers) -> None:
        self._searches.clear()
        self.store.keep(rows)

    def clear(self) -> None:
        self._searches.clear()
        self.store.clear()

    def is_ready(self, metric: Metric) -> bool:
        return self.store.is_ready(metric)

    def make_ready(self, metric: Metric) -> None:
        self.store.make_ready(metric)

    def gather(self, rows: Numbers) -> NDArray[Any]:
        return self._pool.job(self.store.read, rows)

    def best(self, queries: Matrix, k: int, mask: Mask | None = None, cutoff: int = NO_ENTRY) -> Entries:
        return self._pool.job(self._best, queries, k, Terms(mask, cutoff))

    def _best(self, queries: Matrix, k: int, terms: Terms) -> Entries:
        found, first = self._run(queries, k, terms)
        if first.tile and len(overflowed := np.flatnonzero(found[:, 0] == OVERFLOWED)):
            for part in slices(len(overflowed), first.batch):
                found[overflowed[part]] = self._direct(queries[overflowed[part]], first.k, terms)
        return found if first.k == k else self._direct(queries, k, terms, found)

    def _direct(self, queries: Matrix, k: int, terms: Terms, found: Entries | None = None) -> Entries:
        """Scan for the best ``k``, or for the rest of them, as many at a time as one pass can find."""
        pages = [] if found is None else [found]
        while missing := k - sum(page.shape[1] for page in pages):
            pages.append(self._run(queries, missing, terms, True, pages[-1][:, -1] if pages else None)[0])
        return np.concatenate(pages, axis=1)

    def _run(
        self,
        queries: Matrix,
        k: int,
        terms: Terms,
        direct: bool = False,
        reported: Entries | None = None,
    ) -> tuple[Entries, layout.Layout]:
        store, primed = self.store, reported is not None or terms.cutoff != NO_ENTRY
        for_mask = mask_bytes(store.count) if terms.mask else 0
        # Memory counts in powers of two, so that a search outlives small changes in what is free.
        memory = min(max(self._pool.available - 2 * for_mask, 0), PLENTY).bit_length()
        key = (len(queries), k, store.metric, memory, direct, primed, for_mask, terms.nprobe)
        search = self._searches.take(key)  # Another thread that wants it meanwhile makes its own.
        if search is None:
            allowance = store.hardware.allowance(2**memory // 2)
            if allowance < (least := layout.least_allowance(store, k)):
                raise self._pool.refusal(
                    2 * (least + for_mask), "A search needs that as scratch memory. Raise vram_budget."
                )
            shape = (len(queries), min(k, layout.most_k(store, allowance)), allowance, not direct)
            search = Search(store, *self._route(*shape, terms.nprobe), primed, for_mask)
        found = search.run(queries, terms, reported)
        self._searches.put(key, search)
        return found, search.layout

    def _route(
        self, queries: int, k: int, allowance: int, may_screen: bool, nprobe: int
    ) -> tuple[layout.Layout, Planner]:
        chosen = layout.flat(self.store, queries, k, allowance, may_screen)
        return chosen, partial(Plan, self.store, chosen)

    def parts(self) -> list[Buffer]:
        return [chunk.vectors.view(0, chunk.used) for chunk in self.store.chunks]

    def close(self) -> None:
        self._searches.clear()
        self.store.close()
