"""The engine that runs on NumPy."""

from __future__ import annotations

from .operations import NumpyOperations
from .rows import NumpyRows


class NumpyEngine:
    device = "cpu"
    operations = NumpyOperations()

    def require_usable(self) -> None:
        """It always is."""

    def rows(self, dim: int) -> NumpyRows:
        return NumpyRows(dim)
