"""The array operations in NumPy, a block at a time.

NumPy sums each contiguous row in one fixed order, which BLAS does not promise. So `norms` and `pair_sums`
give a vector or a pair the same bits whatever others it comes with.
"""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.blocks import block_shape, leading_blocks, slices
from .engine import ComputeEngine, ComputeTuning, Numbers, Vectors
from .metrics import Metric, divisors

# Below this fraction of the squared norms, too much of a float64 squared distance has cancelled.
CANCELLED = 1e-6
SUMMED_VALUES = 2**16  # Values that are widened to float64 at a time, so that they stay in the cache


class NumpyComputeEngine(ComputeEngine):
    def __init__(self, tuning: ComputeTuning) -> None:
        self.device = "cpu"
        self._values = tuning.block_values // 2

    def require_usable(self) -> None:
        """NumPy is always usable."""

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


def norms(vectors: NDArray[Any], centre: Vectors | None = None) -> NDArray[np.float64]:
    """Return float64 norms along the last axis, of the values rounded to float32."""
    squares = np.zeros(vectors.shape[:-1])
    for index in leading_blocks(vectors, SUMMED_VALUES, whole_rows=True):
        for columns in slices(vectors.shape[-1], SUMMED_VALUES):
            block = np.ascontiguousarray(vectors[index][..., columns], np.float32)
            block = block if centre is None else block - centre[columns]
            squares[index] += np.add.reduce(np.square(block, dtype=np.float64), axis=-1)
    return np.sqrt(squares, out=squares)


def pair_sums(
    queries: Vectors, which: Numbers, vectors: Vectors, rows: NDArray[Any], differences: bool
) -> NDArray[np.float64]:
    """Return each squared distance or dot product of ``queries[which[i]]`` and ``vectors[rows[i]]``."""
    sums, size = np.empty(len(rows)), SUMMED_VALUES // queries.shape[1] or 1
    for start in range(0, len(rows), size):
        part = slice(start, start + size)
        x = vectors[rows[part]].astype(np.float64)
        q = queries.astype(np.float64) if len(queries) == 1 else queries[which[part]]
        if differences:
            x -= q
        x *= x if differences else q
        np.add.reduce(x, axis=1, out=sums[part])
    return sums
