"""The search engine that runs on NumPy, which `device="cpu"` selects."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...compute.cpu import NumpyComputeEngine
from ...compute.metrics import Metric
from ..protocol import Engine, RowSearcher
from ..rabitq.codec import Codec
from ..rows.lists import InvertedLists
from ..tuning import DEFAULT_TUNING, EngineTuning
from . import kmeans
from .hamming import HammingSearcher
from .rabitq import NumpyRabitqSearcher
from .searcher import NumpyIvfSearcher, NumpySearcher
from .store import HostVectors


class NumpyEngine(NumpyComputeEngine, Engine):
    """Holds, searches and clusters rows in host memory. `Engine` describes the methods."""

    find_nearest = staticmethod(kmeans.find_nearest)
    iterate_lloyd = staticmethod(kmeans.iterate_lloyd)

    def __init__(self, tuning: EngineTuning = DEFAULT_TUNING) -> None:
        super().__init__(tuning)
        self.tuning = tuning

    def as_resident(self, value: object) -> None:
        """Return None, because this engine cannot use a GPU buffer where it is."""
        return None

    def new_store(
        self, dim: int, dtype: np.dtype[Any], n_list: int = 0, words: int = 0, lists_per_row: int = 1
    ) -> HostVectors:
        row_length = words if words else dim  # A row of codes has `words` values, whatever its dimension.
        return HostVectors(self.tuning, row_length, dtype)

    def new_searcher(
        self, store: HostVectors, metric: Metric, lists: InvertedLists | None = None
    ) -> RowSearcher:
        if store.array.dtype == np.uint8:  # The rows are packed bits.
            return HammingSearcher(store)
        if lists is None:
            return NumpySearcher(store, metric)
        return NumpyIvfSearcher(store, metric, lists)

    def new_code_searcher(
        self, store: HostVectors, lists: InvertedLists, codec: Codec
    ) -> NumpyRabitqSearcher:
        return NumpyRabitqSearcher(store, lists, codec)
