"""The array operations in NumPy, a block at a time."""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import block_shape, slices
from ..metrics import Metric, divisors
from ..protocol import Vectors
from ..tuning import EngineTuning
from .exact import norms, pair_sums

# Below this fraction of the squared norms, too much of a float64 squared distance has cancelled.
CANCELLED = 1e-6


class NumpyOperations:
    def __init__(self, tuning: EngineTuning) -> None:
        self._values = tuning.block_values // 2

    def convert(self, values: Any, out: Any) -> None:
        out[...] = values

    def norms(self, vectors: Any, out: Any) -> None:
        out[...] = norms(vectors)

    def scores(self, queries: Any, rows: Any, metric: Metric, out: Any, by_columns: bool = False) -> None:
        rows = rows.T if by_columns else rows
        if metric is Metric.COSINE:
            query_norms, row_norms = (divisors(norms(each))[:, None] for each in (queries, rows))
        dim = queries.shape[1]
        m, n, k = block_shape((*out.shape, dim), lambda m, n, k: (m + n) * k + m * n <= self._values)
        for some_queries, some_rows in product(slices(len(queries), m), slices(len(rows), n)):
            total: Any = 0
            for columns in slices(dim, k):
                q = np.asarray(queries[some_queries, columns], np.float32)
                x = np.asarray(rows[some_rows, columns], np.float32)
                if metric is Metric.COSINE:
                    q = (q / query_norms[some_queries]).astype(np.float32)
                    x = (x / row_norms[some_rows]).astype(np.float32)
                total += _squared_distances(q, x) if metric.is_distance else q @ x.T
            out[some_queries, some_rows] = metric.finished(total)


def _squared_distances(queries: Vectors, rows: Vectors) -> NDArray[np.float64]:
    """By a matrix product, and from differences for the pairs where that cancels."""
    centre = np.nan_to_num(np.median(rows[:: len(rows) // 16 + 1], axis=0), posinf=0, neginf=0)
    q, x = queries - centre.astype(np.float64), rows - centre.astype(np.float64)
    scale = np.einsum("ij,ij->i", q, q)[:, None] + np.einsum("ij,ij->i", x, x)
    squares: NDArray[np.float64] = scale - 2 * (q @ x.T)
    which, row = np.nonzero(~(squares > CANCELLED * scale))
    squares[which, row] = pair_sums(queries, which, rows, row, True)
    return squares
