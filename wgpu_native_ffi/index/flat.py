"""Exact search."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..checks import whole_number
from ..closing import Closing
from ..engines import entries
from ..engines.choice import DeviceChoice, engine_for
from ..engines.metrics import Metric
from ..engines.protocol import MOST_DIM
from ..errors import InputError, StateError
from ..locks import ForkSafeLock
from .neighbors import Neighbors
from .vectors import checked_vectors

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

    def __init__(self, dim: int, *, metric: str = "euclidean", device: DeviceChoice = None) -> None:
        self._dim = whole_number("dim", dim, 1, MOST_DIM)
        self._metric = Metric.named(metric)
        self._engine = engine_for(device)
        self._rows = self._engine.rows(self._dim, self._metric)
        self._guard = ForkSafeLock()
        self._closed = False

    @property
    def dim(self) -> int:
        return self._dim

    @property
    def metric(self) -> str:
        return self._metric.name.lower()

    @property
    def device(self) -> Device | str:
        """The `Device` that holds the rows, or ``"cpu"``."""
        return self._engine.device

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, vectors: ArrayLike) -> NDArray[np.int64]:
        """Copy one vector or a 2-D array of them into the index, and return their ids, which count from 0."""
        with np.errstate(all="ignore"):
            array, _ = checked_vectors("vectors", vectors, self._dim, self._metric)
            with self._guard.lock:
                self._require_usable()
                first = len(self._rows)
                if first + len(array) > entries.MOST_ROWS:
                    raise InputError(f"An index holds at most {entries.MOST_ROWS:,} rows.")
                ids = np.arange(first, first + len(array), dtype=np.int64)
                if len(array):
                    self._rows.append(array)
                return ids

    def search(self, queries: ArrayLike, k: int, *, similarity: bool = False) -> Neighbors:
        """Each query's best ``k`` rows, or all of them if there are fewer. Ties go to the row added first.

        With ``similarity``, a distance d is reported as 1 / (1 + d).
        """
        k = whole_number("k", k)
        with np.errstate(all="ignore"):
            array, single = checked_vectors("queries", queries, self._dim, self._metric)
            with self._guard.lock:
                self._require_usable()
                k = min(k, len(self._rows))
                found = self._rows.best(array, k) if k and len(array) else np.empty((len(array), k), np.int64)
            scores, ids = entries.unpack(found, self._metric)
            if similarity and self._metric.is_distance:
                scores = np.reciprocal(scores + np.float32(1))
        return Neighbors(scores[0], ids[0]) if single else Neighbors(scores, ids)

    def _require_usable(self) -> None:
        if self._closed:
            raise StateError("The index is closed.")
        self._engine.require_usable()

    def close(self) -> None:
        """Free the rows."""
        with self._guard.lock:
            self._closed = True
            self._rows.close()

    def __reduce__(self) -> Any:
        raise TypeError("A FlatIndex cannot be pickled or copied.")

    def __repr__(self) -> str:
        state = "closed" if self._closed else f"{len(self):,} rows"
        return f"<FlatIndex {state}, dim={self._dim}, metric={self.metric!r}, device={self.device!r}>"
