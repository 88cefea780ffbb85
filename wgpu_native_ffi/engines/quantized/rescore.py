"""Exact scores of candidates, from originals on the host.

Sums are float32, from differences. NumPy adds each contiguous row pairwise and in one fixed order, so a term
goes through fewer roundings than on the GPU, and a pair gets the same bits in any batch.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import slices
from ..metrics import Metric, divisors
from ..protocol import Vectors
from .originals import Originals

# A smaller sum of squares may have lost terms to underflow, and is redone in float64.
MIN_FLOAT32_SQUARE = 1e-25


class Rescorer:
    """Scores rows for one search. Threads share it, and reuse its scratch arrays to save page faults."""

    def __init__(self, originals: Originals, metric: Metric, block_values: int) -> None:
        self._originals = originals
        self._metric = metric
        self._block_rows = block_values // originals.dim or 1
        self._spare: list[NDArray[Any]] = []

    def scores(self, queries: Vectors, rows: NDArray[np.int64]) -> Vectors:
        """Return each query's exact scores with its own ``rows``. For cosine, queries have norm 1 or 0."""
        rows = np.ascontiguousarray(rows)
        sums = np.empty((2, *rows.shape), np.float32)
        scratch = self._scratch(min(rows.size, self._block_rows))
        with np.errstate(all="ignore"):
            # Each NumPy call hands the GIL to another thread, so a block takes as few as it can.
            for some in slices(len(rows), self._block_rows // rows.shape[1] or 1):
                for columns in slices(rows.shape[1], self._block_rows):
                    block = rows[some, columns]
                    gathered = scratch[: block.size]
                    self._originals.gather(block.ravel(), gathered)
                    vectors = gathered.astype(np.float32, copy=False).reshape(*block.shape, -1)
                    _add_up(queries[some, None], vectors, self._metric, sums[:, some, columns])
            self._spare.append(scratch)
            return self._finished(queries, rows, sums).astype(np.float32)

    def _scratch(self, rows: int) -> NDArray[Any]:
        with suppress(IndexError):  # Another thread may take the last one.
            if len(spare := self._spare.pop()) >= rows:
                return spare
        return np.empty((rows, self._originals.dim), self._originals.dtype)

    def _finished(self, queries: Vectors, rows: NDArray[np.int64], sums: Vectors) -> NDArray[np.float64]:
        metric = self._metric
        wide = sums[: 2 if metric is Metric.COSINE else 1].astype(np.float64)
        if metric is not Metric.DOT and wide[-1].min() < MIN_FLOAT32_SQUARE:
            tiny = np.argwhere(wide[-1] < MIN_FLOAT32_SQUARE)
            for part in slices(len(tiny), self._block_rows):
                query, rank = tiny[part].T
                vectors = self._originals.take(rows[query, rank]).astype(np.float64)
                redone = np.empty((len(wide), len(query)))
                _add_up(queries[query], vectors, metric, redone)
                wide[:, query, rank] = redone
        return metric.finished(wide[0] / divisors(np.sqrt(wide[1])) if metric is Metric.COSINE else wide[0])


def _add_up(queries: Vectors, vectors: NDArray[Any], metric: Metric, out: NDArray[Any]) -> None:
    """Put squared distances or dot products in ``out[0]``, and for cosine the squared norms in ``out[1]``.

    It overwrites ``vectors``.
    """
    if metric is Metric.COSINE:
        np.add.reduce(np.square(vectors), axis=-1, out=out[1])
    if metric.is_distance:
        vectors -= queries
    vectors *= vectors if metric.is_distance else queries
    np.add.reduce(vectors, axis=-1, out=out[0])
