"""Finds the top k of a batch of queries with NumPy, in the same way as the GPU's screened search.

The *screen* multiplies the queries by a block of rows in float32, and bounds each score from above, allowing
for the rounding. A pair of a query and a row *passes* if its bound reaches the query's k-th best score so
far. The few pairs that pass are rescored in float64, and only those exact scores are reported.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...compute.cpu import norms, pair_sums
from ...compute.engine import Indices, Vectors
from ...compute.metrics import Metric, nonzero_divisors
from ..keys import MAX_ROWS, NO_KEY, Keys, pack, rows_of, unpack
from ..request import SearchRequest
from ..screening import float32_error_bound
from .store import HostVectors, Selection, numbers_at

# A block of float16 rows has this many times fewer values, so that its float32 copy fits in the CPU's cache.
FLOAT16_BLOCK_DIVISOR = 16


class NormedRows(NamedTuple):
    """A store's rows, with what a screen needs to know about them."""

    store: HostVectors
    norms: Vectors  # For each slot, the norm of its row less the centre
    centre: Vectors | None  # A point amid the rows, or None for the origin. See search/screening.py.

    @property
    def block_size(self) -> int:
        """The most rows that one call of `BatchTopK.add` should get."""
        store = self.store
        block_values = store.tuning.block_values
        if store.array.dtype != np.float32:
            block_values //= FLOAT16_BLOCK_DIVISOR
        return max(block_values // store.dim, 1)

    def subtract_centre(self, vectors: NDArray[Any]) -> Vectors:
        """Return the vectors less the centre, as float32. The result may be ``vectors`` itself."""
        vectors = vectors.astype(np.float32, copy=False)
        return vectors if self.centre is None else vectors - self.centre


class BatchTopK:
    """Accumulates the top k of each of the ``queries``, over the rows that are passed to `add`.

    ``keys`` has the shape (queries, k), and holds the top k so far in no order. It starts out filled with the
    request's cutoff. ``has_repeats`` says that a query may meet a row in more than one block.
    """

    def __init__(
        self, rows: NormedRows, queries: Vectors, request: SearchRequest, has_repeats: bool = False
    ) -> None:
        self._has_repeats = has_repeats
        self.keys = np.full((len(queries), request.k), request.cutoff, np.int64)
        self._rows = rows
        self._queries = queries
        self._metric = request.metric
        self._centred_queries = rows.subtract_centre(queries)
        self._query_norms = norms(queries, rows.centre).astype(np.float32)[:, None]

    def add(self, block: Selection, flags: NDArray[np.bool_] | None, queries: slice | Indices) -> None:
        """Screen a block of slots for some queries, and merge the pairs that pass, rescored, into ``keys``.

        ``queries`` selects from the batch. ``flags``, if any, has an entry for every row of the store. Only
        flagged rows can be hits.
        """
        rows = self._rows
        metric = self._metric
        keys = self.keys[queries]
        centred_rows = rows.subtract_centre(rows.store.array[block])
        row_numbers = rows.store.rows_at(block)

        bounds = _ScoreBounds(
            self._centred_queries[queries],
            self._query_norms[queries],
            centred_rows,
            rows.norms[block],
            metric,
        )
        if flags is not None:
            bounds.upper += np.where(flags[row_numbers], np.float32(0), np.float32(-np.inf))

        # The thresholds are kept finite, so that the -inf of a row that is masked out never passes.
        kth_keys = keys.max(axis=1, keepdims=True)
        thresholds = np.maximum(bounds.thresholds_from_keys(kth_keys), np.finfo(np.float32).min)
        passed = bounds.upper >= thresholds
        if np.count_nonzero(passed) > 2 * keys.size:  # The hits so far give no useful threshold.
            k = keys.shape[1]
            passed = bounds.upper >= np.maximum(thresholds, bounds.thresholds_from_block(k))

        query_numbers, positions = np.divmod(np.flatnonzero(passed), passed.shape[1])
        if len(positions):
            candidates = numbers_at(row_numbers, positions)
            new_keys = rescore_pairs(
                self._queries[queries], query_numbers, rows.store, candidates, rows.norms, metric
            )
            self.keys[queries] = merge_top_k(keys, query_numbers, new_keys, self._has_repeats)


class _ScoreBounds:
    """Bounds the scores of some queries q with a block of rows x, which are both less the centre.

    Larger is better: a score here is the similarity, or for distances q.x - |x|^2 / 2, which equals
    (|q|^2 - squared distance) / 2. With the relative error r and the absolute error a of
    `float32_error_bound`, a computed score is off by at most the sum of two parts:

                      the row's part    the query's part
        distances     r |x|^2 / 2       r |q|^2 / 2 + a
        cosine        0                 r
        dot product   (r |q| + a) |x|   a

    ``upper`` has the shape (queries, rows), and holds each score plus the row's part. The query's part is
    subtracted from the thresholds instead, which have the shape (queries, 1), as ``query_norms`` does.
    """

    def __init__(
        self, queries: Vectors, query_norms: Vectors, rows: Vectors, row_norms: Vectors, metric: Metric
    ) -> None:
        self._metric = metric
        self._query_norms = query_norms
        self._row_norms = row_norms
        self._relative_error, self._absolute_error = float32_error_bound(rows.shape[1])

        self.upper = queries @ rows.T
        if metric.is_distance:
            self.upper -= np.float32(0.5 * (1 - self._relative_error)) * row_norms * row_norms
        elif metric is Metric.COSINE:
            self.upper /= nonzero_divisors(row_norms)
        else:
            self.upper += self._error_per_row_norm() * row_norms

    def _error_per_row_norm(self) -> Vectors:
        """Return r |q| + a for each query, which times |x| is the row's part of a dot product's error."""
        return np.float32(self._relative_error) * self._query_norms + np.float32(self._absolute_error)

    def _query_error(self) -> Any:
        """Return the query's part of the error, as one float or as a column."""
        if self._metric.is_distance:
            return 0.5 * self._relative_error * self._query_norms**2 + self._absolute_error
        if self._metric is Metric.COSINE:
            return self._relative_error
        return self._absolute_error

    def thresholds_from_block(self, k: int) -> Any:
        """Return, for each query, a value of ``upper`` that all of the top k of this block reach.

        It is the k-th largest lower bound. A lower bound is the upper bound less twice the error.
        """
        if self._metric.is_distance:
            lower = self.upper - np.float32(self._relative_error) * self._row_norms * self._row_norms
        elif self._metric is Metric.COSINE:
            lower = self.upper.copy()
        else:
            lower = self.upper - 2 * self._error_per_row_norm() * self._row_norms
        lower.partition(-k, axis=1)
        return lower[:, -k, None] - 2 * self._query_error()

    def thresholds_from_keys(self, kth_keys: Keys) -> Any:
        """Return, for each query, a value of ``upper`` that any row as good as its k-th key reaches."""
        scores = unpack(kth_keys, self._metric)[0]
        if self._metric.is_distance:
            squared_distances = scores * scores if self._metric is Metric.EUCLIDEAN else scores
            scores = np.float32(0.5) * (self._query_norms**2 - squared_distances)
        return np.where(kth_keys == NO_KEY, np.float32(-np.inf), scores - self._query_error())


def merge_top_k(
    keys: Keys, query_numbers: NDArray[np.intp], new_keys: Keys, has_repeats: bool = False
) -> Keys:
    """Return each query's best k of its ``keys``, of shape (queries, k), and its new keys, in no order.

    ``new_keys[i]`` belongs to the query ``query_numbers[i]``. Those numbers must be in ascending order.
    If ``has_repeats``, a new key may equal an old one, and then counts once.
    """
    query_count, k = keys.shape
    new_counts = np.bincount(query_numbers, minlength=query_count)
    first_new = np.cumsum(new_counts) - new_counts  # Where each query's keys start in `new_keys`

    # Each query gets one row with its old keys, then its new keys, and then padding.
    all_keys = np.full((query_count, k + int(new_counts.max())), NO_KEY, np.int64)
    all_keys[:, :k] = keys
    columns = k + np.arange(len(query_numbers)) - first_new[query_numbers]
    all_keys[query_numbers, columns] = new_keys

    if has_repeats:
        all_keys.sort()
        # A key that is no hit, such as the cutoff, has no row's number, and may stand in many places.
        is_repeat = (all_keys[:, 1:] == all_keys[:, :-1]) & (rows_of(all_keys[:, 1:]) != MAX_ROWS)
        all_keys[:, 1:][is_repeat] = NO_KEY
    all_keys.partition(k - 1, axis=1)
    return all_keys[:, :k]


def rescore_pairs(
    queries: Vectors,
    query_numbers: Indices,
    store: HostVectors,
    rows: NDArray[Any],
    slot_norms: Vectors,
    metric: Metric,
) -> Keys:
    """Return, for each i, the key of ``queries[query_numbers[i]]`` and row ``rows[i]``, summed in float64."""
    slots: Any = store.slots_of(rows)
    sums = pair_sums(queries, query_numbers, store.array, slots, metric.is_distance)
    if metric is Metric.COSINE:  # The queries have norm 1 already.
        sums /= nonzero_divisors(slot_norms[slots])
    return pack(metric.scores_from_sums(sums).astype(np.float32), rows, metric)
