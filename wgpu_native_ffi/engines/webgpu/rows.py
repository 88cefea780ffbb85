"""Searching rows that are on the GPU: the choice of route, pages of a very large k, and overflows."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...blocks import slices
from ...gpu.buffer import Buffer
from ...recent import Recent
from ..entries import NO_ENTRY, Entries
from ..metrics import Metric
from . import layout
from .search import Search
from .store import Store
from .tuning import MOST_SCRATCH

CACHED_SEARCHES = 16
# With this much of the budget free, more makes no difference.
PLENTY = 2 * MOST_SCRATCH


class WebGpuRows:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._pool = store.device.queue.pool
        self._searches: Recent[Any, Search] = Recent(CACHED_SEARCHES)

    def __len__(self) -> int:
        return self._store.count

    def append(self, vectors: NDArray[Any]) -> None:
        self._searches.clear()
        self._store.append(vectors)

    def is_ready(self, metric: Metric) -> bool:
        return self._store.is_ready(metric)

    def make_ready(self, metric: Metric) -> None:
        self._store.make_ready(metric)

    def best(self, queries: NDArray[Any], k: int) -> Entries:
        return self._pool.job(self._best, queries, k)

    def _best(self, queries: NDArray[Any], k: int) -> Entries:
        found, first = self._run(queries, k)
        if first.tile and len(overflowed := np.flatnonzero(found[:, -1] == NO_ENTRY)):
            for part in slices(len(overflowed), first.batch):
                found[overflowed[part]] = self._direct(queries[overflowed[part]], first.k)
        return found if first.k == k else self._direct(queries, k, found)

    def _direct(self, queries: NDArray[Any], k: int, found: Entries | None = None) -> Entries:
        """Scan for the best ``k``, or for the rest of them, as many at a time as one pass can find."""
        pages = [] if found is None else [found]
        while missing := k - sum(page.shape[1] for page in pages):
            pages.append(self._run(queries, missing, True, pages[-1][:, -1] if pages else None)[0])
        return np.concatenate(pages, axis=1)

    def _run(
        self, queries: NDArray[Any], k: int, direct: bool = False, reported: Entries | None = None
    ) -> tuple[Entries, layout.Layout]:
        store, resumed = self._store, reported is not None
        # Memory counts in powers of two, so that a search outlives small changes in what is free.
        memory = min(self._pool.available, PLENTY).bit_length()
        key = (len(queries), k, store.metric, memory, direct, resumed)
        search = self._searches.take(key)  # Another thread that wants it meanwhile makes its own.
        if search is None:
            allowance = store.hardware.allowance(2**memory // 2)
            if allowance < (least := layout.least_allowance(store, k)):
                raise self._pool.refusal(
                    2 * least, "A search needs that as scratch memory. Raise vram_budget."
                )
            shape = (store, len(queries), min(k, layout.most_k(store, allowance)), allowance)
            search = Search(
                store, (None if direct else layout.screened(*shape)) or layout.direct(*shape), resumed
            )
        found = search.run(queries, reported)
        self._searches.put(key, search)
        return found, search.layout

    def parts(self) -> list[Buffer]:
        return [chunk.vectors.view(0, chunk.used) for chunk in self._store.chunks]

    def close(self) -> None:
        self._searches.clear()
        self._store.close()
