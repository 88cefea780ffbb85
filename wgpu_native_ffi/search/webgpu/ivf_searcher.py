"""The `Searcher` of rows on the GPU that are kept in inverted lists."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack

from ...compute.metrics import Metric
from ...compute.shaders import Variant
from ...compute.shapes import FLOAT32_TILES
from ..keys import unpack, unpack_one
from ..request import SearchRequest
from ..rows.lists import InvertedLists, assigning_metric
from ..rows.version import Version
from ..screening import float32_error
from .assignment import can_tile, labels_from
from .codes import Window
from .lists import Tail, sort_by_list
from .planner import Attempt
from .searcher import CentroidSearcher, WebGpuSearcher
from .store import DeviceVectors
from .variants import Shape, assignment_variants, score_variant


class WebGpuIvfSearcher(WebGpuSearcher):
    _tail: Tail | None = None

    def __init__(self, store: DeviceVectors, metric: Metric, lists: InvertedLists) -> None:
        self._lists = lists
        with ExitStack() as undo:
            self._coarse = CentroidSearcher(store, lists.centroids, metric, undo)
            super().__init__(store, metric, (lists, self._coarse.norms))
            self._held = undo.pop_all()

    def _arrange_rows(self, version: Version) -> None:
        """Label the new rows, and sort them into their lists."""
        lists = self._lists
        if lists.count < version.size:
            metric = assigning_metric(self.metric)
            lists.extend(self._gpu.run_job(labels_from, self.norms, lists.count, self._coarse, metric))
        self._tail = sort_by_list(self.store, lists.labels)
        self.sync_norms(version)  # The sorted chunks have none yet.
        self._coarse.planner.executors.clear()  # They are bound to a window that has ended.
        self._coarse.prepare_for(self.metric)

    def _encode_appended(self, window: Window) -> bool:
        """For a few rows, a scan of the centroids beats a tile. It shares the encoding's submission."""
        store, rows = self.store, window.new_rows()
        if not (self._tail and 0 < len(rows) <= len(store.newest)):
            return False
        # Unscreened, it needs no norms but those that the centroids have for cosine.
        request = SearchRequest(assigning_metric(self.metric), min(2, store.n_list))
        scan = Attempt(None, window=window)
        found = self._coarse.search(store.newest[-len(rows) :], request, scan)
        window.note_encoded()
        scores, labels = (unpack_one if len(found) == 1 else unpack)(found, request.metric)
        relative, absolute = float32_error(store.dim)
        for own in scores.tolist():
            scale = 1 if self.metric is Metric.COSINE else own[-1]
            if abs(own[-1] - own[0]) <= 2 * (relative * scale + absolute):
                return False  # `labels_from` may round a near tie the other way, so it decides them all.
        self._lists.extend(labels[:, 0])
        self._tail.extend(labels[:, 0].tolist())
        return True

    def _variants(self) -> Iterator[Variant]:
        yield from super()._variants()
        metric = assigning_metric(self.metric)
        yield score_variant(Shape.of(self._coarse.norms, metric))
        if can_tile(self.store):
            tile = FLOAT32_TILES.best(self._gpu, self.store.n_list)
            yield from assignment_variants(Shape.of(self.norms, metric), tile)

    def close(self) -> None:
        super().close()
        self._held.close()
