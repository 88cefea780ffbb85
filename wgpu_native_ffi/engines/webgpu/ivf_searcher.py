"""The `Searcher` of rows on the GPU that are kept in inverted lists."""

from __future__ import annotations

from contextlib import ExitStack

from ..inverted_lists import InvertedLists
from ..keys import rows_of
from ..metrics import Metric
from ..protocol import SearchRequest
from .kmeans.assignment import labels_from
from .search.planner import Retry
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
        store, lists, coarse = self.store, self._lists, self._coarse
        self.norms.update(metric)
        if store.count - lists.count > len(store.newest):
            labels = store.gpu.pool.run_job(labels_from, self.norms, lists.count, coarse, metric.for_lists)
            lists.extend(labels)
        if not coarse.is_ready(metric):
            coarse.prepare(metric)
        if new := store.count - lists.count:
            # For so few, a scan beats a tile. Unscreened, it needs no norms but those that cosine has.
            found = coarse.search(store.newest[-new:], SearchRequest(metric.for_lists, 1), Retry(None))
            lists.extend(rows_of(found[:, 0]))
        if sort_by_list(store, lists.labels):
            self.norms.update(metric)

    def close(self) -> None:
        super().close()
        self._held.close()
