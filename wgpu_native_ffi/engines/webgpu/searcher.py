"""The `Searcher` of rows on the GPU. It keeps norms and codes up to date, and the planner does the rest."""

from __future__ import annotations

from contextlib import ExitStack, closing
from functools import partial

from ..inverted_lists import InvertedLists
from ..metrics import Metric
from ..protocol import Vectors
from .hardware import Gpu
from .search.planner import Planner
from .storage.code_cache import CodeCache
from .storage.codes import Codes, Norms
from .storage.stored_codes import StoredCodes
from .storage.vectors import DeviceVectors


class CodesSearcher:
    """``rows`` give the scores that are reported, and ``cache`` may give a faster screen."""

    def __init__(
        self, rows: Codes, cache: CodeCache | StoredCodes, coarse: tuple[InvertedLists, Codes] | None = None
    ) -> None:
        self.store, self.rows, self.cache = rows.store, rows, cache
        self.planner = Planner(rows, cache, coarse)
        self.search = partial(self.store.gpu.pool.run_job, self.planner.search)
        self._chunks: object = None  # The store's, at the last `prepare`
        self._ready_for: bool | None = None  # Whether the norms suit a distance. None until it is ready.

    def set_int8(self, choice: bool | None) -> None:
        self._ready_for, self.cache.choice, self.cache.is_forced = None, choice, bool(choice)
        self.planner.executors.clear()
        self.planner.backoff = self.planner.skips_left = 0
        self.cache.drop()

    def mark_stale(self) -> None:
        """Before its norms are used for something else."""
        self._ready_for = None

    def is_ready(self, metric: Metric) -> bool:
        is_current = self._chunks is self.store.chunks and self._ready_for is metric.is_distance
        return is_current and not self.cache.needs_update()

    def prepare(self, metric: Metric) -> None:
        self._ready_for = None
        self._prepare_rows(metric)
        self.store.gpu.pool.run_job(self.cache.update, self.rows.centre)
        self.planner.follow_store()
        self._chunks, self._ready_for = self.store.chunks, metric.is_distance

    def _prepare_rows(self, metric: Metric) -> None:
        self.store.settle()

    def close(self) -> None:
        self.set_int8(False)
        self.rows.close()


class WebGpuSearcher(CodesSearcher):
    """Over float vectors."""

    def __init__(self, store: DeviceVectors, coarse: tuple[InvertedLists, Codes] | None = None) -> None:
        self.norms = Norms(store)
        super().__init__(self.norms, CodeCache(store), coarse)

    def _prepare_rows(self, metric: Metric) -> None:
        self.norms.update(metric)


def centroid_searcher(gpu: Gpu, centroids: Vectors, held: ExitStack) -> WebGpuSearcher:
    """Over a store of its own. ``held`` closes both."""
    store = held.enter_context(DeviceVectors(gpu, centroids.shape[1], centroids.dtype))
    store.admit(len(centroids))
    store.append([centroids], len(centroids))
    searcher = held.enter_context(closing(WebGpuSearcher(store)))
    searcher.set_int8(False)
    return searcher
