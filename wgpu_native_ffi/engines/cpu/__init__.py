"""The engine that runs on NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..inverted_lists import InvertedLists
from ..protocol import Engine, Searcher
from ..quantized.codec import Codec
from ..tuning import DEFAULT_TUNING, EngineTuning
from . import kmeans
from .hamming import HammingSearcher
from .operations import NumpyOperations
from .rabitq import NumpyRabitqSearcher
from .searcher import NumpyIvfSearcher, NumpySearcher
from .vectors import HostVectors


class NumpyEngine(Engine):
    seeds, lloyd = staticmethod(kmeans.seeds), staticmethod(kmeans.lloyd)

    def __init__(self, tuning: EngineTuning = DEFAULT_TUNING) -> None:
        self.device, self.tuning, self.operations = "cpu", tuning, NumpyOperations(tuning)

    def require_usable(self) -> None:
        """It always is."""

    def resident(self, value: object) -> None:
        return None

    def store(self, dim: int, dtype: np.dtype[Any], n_list: int = 0, words: int = 0) -> HostVectors:
        return HostVectors(self.tuning, words or dim, dtype)

    def searcher(self, store: HostVectors, lists: InvertedLists | None = None) -> Searcher:
        if store.array.dtype == np.uint8:
            return HammingSearcher(store)
        return NumpySearcher(store) if lists is None else NumpyIvfSearcher(store, lists)

    def code_searcher(self, store: HostVectors, lists: InvertedLists, codec: Codec) -> NumpyRabitqSearcher:
        return NumpyRabitqSearcher(store, lists, codec)
