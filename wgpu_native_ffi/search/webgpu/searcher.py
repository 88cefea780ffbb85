"""The searchers of rows on the GPU. They keep norms and codes up to date, and the planner does the rest."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import product

import numpy as np

from ..._util.blocks import slices
from ...compute.engine import Numbers, Vectors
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
from .codes import Codes, DeviceCentre, Window
from .executor import MAX_ROUNDED_K, k_class, padded_batch
from .planner import Attempt, Planner
from .prefix import PrefixFit
from .quantizers import Float32, Int8
from .screens import ScreenChooser
from .store import DeviceVectors
from .variants import Shape, search_variants

# The sizes of a server's usual calls, and of the batches that they share
WARM_BATCHES = sorted({padded_batch(queries) for queries in range(1, 65)})
MAX_LISTED_ROWS = 2**22  # In all the filter lists of one search


class PlannedSearcher(Searcher):
    """For IVF, ``coarse`` is the inverted lists and the codes of their centroids."""

    def __init__(
        self, metric: Metric, screens: ScreenChooser, coarse: tuple[InvertedLists, Codes] | None = None
    ) -> None:
        super().__init__(metric)
        self.screens = screens
        self.store = screens.rows.store
        self.planner = Planner(screens, coarse)
        self._gpu = self.store.gpu
        self._centroids = coarse[1] if coarse else None

    def search(self, queries: Matrix, request: SearchRequest, attempt: Attempt | None = None) -> Keys:
        return self._gpu.run_job(self.planner.search, queries, request, attempt)

    def set_int8(self, choice: bool | None) -> None:
        self.invalidate()
        self.planner.executors.clear()
        self.screens.set_int8(choice)

    def _catch_up(self, old: Version | None, new: Version) -> None:
        self.store.settle()
        self.planner.sync(new)
        self._gpu.run_job(self.screens.sync, new)

    def max_listed_rows(self) -> int:
        gpu = self._gpu  # With their offsets and rounding, lists take up to 16 bytes a row.
        return min(MAX_LISTED_ROWS, gpu.binding_bytes // 32, gpu.pool.available // 256)

    def warm_up(self, request: SearchRequest) -> None:
        compile_all(self._gpu, self._variants())
        ks = {k_class(k, 1, request.k) for k in range(1, min(request.k, MAX_ROUNDED_K) + 1)}
        for queries, k in product(WARM_BATCHES, ks):
            self._gpu.run_job(self.planner.warm_up, queries, request._replace(k=k))

    def _variants(self) -> Iterator[Variant]:
        """Yield the shader variants of its searches, and of catching up with small changes."""
        for quantizer in self.screens.possible_quantizers():
            yield from search_variants(Shape.of(self.screens.rows, self.metric, quantizer))
        if self._centroids:
            yield from search_variants(Shape.of(self._centroids, self.metric), has_lists=False)

    def close(self) -> None:
        self.set_int8(False)


class PlannedRowSearcher(PlannedSearcher, RowSearcher):
    def rescore(self, queries: Matrix, candidates: Numbers) -> Keys:
        """Each query's candidates become a filter list, all of whose rows are hits."""
        rows = np.sort(candidates).astype(np.uint32)
        keys = np.empty(rows.shape, np.int64)
        max_rows = self.max_listed_rows() or 1
        for columns in slices(rows.shape[1], max_rows):
            count = columns.stop - columns.start
            for part in slices(len(rows), min(max_rows // count, MAX_FILTER_LISTS)):
                lists = FilterLists(tuple(rows[part, columns]), np.arange(part.stop - part.start))
                keys[part, columns] = self.search(
                    queries[part], SearchRequest(self.metric, count, lists=lists)
                )
        return np.sort(keys)


class WebGpuSearcher(PlannedRowSearcher):
    """Searches float vectors. Their ``norms`` are from a centre for a distance, and else from the origin."""

    def __init__(
        self, store: DeviceVectors, metric: Metric, coarse: tuple[InvertedLists, Codes] | None = None
    ) -> None:
        self.norms = Codes(store, Float32(store.dim))
        super().__init__(
            metric, ScreenChooser(self.norms, Codes(store, Int8(store.dim), is_cache=True)), coarse
        )
        self._centre = DeviceCentre(store)
        self._fit = PrefixFit(self.planner, metric, self._centre)
        self._window: Window | None = None

    def set_metric(self, metric: Metric) -> None:
        super().set_metric(metric)
        self._fit.metric = metric

    def is_current(self, version: Version) -> bool:
        return super().is_current(version) and not self._can_refill()

    def _can_refill(self) -> bool:
        """Tell whether there is memory again for codes that were evicted, or that did not fit."""
        return 0 < self._fit.awaited_bytes <= self._gpu.pool.available or self.screens.can_refill()

    def _catch_up(self, old: Version | None, new: Version) -> None:
        if old and self.planner.covers_store() and self.store.chunks[-1].spare and self._catch_up_in_place():
            return
        self._window = None
        self.sync_norms(new)
        self._arrange_rows(new)
        self.planner.sync(new)
        self._fit.sync(new)
        self.screens.set_prefix(self._fit.quantizer)
        self._gpu.run_job(self.screens.sync, new)

    def sync_norms(self, version: Version) -> None:
        self.store.settle()
        if self.metric.is_distance:
            self._centre.sync(version)
        self.norms.set_centre(self._centre.buffer if self.metric.is_distance else None)
        self.norms.sync(version)

    def _arrange_rows(self, version: Version) -> None:
        """Without inverted lists, rows stay where they were added."""

    def _catch_up_in_place(self) -> bool:
        """Encode rows that have only gone into spare slots. Return False if that has not sufficed."""
        try:
            kinds = [self.norms, *self.screens.pin_all()]
            if self._can_refill():
                return False
            window = self._window
            if not (window and window.is_of(kinds) and window.holds_new_rows()):
                self._window = window = Window(kinds)
            return window.holds_new_rows() and self._encode_appended(window)
        finally:
            self.screens.unpin()

    def _encode_appended(self, window: Window) -> bool:
        window.encode()
        return True

    def close(self) -> None:
        super().close()
        self._window = None
        self._centre.close()


class CentroidSearcher(WebGpuSearcher):
    """Searches centroids, in a store of its own. ``held`` closes both."""

    def __init__(self, rows: DeviceVectors, centroids: Vectors, metric: Metric, held: ExitStack) -> None:
        store = held.enter_context(DeviceVectors(rows.gpu, rows.tuning, centroids.shape[1], centroids.dtype))
        store.admit(len(centroids))
        store.append([centroids], len(centroids))
        super().__init__(store, metric)
        held.callback(self.close)
        self.set_int8(False)

    def prepare_for(self, metric: Metric) -> None:
        self.set_metric(metric)
        version = Version.fixed(self.store.count)
        if not self.is_current(version):
            self.sync(version)

    def take_norms_from(self, steps: Steps, centre: Buffer | None) -> None:
        """Add the steps that compute the norms from the rows' centre, as assigning rows needs them."""
        self.invalidate()
        self.norms.encode_for(steps, centre)
