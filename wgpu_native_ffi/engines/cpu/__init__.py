"""The engine that runs on NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from .operations import NumpyOperations
from .rows import NumpyRows


class NumpyEngine:
    device = "cpu"
    operations = NumpyOperations()

    def require_usable(self) -> None:
        """It always is."""

    def rows(self, dim: int, dtype: np.dtype[Any]) -> NumpyRows:
        return NumpyRows(dim, dtype)
