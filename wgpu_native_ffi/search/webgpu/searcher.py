"""The searchers of rows on the GPU. They keep norms and codes up to date, and the planner does the rest.

- `PlannedSearcher` searches any codes. RaBitQ's searcher builds on it.
- `PlannedRowSearcher` adds rescoring, for stores that have the rows themselves. It serves packed bits.
- `WebGpuSearcher` adds what float rows need: a centre, norms, and int8 or prefix codes.
- `CentroidSearcher` is a `WebGpuSearcher` that owns a small store of centroids.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from itertools import product

import numpy as np

from ..._util.blocks import split_slices
from ...compute.engine import Indices, Vectors
from ...compute.metrics import Metric
from ...compute.shaders import Variant, compile_all
from ...compute.steps import Steps
from ...gpu.buffer import Buffer
from ..keys import Keys
from ..protocol import Matrix, RowSearcher, Searcher
from ..request import SearchRequest
from ..rows.lists import InvertedLists
from ..rows.mask import MAX_FILTER_LISTS, FilterLists
from ..rows.version import Version
from .codes import Codes, DeviceCentre, EncodingWindow
from .executor import MAX_ROUNDED_K, k_class, padded_batch
from .planner import Attempt, Planner
from .prefix import PrefixFit
from .quantizers import Float32, Int8
from .range_screen import hold_range_screen
from .screens import ScreenChooser
from .store import DeviceVectors
from .sweep import search_by_sweep
from .variants import SearchShape, search_variants

# `warm_up` plans these batch sizes: those of a server's usual calls, and of the batches that they share.
WARM_BATCHES = sorted({padded_batch(queries) for queries in range(1, 65)})
MAX_LISTED_ROWS = 2**22  # The most rows in all the filter lists of one search


class PlannedSearcher(Searcher):
    """Searches a `ScreenChooser`'s codes through a `Planner`.

    For IVF, ``coarse`` is the inverted lists and the codes of their centroids.
    """

    def __init__(
        self,
        metric: Metric,
        screen_chooser: ScreenChooser,
        coarse: tuple[InvertedLists, Codes] | None = None,
    ) -> None:
        super().__init__(metric)
        self.screen_chooser = screen_chooser
        self.store = screen_chooser.rows.store
        self.planner = Planner(screen_chooser, coarse)
        self._gpu = self.store.gpu
        self._centroid_codes = coarse[1] if coarse else None

    def search(self, queries: Matrix, request: SearchRequest, attempt: Attempt | None = None) -> Keys:
        """Return each query's top k, best first. An ``attempt`` overrides the choice of a screen."""
        return self._gpu.run_job(self.planner.search, queries, request, attempt)

    def set_int8(self, choice: bool | None) -> None:
        self.invalidate()
        self.planner.executors.clear()
        self.screen_chooser.set_int8(choice)

    def _catch_up(self, old: Version | None, new: Version) -> None:
        self.store.finish_moves()
        self.planner.sync(new)
        self._gpu.run_job(self.screen_chooser.sync, new)

    def max_listed_rows(self) -> int:
        # With their offsets and rounding, lists take up to 16 bytes a row. They may fill half of a binding,
        # and a sixteenth of the free memory.
        return min(MAX_LISTED_ROWS, self._gpu.max_binding_bytes // 32, self._gpu.pool.available // 256)

    def warm_up(self, request: SearchRequest) -> None:
        compile_all(self._gpu, self._shader_variants())
        max_k = min(request.k, MAX_ROUNDED_K)
        k_classes = {k_class(k, 1, request.k) for k in range(1, max_k + 1)}
        for queries, k in product(WARM_BATCHES, k_classes):
            self._gpu.run_job(self.planner.warm_up, queries, request._replace(k=k))

    def _shader_variants(self) -> Iterator[Variant]:
        """Yield the shader variants of its searches, and of catching up with small changes."""
        for quantizer in self.screen_chooser.possible_quantizers():
            yield from search_variants(
                SearchShape.from_codes(self.screen_chooser.rows, self.metric, quantizer)
            )
        if self._centroid_codes:
            yield from search_variants(
                SearchShape.from_codes(self._centroid_codes, self.metric), has_lists=False
            )

    def close(self) -> None:
        self.set_int8(False)  # This frees the codes, and drops the executors.


class PlannedRowSearcher(PlannedSearcher, RowSearcher):
    """A `PlannedSearcher` whose store has the rows themselves, so that it can rescore given candidates."""

    def rescore(self, queries: Matrix, candidates: Indices) -> Keys:
        """Score each query with its own candidates, and return their keys, best first.

        Each query's candidates become a filter list, which is searched with a k of its whole length. That
        takes several searches if the lists exceed the limits of one.
        """
        rows = np.sort(candidates).astype(np.uint32)
        keys = np.empty(rows.shape, np.int64)
        max_rows = max(self.max_listed_rows(), 1)
        for columns in split_slices(rows.shape[1], max_rows):
            list_length = columns.stop - columns.start
            max_queries = min(max_rows // list_length, MAX_FILTER_LISTS)
            for part in split_slices(len(rows), max_queries):
                lists = FilterLists(tuple(rows[part, columns]), np.arange(part.stop - part.start))
                request = SearchRequest(self.metric, list_length, lists=lists)
                keys[part, columns] = self.search(queries[part], request)
        return np.sort(keys)


class WebGpuSearcher(PlannedRowSearcher):
    """Searches float vectors. Their ``norms`` are from a centre for a distance, and else from the origin."""

    def __init__(
        self, store: DeviceVectors, metric: Metric, coarse: tuple[InvertedLists, Codes] | None = None
    ) -> None:
        self.norms = Codes(store, Float32(store.dim))
        int8 = Codes(store, Int8(store.dim), is_cache=True)
        super().__init__(metric, ScreenChooser(self.norms, int8), coarse)
        self._centre = DeviceCentre(store)
        self._prefix_fit = PrefixFit(self.planner, metric, self._centre)
        self._window: EncodingWindow | None = None  # Kept from one small addition to the next

    @property
    def centre_point(self) -> Vectors | None:
        """The host's copy of the point that the norms are measured from, or None for the origin."""
        return self._centre.point if self.metric.is_distance else None

    def set_metric(self, metric: Metric) -> None:
        super().set_metric(metric)
        self._prefix_fit.metric = metric

    def tune_for_range(self, request: SearchRequest) -> AbstractContextManager[SearchRequest]:
        return hold_range_screen(self.screen_chooser, request)

    def search_among(
        self, rows: Indices, request: SearchRequest, report: Callable[[float], object]
    ) -> Keys | None:
        return search_by_sweep(self.planner, rows, request, report)

    def is_current(self, version: Version) -> bool:
        return super().is_current(version) and not self._can_refill()

    def _can_refill(self) -> bool:
        """Tell whether there is memory again for codes that were evicted, or that did not fit."""
        return (
            0 < self._prefix_fit.awaited_bytes <= self._gpu.pool.available or self.screen_chooser.can_refill()
        )

    def _catch_up(self, old: Version | None, new: Version) -> None:
        only_filled_spare_slots = old and self.planner.covers_store() and self.store.chunks[-1].spare_slots
        if only_filled_spare_slots and self._catch_up_in_place():
            return

        self._window = None
        self.sync_norms(new)
        self._arrange_rows(new)
        self.planner.sync(new)  # This comes before the prefix's fit, which searches the rows.
        self._prefix_fit.sync(new)
        self.screen_chooser.set_prefix(self._prefix_fit.quantizer)
        self._gpu.run_job(self.screen_chooser.sync, new)

    def sync_norms(self, version: Version) -> None:
        """Bring the centre and the rows' norms up to date, and nothing else."""
        self.store.finish_moves()
        centre = None
        if self.metric.is_distance:
            self._centre.sync(version)
            centre = self._centre.buffer
        self.norms.set_centre(centre)
        self.norms.sync(version)

    def _arrange_rows(self, version: Version) -> None:
        """Move new rows to where searches expect them. Without inverted lists, they stay where they are."""

    def _catch_up_in_place(self) -> bool:
        """Encode rows that have only gone into spare slots. Return False if a full catch-up is needed."""
        try:
            all_codes = [self.norms, *self.screen_chooser.pin_all()]
            if self._can_refill():
                return False
            window = self._window
            if not (window and window.is_bound_to(all_codes) and window.holds_new_rows()):
                window = EncodingWindow(all_codes)
                self._window = window
            return window.holds_new_rows() and self._encode_appended(window)
        finally:
            self.screen_chooser.unpin()

    def _encode_appended(self, window: EncodingWindow) -> bool:
        """Encode the window's new rows. An override returns False if a full catch-up is still needed."""
        window.encode()
        return True

    def close(self) -> None:
        super().close()
        self._window = None
        self._centre.close()


def copy_to_new_store(like: DeviceVectors, vectors: Vectors, cleanup: ExitStack) -> DeviceVectors:
    """Return a store of ``vectors`` on the same device as ``like``. Closing ``cleanup`` frees it."""
    store = cleanup.enter_context(DeviceVectors(like.gpu, like.tuning, vectors.shape[1], vectors.dtype))
    store.admit(len(vectors))
    store.append([vectors], len(vectors))
    return store


class CentroidSearcher(WebGpuSearcher):
    """Searches centroids, which it copies into a store of its own on the device that has ``rows``.

    Closing ``cleanup`` closes both the searcher and that store.
    """

    def __init__(self, rows: DeviceVectors, centroids: Vectors, metric: Metric, cleanup: ExitStack) -> None:
        super().__init__(copy_to_new_store(rows, centroids, cleanup), metric)
        cleanup.callback(self.close)
        self.set_int8(False)

    def prepare_for(self, metric: Metric) -> None:
        """Make the searcher current for searches with this metric."""
        self.set_metric(metric)
        version = Version.fixed(self.store.count)
        if not self.is_current(version):
            self.sync(version)

    def measure_norms_from(self, steps: Steps, centre: Buffer | None) -> None:
        """Add the steps that compute the centroids' norms from the rows' centre, as labelling rows needs.

        `prepare_for` must be called before the next search.
        """
        self.invalidate()
        self.norms.encode_all_from(steps, centre)
