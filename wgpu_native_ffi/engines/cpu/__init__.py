"""The engine that runs on NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..inverted_lists import InvertedLists
from ..protocol import Engine
from ..tuning import DEFAULT_TUNING, EngineTuning
from . import kmeans
from .operations import NumpyOperations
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

    def store(self, dim: int, dtype: np.dtype[Any], n_list: int = 0) -> HostVectors:
        return HostVectors(self.tuning, dim, dtype)

    def searcher(self, store: HostVectors, lists: InvertedLists | None = None) -> NumpySearcher:
        return NumpySearcher(store) if lists is None else NumpyIvfSearcher(store, lists)
