"""The `Searcher` of rows on the GPU that are kept in inverted lists."""

from __future__ import annotations

from contextlib import ExitStack

from ..inverted_lists import InvertedLists
from ..keys import unpack, unpack_one
from ..metrics import Metric, float32_error
from ..protocol import SearchRequest
from .kernels.steps import ShaderList
from .kmeans.assignment import can_tile, labels_from, list_assignment
from .search.planner import Pass
from .search.variants import list_scan
from .searcher import WebGpuSearcher, centroid_searcher
from .storage.inverted_lists import Tail, sort_by_list
from .storage.vectors import DeviceVectors
from .storage.window import Window


class WebGpuIvfSearcher(WebGpuSearcher):
    _tail: Tail | None = None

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
        self._tail = sort_by_list(store, lists.labels)
        self.norms.update(metric)
        self._coarse.planner.executors.clear()  # They are bound to a window that has ended.
        self._coarse.prepare(metric)

    def _encode_appended(self, window: Window, metric: Metric) -> bool:
        """For a few rows, a scan of the centroids beats a tile. It shares the encoding's submission."""
        store, rows = self.store, window.new_rows()
        if not (self._tail and 0 < len(rows) <= len(store.newest)):
            return False
        # Unscreened, it needs no norms but those that the centroids have for cosine.
        request, scan = SearchRequest(metric.for_lists, min(2, store.n_list)), Pass(None, window=window)
        found = self._coarse.search(store.newest[-len(rows) :], request, scan)
        window.note_encoded()
        scores, labels = (unpack_one if len(found) == 1 else unpack)(found, request.metric)
        relative, absolute = float32_error(store.dim)
        for own in scores.tolist():
            if abs(own[-1] - own[0]) <= 2 * (
                relative * (1 if metric is Metric.COSINE else own[-1]) + absolute
            ):
                return False  # `labels_from` may round a near tie the other way, so it decides them all.
        self._lists.extend(labels[:, 0])
        self._tail.extend(labels[:, 0].tolist())
        return True

    def list_variants(self, steps: ShaderList, metric: Metric) -> None:
        super().list_variants(steps, metric)
        list_scan(steps, self._coarse.norms, metric.for_lists)
        if can_tile(self.store):
            list_assignment(steps, self.norms, self._coarse, metric.for_lists)

    def close(self) -> None:
        super().close()
        self._held.close()
