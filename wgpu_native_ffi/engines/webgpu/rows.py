"""Searching rows that are on the GPU: the choice of route, pages of a very large k, and overflows."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...recent import Recent
from ..entries import NO_ENTRY, Entries
from . import layout
from .search import Search
from .store import Store

CACHED_SEARCHES = 16
# With this much of the budget free, more makes no difference.
PLENTY = 2 * layout.MOST_SCRATCH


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

    def best(self, queries: NDArray[Any], k: int) -> Entries:
        self._store.measure_new_rows()
        first = self._search(len(queries), k)
        found = first.run(queries)
        if first.layout.tile and len(overflowed := np.flatnonzero(found[:, -1] == NO_ENTRY)):
            for start in range(0, len(overflowed), first.layout.batch):
                again = overflowed[start : start + first.layout.batch]
                found[again] = self._search(len(again), first.layout.k, direct=True).run(queries[again])
        if first.layout.k == k:
            return found

        pages = [found]
        while k := k - pages[-1].shape[1]:
            pages.append(self._search(len(queries), k, True, resumed=True).run(queries, pages[-1][:, -1]))
        return np.concatenate(pages, axis=1)

    def _search(self, queries: int, k: int, direct: bool = False, resumed: bool = False) -> Search:
        """A search for the best ``k``, or for as many as one pass over the rows can find."""
        # Memory counts in powers of two, so that a search outlives small changes in what is free.
        memory = min(self._pool.available, PLENTY).bit_length()
        key = (queries, k, memory, direct, resumed)
        return self._searches.get(key, lambda: self._new_search(*key))

    def _new_search(self, queries: int, k: int, memory: int, direct: bool, resumed: bool) -> Search:
        store = self._store
        allowance = layout.allowance_for(store, 2**memory // 2)
        shape = (store, queries, min(k, layout.most_k(store, allowance)), allowance)
        return Search(store, (None if direct else layout.screened(*shape)) or layout.direct(*shape), resumed)

    def close(self) -> None:
        self._searches.clear()
        self._store.close()
