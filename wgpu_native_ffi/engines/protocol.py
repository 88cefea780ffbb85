"""What the floor above asks of an engine. Engines trust their input: it has been checked."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .entries import Entries
from .metrics import Metric

if TYPE_CHECKING:
    from ..gpu.device import Device

Vectors: TypeAlias = NDArray[np.float32]

# Beyond this a row's sum would pass the software driver's cap on loop iterations.
MOST_DIM = 2**23


class Rows(Protocol):
    """Float32 vectors numbered from 0. One thread uses them at a time."""

    def __len__(self) -> int: ...

    def append(self, vectors: NDArray[Any]) -> None:
        """Add all the rows of a 2-D array of any real dtype and layout, or fail and add none."""

    def best(self, queries: NDArray[Any], k: int) -> Entries:
        """Each query's ``k`` best rows, best first. ``k`` is from 1 to the row count."""

    def close(self) -> None: ...


class Engine(Protocol):
    @property
    def device(self) -> Device | str:
        """What to pass as ``device=`` to get this engine again."""

    def require_usable(self) -> None:
        """Raise if the device is closed or lost, or was inherited through fork. Takes no lock."""

    def rows(self, dim: int, metric: Metric) -> Rows: ...


def prepared(queries: NDArray[Any], metric: Metric) -> Vectors:
    """Queries as the engines score them: contiguous float32, and of length 1 or 0 for cosine."""
    queries = np.ascontiguousarray(queries, np.float32)
    if metric is not Metric.COSINE:
        return queries
    unit = np.empty_like(queries)
    step = 2**15 // queries.shape[1] or 1  # Slices that stay in the cache
    for start in range(0, len(queries), step):
        part = queries[start : start + step]
        # A sum along contiguous rows gives a query the same bits in any batch. The tiny start is far
        # below any square that passes the checks, and leaves a zero query zero.
        squares = np.add.reduce(np.square(part, dtype=np.float64), axis=1, keepdims=True, initial=1e-70)
        np.divide(part, np.sqrt(squares).astype(np.float32), out=unit[start : start + step])
    return unit
