"""The `Searcher` of rows on the GPU. It keeps norms and codes up to date, and the planner does the rest."""

from __future__ import annotations

from contextlib import ExitStack, closing
from functools import partial
from itertools import product

from ..inverted_lists import InvertedLists
from ..keys import unpack
from ..metrics import Metric
from ..protocol import SearchRequest, Vectors
from .hardware import Gpu
from .kernels.steps import ShaderList
from .search.planner import Pass, Planner
from .search.problem import Screen
from .search.screens import Screens
from .search.size_classes import MAX_ROUNDED_K, k_class, padded_batch
from .search.variants import list_encoding, list_filtered, list_searches
from .storage.code_cache import CodeCache
from .storage.codes import Codes, Norms
from .storage.prefix_cache import PrefixCache
from .storage.stored_codes import StoredCodes
from .storage.vectors import DeviceVectors
from .storage.window import Window

# The sizes of a server's usual calls, and of the batches that they share
WARM_BATCHES = sorted({padded_batch(queries) for queries in range(1, 65)})
MAX_LISTED_ROWS = 2**22


class CodesSearcher:
    """The rows of ``screens`` give the scores that are reported."""

    def __init__(self, screens: Screens, coarse: tuple[InvertedLists, Codes] | None = None) -> None:
        self.store, self.rows, self.screens = screens.rows.store, screens.rows, screens
        self._window: Window | None = None
        self._centroids = coarse[1] if coarse else None
        self.planner = Planner(screens, coarse)
        self.search = partial(self.store.gpu.pool.run_job, self.planner.search)
        self._chunks: object = None  # The store's, at the last `prepare`
        self._ready_for: bool | None = None  # Whether the norms suit a distance. None until it is ready.

    def set_int8(self, choice: bool | None) -> None:
        self._ready_for = self._window = None
        self.planner.executors.clear()
        self.screens.reset(choice)

    def mark_stale(self) -> None:
        """Before its norms are used for something else."""
        self._ready_for = None

    def is_ready(self, metric: Metric) -> bool:
        is_current = self._chunks is self.store.chunks and self._ready_for is metric.is_distance
        return is_current and not self.screens.needs_update()

    def prepare(self, metric: Metric) -> None:
        is_in_place = self._ready_for is metric.is_distance and self.planner.covers_store()
        self._ready_for = None
        if not (is_in_place and self.store.chunks[-1].spare and self._prepare_appended(metric)):
            self._window = None
            self._prepare_rows(metric)
            self.planner.follow_store()
            if prefix := self.screens.prefix:
                prefix.refit(metric, self.rows.centre, self._thresholds)
            self.store.gpu.pool.run_job(self.screens.update)
        self._chunks, self._ready_for = self.store.chunks, metric.is_distance

    def _thresholds(self, queries: Vectors, metric: Metric, k: int) -> Vectors:
        """Each query's k-th best score, found without codes."""
        found = self.search(queries, SearchRequest(metric, k), Pass(Screen(self.rows, True)))
        return unpack(found[:, -1], metric)[0]

    def _prepare_rows(self, metric: Metric) -> None:
        self.store.settle()

    def _prepare_appended(self, metric: Metric) -> bool:
        """The short way, where rows have only gone into spare slots. False if it has not sufficed."""
        self._prepare_rows(metric)
        return True

    def max_listed_rows(self) -> int:
        gpu = self.store.gpu  # With their offsets and rounding, lists take up to 16 bytes a row.
        return min(MAX_LISTED_ROWS, gpu.binding_bytes // 32, gpu.pool.available // 256)

    def warm_up(self, request: SearchRequest) -> None:
        gpu, steps = self.store.gpu, ShaderList(self.store.gpu)
        self.list_variants(steps, request.metric)
        steps.compile()
        ks = {k_class(k, 1, request.k) for k in range(1, min(request.k, MAX_ROUNDED_K) + 1)}
        for queries, k in product(WARM_BATCHES, ks):
            gpu.pool.run_job(self.planner.warm_up, queries, request._replace(k=k))

    def list_variants(self, steps: ShaderList, metric: Metric) -> None:
        """Those of its searches, and of catching up with small changes."""
        screens = [self.rows]
        for quantizer in self.screens.possible():
            screens.append(StoredCodes(self.store, quantizer))
            screens[-1].centre = self.rows.centre
        list_searches(steps, screens, metric, self._centroids)
        list_filtered(steps, screens, metric)
        for codes in screens if self.store.dtype.kind == "f" else ():
            list_encoding(steps, codes)
        steps.add("ops/gather", {})

    def close(self) -> None:
        self.set_int8(False)
        self.rows.close()


class WebGpuSearcher(CodesSearcher):
    """Over float vectors."""

    def __init__(self, store: DeviceVectors, coarse: tuple[InvertedLists, Codes] | None = None) -> None:
        self.norms = Norms(store)
        super().__init__(Screens(self.norms, CodeCache(store), PrefixCache(store)), coarse)

    def _prepare_rows(self, metric: Metric) -> None:
        self.norms.update(metric)

    def _prepare_appended(self, metric: Metric) -> bool:
        try:
            kinds: list[Codes] = [self.norms, *self.screens.pin_all()]
            if self.screens.needs_update():
                return False
            if not ((window := self._window) and window.is_of(kinds) and window.holds_new_rows()):
                self._window = window = Window(kinds)
            return window.holds_new_rows() and self._encode_appended(window, metric)
        finally:
            self.screens.unpin()

    def _encode_appended(self, window: Window, metric: Metric) -> bool:
        window.encode()
        return True


def centroid_searcher(gpu: Gpu, centroids: Vectors, held: ExitStack) -> WebGpuSearcher:
    """Over a store of its own. ``held`` closes both."""
    store = held.enter_context(DeviceVectors(gpu, centroids.shape[1], centroids.dtype))
    store.admit(len(centroids))
    store.append([centroids], len(centroids))
    searcher = held.enter_context(closing(WebGpuSearcher(store)))
    searcher.set_int8(False)
    return searcher
