"""The engine that runs on NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..protocol import Vectors
from .kmeans import NumpyClustering
from .lists import NumpyLists
from .operations import NumpyOperations
from .rows import NumpyRows


class NumpyEngine:
    device = "cpu"
    operations = NumpyOperations()

    def require_usable(self) -> None:
        """It always is."""

    def resident(self, value: object) -> None:
        return None

    def rows(self, dim: int, dtype: np.dtype[Any]) -> NumpyRows:
        return NumpyRows(dim, dtype)

    def lists(self, centroids: Vectors, dtype: np.dtype[Any]) -> NumpyLists:
        return NumpyLists(centroids, dtype)

    def clustering(self, dim: int, dtype: np.dtype[Any]) -> NumpyClustering:
        return NumpyClustering(self.rows(dim, dtype))
