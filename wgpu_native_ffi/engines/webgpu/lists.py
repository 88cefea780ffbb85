"""Rows on the GPU that are kept in lists.

A chunk still holds consecutive rows, but sorted by list, so that a list is one run of slots in each chunk.
Changes then move a chunk at a time, and never need room for a second copy of the whole index.
"""

from __future__ import annotations

from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from ..._util.closing import closed_on_failure
from ...gpu.device import Device
from ..entries import Entries
from ..labels import Labelled, Labelling
from ..mask import Mask
from ..metrics import Metric
from ..protocol import Matrix, Numbers, Vectors
from . import routing
from .chunk import fitting
from .kmeans.assignment import labels_from
from .layout import Layout, Reach, Route
from .list_plan import ListPlan
from .rows import WebGpuRows
from .search import Planner, Terms
from .store import Store
from .tuning import Hardware

# New rows are sorted together with the chunk before them, unless that is large and this many times larger.
# So there are few small chunks, and a row is moved a few dozen times at most.
SMALL_CHUNK, MERGE_RATIO = 4096, 16


class WebGpuLists(Labelled, WebGpuRows):
    def __init__(self, device: Device, hardware: Hardware, centroids: Vectors, dtype: np.dtype[Any]) -> None:
        n_list, dim = centroids.shape
        self.centroids, self._labelling = centroids, Labelling.empty(n_list)
        super().__init__(Store(device, hardware, dim, dtype, n_list))
        with closed_on_failure(self.store):
            self._centroids = WebGpuRows.holding(self.store, centroids)

    def keep(self, rows: Numbers) -> None:
        labelling = self._labelling.keeping(rows)
        super().keep(rows)
        self._labelling = labelling

    def is_ready(self, metric: Metric) -> bool:
        ready = super().is_ready(metric) and self._centroids.is_ready(metric)
        return ready and all(chunk.slots is not None for chunk in self.store.chunks)

    def make_ready(self, metric: Metric) -> None:
        self.store.make_ready(metric)
        if (known := self._labelling.known) < len(self):
            self.label(self._pool.run_job(labels_from, self.store, known, self._centroids, metric.for_lists))
        self._sort()
        super().make_ready(metric)
        self._centroids.make_ready(metric)

    def _sort(self) -> None:
        store = self.store
        while unsorted := [i for i, chunk in enumerate(store.chunks) if chunk.slots is None]:
            chunks, place = store.chunks, unsorted[0]
            new = [*takewhile(lambda chunk: chunk.slots is None, chunks[place:])]
            end = place + fitting(new, store.chunk_rows)
            stop = chunks[end - 1].stop
            while (
                place
                and stop - chunks[place - 1].start <= store.chunk_rows
                and chunks[place - 1].used <= max(SMALL_CHUNK, MERGE_RATIO * (stop - chunks[place].start))
            ):
                place -= 1
            store.sort(place, end, self.labels[chunks[place].start : stop])

    def probe(self, queries: Matrix, k: int, mask: Mask | None, cutoff: int, nprobe: int) -> Entries:
        return self._pool.run_job(self._codes.using, self._start, queries, k, Terms(mask, cutoff, nprobe))

    def _route(
        self, queries: int, k: int, allowance: int, route: Route, nprobe: int
    ) -> tuple[Layout, Planner]:
        store, centroids, sizes = self.store, self._centroids.store, self._labelling.sizes
        if not 0 < nprobe <= routing.MOST_K:
            return super()._route(queries, k, allowance, route, 0)
        most = int(np.partition(sizes, -nprobe)[-nprobe:].sum())
        # Queries are taken to lie where the rows do, so they prefer the long lists.
        typical = min(nprobe * int(np.square(sizes, dtype=np.float64).sum() / store.count), most)
        reach = Reach(typical, most, nprobe * len(store.chunks))
        chosen = routing.probed(store, reach, queries, k, allowance, route, centroids, nprobe)
        return chosen, partial(ListPlan, centroids, store, self._codes, chosen)

    def close(self) -> None:
        super().close()
        self._centroids.close()
