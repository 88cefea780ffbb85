"""The `Searcher` of float rows on the GPU that are kept in inverted lists."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack

from ...compute.metrics import Metric
from ...compute.shaders import Variant
from ...compute.shapes import FLOAT32_TILES
from ..keys import unpack, unpack_one
from ..request import SearchRequest
from ..rows.lists import InvertedLists, Labels, assigning_metric
from ..rows.second_lists import SecondListChooser
from ..rows.version import Version
from ..screening import float32_error_bound
from .assignment import can_label_by_tiles, label_rows
from .codes import EncodingWindow
from .lists import TailLists, sort_by_list
from .planner import Attempt
from .searcher import CentroidSearcher, WebGpuSearcher
from .second_lists import add_second_labels
from .store import DeviceVectors
from .variants import SearchShape, assignment_variants, score_variant


class WebGpuIvfSearcher(WebGpuSearcher):
    """Searches an IVF index, and puts new rows into their lists as it catches up with the store."""

    _tail: TailLists | None = None  # The lists of the last chunk, while that chunk stays in order

    def __init__(self, store: DeviceVectors, metric: Metric, lists: InvertedLists) -> None:
        self._lists = lists
        self._second_lists = SecondListChooser(lists.centroids, metric) if lists.per_row > 1 else None
        with ExitStack() as undo:
            self._centroid_searcher = CentroidSearcher(store, lists.centroids, metric, undo)
            super().__init__(store, metric, (lists, self._centroid_searcher.norms))
            self._cleanup = undo.pop_all()

    def _arrange_rows(self, version: Version) -> None:
        """Label the new rows, and sort them into their lists."""
        lists = self._lists
        centroids = self._centroid_searcher
        if lists.count < version.size:
            metric = assigning_metric(self.metric)
            labels = self._gpu.run_job(label_rows, self.norms, lists.count, centroids, metric)
            if self._second_lists:
                labels = add_second_labels(self.store, lists.count, labels, self._second_lists)
            lists.extend(labels)
        self._tail = sort_by_list(self.store, lists.all_labels)
        self.sync_norms(version)  # Sorting has made new chunks, which have no norms yet.
        # `_encode_appended` has bound the centroids' executors to an `EncodingWindow`, which has now ended.
        centroids.planner.executors.clear()
        centroids.prepare_for(self.metric)

    def _encode_appended(self, window: EncodingWindow) -> bool:
        """Encode a few new rows, and add them to their lists. Return False if a full catch-up is needed.

        For a few rows, a scan of the centroids beats a tile, and it shares the encoding's submission. Its
        queries are the store's copy of the newest rows on the host.
        """
        store = self.store
        new_rows = window.new_rows()
        if not (self._tail and 0 < len(new_rows) <= len(store.newest_rows)):
            return False

        # A scan has no screen, so only cosine needs norms: those of the centroids, which they already have.
        scan = Attempt(None, window=window)
        request = SearchRequest(assigning_metric(self.metric), min(2, store.n_list))
        vectors = store.newest_rows[-len(new_rows) :]
        nearest_two = self._centroid_searcher.search(vectors, request, scan)
        window.mark_encoded()
        if len(nearest_two) == 1:
            scores, labels = unpack_one(nearest_two, request.metric)
        else:
            scores, labels = unpack(nearest_two, request.metric)

        relative_error, absolute_error = float32_error_bound(store.dim)
        for row_scores in scores.tolist():
            best = row_scores[0]
            second_best = row_scores[-1]
            largest_score = 1 if self.metric is Metric.COSINE else second_best
            max_score_error = relative_error * largest_score + absolute_error
            if abs(second_best - best) <= 2 * max_score_error:
                return False  # `label_rows` may round a near tie the other way, so it decides all such ties.

        new_labels: Labels = labels[:, :1]
        if self._second_lists:
            new_labels = self._second_lists.add_second_labels(vectors, labels[:, 0])
        self._lists.extend(new_labels)
        self._tail.extend(new_labels.tolist())
        return True

    def _shader_variants(self) -> Iterator[Variant]:
        yield from super()._shader_variants()
        metric = assigning_metric(self.metric)
        yield score_variant(SearchShape.from_codes(self._centroid_searcher.norms, metric))
        if can_label_by_tiles(self.store):
            tile = FLOAT32_TILES.choose_fastest(self._gpu, self.store.n_list)
            yield from assignment_variants(SearchShape.from_codes(self.norms, metric), tile)

    def close(self) -> None:
        super().close()
        self._cleanup.close()
