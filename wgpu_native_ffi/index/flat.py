"""Exact search."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..closing import Closing
from ..engines.choice import DeviceChoice, engine_for
from ..engines.metrics import Metric
from ..errors import InputError
from .neighbors import Neighbors
from .table import Table

if TYPE_CHECKING:
    from ..gpu.device import Device


class FlatIndex(Closing):
    """Finds what a float64 brute force finds among the rows, rounded to float32. Threads may share it.

    >>> index = FlatIndex(2, metric="euclidean", device="cpu")
    >>> index.add([[0, 0], [3, 4], [1, 0]]).tolist()
    [0, 1, 2]
    >>> scores, ids = index.search([3, 0], k=2)
    >>> scores.tolist(), ids.tolist()
    ([2.0, 3.0], [2, 0])

    :param metric: ``"euclidean"`` (or ``"l2"``) and ``"sqeuclidean"`` are distances, smallest first;
        ``"cosine"`` and ``"dot"`` are similarities, largest first.
    :param device: a `Device`, ``"gpu"``, ``"webgpu"`` or ``"cpu"``. None takes a GPU if there is one.
    """

    def __init__(
        self, dim: int, *, metric: str = "euclidean", dtype: str = "float32", device: DeviceChoice = None
    ) -> None:
        self._metric = Metric.named(metric)
        if dtype not in ("float32", np.float32):
            raise InputError(f'dtype must be "float32", not {dtype!r}.')
        self._table = Table(engine_for(device), dim)

    @property
    def dim(self) -> int:
        return self._table.dim

    @property
    def metric(self) -> str:
        return self._metric.name.lower()

    @property
    def device(self) -> Device | str:
        """The `Device` that holds the rows, or ``"cpu"``."""
        return self._table.engine.device

    def __len__(self) -> int:
        return len(self._table.rows)

    def add(self, vectors: ArrayLike) -> NDArray[np.int64]:
        """Copy one vector or a 2-D array of them into the index, and return their ids, which count from 0."""
        return self._table.add(vectors, self._metric)

    def search(self, queries: ArrayLike, k: int, *, similarity: bool = False) -> Neighbors:
        """Each query's best ``k`` rows, or all of them if there are fewer. Ties go to the row added first.

        With ``similarity``, a distance d is reported as 1 / (1 + d).
        """
        found = self._table.search(queries, k, self._metric)
        if similarity and self._metric.is_distance:
            with np.errstate(all="ignore"):
                return Neighbors(np.float32(1) / (found.scores + np.float32(1)), found.ids)
        return found

    def close(self) -> None:
        """Free the rows."""
        self._table.close()

    def __repr__(self) -> str:
        state = "closed" if self._table.closed else f"{len(self):,} rows"
        return f"<FlatIndex {state}, dim={self._table.dim}, metric={self.metric!r}, device={self.device!r}>"
