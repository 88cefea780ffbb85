"""The engine that runs on NumPy."""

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
    seeds, lloyd = staticmethod(kmeans.seeds), staticmethod(kmeans.lloyd)

    def __init__(self, tuning: EngineTuning = DEFAULT_TUNING) -> None:
        super().__init__(tuning)
        self.tuning = tuning

    def resident(self, value: object) -> None:
        return None

    def store(self, dim: int, dtype: np.dtype[Any], n_list: int = 0, words: int = 0) -> HostVectors:
        return HostVectors(self.tuning, words or dim, dtype)

    def searcher(self, store: HostVectors, metric: Metric, lists: InvertedLists | None = None) -> RowSearcher:
        if store.array.dtype == np.uint8:
            return HammingSearcher(store)
        return NumpySearcher(store, metric) if lists is None else NumpyIvfSearcher(store, metric, lists)

    def code_searcher(self, store: HostVectors, lists: InvertedLists, codec: Codec) -> NumpyRabitqSearcher:
        return NumpyRabitqSearcher(store, lists, codec)
