"""An engine's rows behind the checks and the lock that every index needs."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..checks import whole_number
from ..closing import Closing
from ..engines import entries
from ..engines.metrics import Metric
from ..engines.protocol import MOST_DIM, Engine
from ..errors import InputError, StateError
from ..locks import SharedLock
from .neighbors import Neighbors
from .vectors import checked_vectors


class Table(Closing):
    """Searches run side by side. An addition waits for those that have started."""

    def __init__(self, engine: Engine, dim: int) -> None:
        self.engine = engine
        self.dim = whole_number("dim", dim, 1, MOST_DIM)
        self.rows = engine.rows(self.dim)
        self.closed = False
        self._guard = SharedLock()

    def add(self, vectors: ArrayLike, metric: Metric) -> NDArray[np.int64]:
        """Add vectors that ``metric`` can score, and return their row numbers."""
        with np.errstate(all="ignore"):
            array, _ = checked_vectors("vectors", vectors, self.dim, metric)
            with self._guard.lock:
                self._require_usable()
                first = len(self.rows)
                if first + len(array) > entries.MOST_ROWS:
                    raise InputError(f"An index holds at most {entries.MOST_ROWS:,} rows.")
                numbers = np.arange(first, first + len(array), dtype=np.int64)
                if len(array):
                    self._guard.wait_for_readers()
                    self.rows.append(array)
                return numbers

    def search(self, queries: Any, k: int, metric: Metric) -> Neighbors:
        k = whole_number("k", k)
        guard, rows, thread = self._guard, self.rows, threading.get_ident()
        array, single = checked_vectors("queries", queries, self.dim, metric)
        with (reader := threading.RLock()):
            try:
                with guard.lock:
                    self._require_usable()
                    if not rows.is_ready(metric):
                        guard.wait_for_readers()
                        with np.errstate(all="ignore"):
                            rows.make_ready(metric)
                    guard.readers[thread] = reader
                k = min(k, len(rows))
                found = rows.best(array, k) if k and len(array) else np.empty((len(array), k), np.int64)
            finally:
                guard.readers.pop(thread, None)
        return Neighbors(*entries.unpack(found[0] if single else found, metric))

    def _require_usable(self) -> None:
        if self.closed:
            raise StateError("The index is closed.")
        self.engine.require_usable()

    def close(self) -> None:
        with self._guard.lock:
            self._guard.wait_for_readers()
            self.closed = True
            self.rows.close()
