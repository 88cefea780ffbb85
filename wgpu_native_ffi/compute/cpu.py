"""The NumPy engine for the array operations. It works a block at a time, to bound its temporary arrays.

NumPy sums each contiguous row in one fixed order, which BLAS does not promise. So `norms` and `pair_sums`
give the same bits for a vector or a pair, whichever others are in the same call.
"""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.blocks import block_indices, fit_block_shape, split_slices
from .engine import ComputeEngine, ComputeTuning, Indices, Vectors
from .metrics import Metric, nonzero_divisors

# If a squared distance is below this fraction of the two squared norms, too many of its float64 digits have
# cancelled, and it is computed again from the differences.
CANCELLATION_THRESHOLD = 1e-6
SUMMED_VALUES = 2**16  # This many values are widened to float64 at a time, so that they stay in the cache.
CENTRE_SAMPLE_ROWS = 16  # A block's centre is the median of at most this many evenly spaced rows.


class NumpyComputeEngine(ComputeEngine):
    """Runs the array operations with NumPy. Its operands and results are always arrays."""

    def __init__(self, tuning: ComputeTuning) -> None:
        self.device = "cpu"
        # The most values that a block's queries, rows and scores may have together.
        self._max_scoring_values = tuning.block_values // 2

    def require_usable(self) -> None:
        """Do nothing, as NumPy is always usable."""

    def convert(self, values: Any, out: Any) -> None:
        out[...] = values

    def norms(self, vectors: Any, out: Any) -> None:
        out[...] = norms(vectors)

    def scores(self, queries: Any, rows: Any, metric: Metric, out: Any, by_columns: bool = False) -> None:
        if by_columns:
            rows = rows.T
        if metric is Metric.COSINE:
            query_norms = nonzero_divisors(norms(queries))[:, None]
            row_norms = nonzero_divisors(norms(rows))[:, None]

        def fits(query_count: int, row_count: int, column_count: int) -> bool:
            values = (query_count + row_count) * column_count + query_count * row_count
            return values <= self._max_scoring_values

        dim = queries.shape[1]
        max_queries, max_rows, max_columns = fit_block_shape((*out.shape, dim), fits)
        for query_slice, row_slice in product(
            split_slices(len(queries), max_queries), split_slices(len(rows), max_rows)
        ):
            sums: Any = 0
            for columns in split_slices(dim, max_columns):
                query_block = np.asarray(queries[query_slice, columns], np.float32)
                row_block = np.asarray(rows[row_slice, columns], np.float32)
                if metric is Metric.COSINE:
                    query_block = (query_block / query_norms[query_slice]).astype(np.float32)
                    row_block = (row_block / row_norms[row_slice]).astype(np.float32)
                if metric.is_distance:
                    sums += _squared_distances(query_block, row_block)
                else:
                    sums += query_block @ row_block.T
            out[query_slice, row_slice] = metric.scores_from_sums(sums)

    def products(self, a: Any, b: Any, out: Any, by_columns: bool) -> None:
        group_size = self._max_scoring_values // (a[0].size + b[0].size + out[0].size)
        if not group_size:
            for number in range(len(out)):
                self.scores(a[number % len(a)], b[number % len(b)], Metric.DOT, out[number], by_columns)
            return

        for part in split_slices(len(out), group_size):
            left = np.asarray(a if len(a) == 1 else a[part], np.float32)
            right = np.asarray(b if len(b) == 1 else b[part], np.float32)
            out[part] = left @ (right if by_columns else right.transpose(0, 2, 1))


def _squared_distances(queries: Vectors, rows: Vectors) -> NDArray[np.float64]:
    """Return the squared distance of each query from each row, as |q|^2 + |x|^2 - 2 q.x in float64.

    The pairs for which that formula cancels are computed again from their differences.
    """
    # Distances do not depend on the origin, and less cancels if the origin lies among the rows.
    sample = rows[:: len(rows) // CENTRE_SAMPLE_ROWS + 1]
    centre = np.nan_to_num(np.median(sample, axis=0), posinf=0, neginf=0).astype(np.float64)
    centred_queries = queries - centre
    centred_rows = rows - centre

    query_squares = np.einsum("ij,ij->i", centred_queries, centred_queries)
    row_squares = np.einsum("ij,ij->i", centred_rows, centred_rows)
    squared_norms = query_squares[:, None] + row_squares
    distances: NDArray[np.float64] = squared_norms - 2 * (centred_queries @ centred_rows.T)

    # The comparison is negated so that it also selects NaN.
    query_numbers, row_numbers = np.nonzero(~(distances > CANCELLATION_THRESHOLD * squared_norms))
    recomputed = pair_sums(queries, query_numbers, rows, row_numbers, differences=True)
    distances[query_numbers, row_numbers] = recomputed
    return distances


def norms(vectors: NDArray[Any], centre: Vectors | None = None) -> NDArray[np.float64]:
    """Return float64 norms along the last axis, of the values rounded to float32 and less any ``centre``."""
    squares = np.zeros(vectors.shape[:-1])
    for index in block_indices(vectors, SUMMED_VALUES, whole_rows=True):
        for columns in split_slices(vectors.shape[-1], SUMMED_VALUES):
            block = np.ascontiguousarray(vectors[index][..., columns], np.float32)
            if centre is not None:
                block = block - centre[columns]
            squares[index] += np.add.reduce(np.square(block, dtype=np.float64), axis=-1)
    return np.sqrt(squares, out=squares)


def pair_sums(
    queries: Vectors, query_numbers: Indices, vectors: Vectors, rows: NDArray[Any], differences: bool
) -> NDArray[np.float64]:
    """Return a float64 sum for each pair of ``queries[query_numbers[i]]`` and ``vectors[rows[i]]``.

    The sum is the pair's squared distance if ``differences`` is true, and otherwise its dot product.
    """
    sums = np.empty(len(rows))
    dim = queries.shape[1]
    pairs_per_block = SUMMED_VALUES // dim if dim < SUMMED_VALUES else 1
    for start in range(0, len(rows), pairs_per_block):
        pairs = slice(start, start + pairs_per_block)
        terms = vectors[rows[pairs]].astype(np.float64)
        # A single query is broadcast, which saves gathering a copy of it for each pair.
        pair_queries = queries.astype(np.float64) if len(queries) == 1 else queries[query_numbers[pairs]]
        if differences:
            terms -= pair_queries
            terms *= terms
        else:
            terms *= pair_queries
        np.add.reduce(terms, axis=1, out=sums[pairs])
    return sums
