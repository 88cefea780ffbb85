"""The `Searcher` of rows on the GPU that are kept in inverted lists."""

from __future__ import annotations

from contextlib import ExitStack

from ..inverted_lists import InvertedLists
from ..metrics import Metric
from .kmeans.assignment import labels_from
from .searcher import WebGpuSearcher, centroid_searcher
from .storage.inverted_lists import sort_by_list
from .storage.vectors import DeviceVectors


class WebGpuIvfSearcher(WebGpuSearcher):
    def __init__(self, store: DeviceVectors, lists: InvertedLists) -> None:
        with ExitStack() as undo:
            self._lists, self._coarse = lists, centroid_searcher(store.gpu, lists.centroids, undo)
            super().__init__(store, (lists, self._coarse.norms))
            self._held = undo.pop_all()

    def _prepare_rows(self, metric: Metric) -> None:
        store, lists, pool = self.store, self._lists, self.store.gpu.pool
        self.norms.update(metric)
        if lists.count < store.count:
            lists.extend(pool.run_job(labels_from, self.norms, lists.count, self._coarse, metric.for_lists))
        sort_by_list(store, lists.labels)
        self.norms.update(metric)
        self._coarse.prepare(metric)

    def close(self) -> None:
        super().close()
        self._held.close()
