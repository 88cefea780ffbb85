"""Top-k with NumPy, as the GPU's screened search does it.

A float32 GEMM screens a block of rows against each query's k-th best so far, allowing for its rounding.
The few pairs that pass are rescored in float64.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...compute.cpu import norms, pair_sums
from ...compute.engine import Numbers, Vectors
from ...compute.metrics import Metric, divisors
from ..keys import NO_KEY, Keys, pack, unpack
from ..request import SearchRequest
from ..screening import float32_error
from .store import HostVectors, Selection, picked


class NormedRows(NamedTuple):
    """The norms are by slot, and from the centre if there is one."""

    store: HostVectors
    norms: Vectors
    centre: Vectors | None

    @property
    def block_size(self) -> int:
        """The most rows for `BatchTopK.add`. It widens float16 rows, so their blocks must fit the cache."""
        store = self.store
        return store.tuning.block_values // (1 if store.array.dtype == np.float32 else 16) // store.dim or 1

    def centred(self, vectors: NDArray[Any]) -> Vectors:
        vectors = vectors.astype(np.float32, copy=False)
        return vectors if self.centre is None else vectors - self.centre


class BatchTopK:
    """``keys`` has each query's top k among the rows that have been added, unsorted."""

    def __init__(self, rows: NormedRows, queries: Vectors, request: SearchRequest) -> None:
        self.keys = np.full((len(queries), request.k), request.cutoff, np.int64)
        self._rows, self._queries, self._metric = rows, queries, request.metric
        self._centred = rows.centred(queries)
        self._norms = norms(queries, rows.centre).astype(np.float32)[:, None]

    def add(self, block: Selection, flags: NDArray[np.bool_] | None, queries: slice | Numbers) -> None:
        """Screen a block of slots for some queries. Of all the rows, only those flagged count."""
        rows, keys, metric = self._rows, self.keys[queries], self._metric
        own = rows.centred(rows.store.array[block]), rows.norms[block]
        numbers = rows.store.rows_at(block)
        bounds = _Bounds(self._centred[queries], self._norms[queries], *own, metric)
        if flags is not None:
            bounds.upper += np.where(flags[numbers], np.float32(0), np.float32(-np.inf))
        threshold = np.maximum(bounds.threshold(keys.max(axis=1, keepdims=True)), np.finfo(np.float32).min)
        passed = bounds.upper >= threshold
        if np.count_nonzero(passed) > 2 * keys.size:  # The rows so far set no useful threshold.
            passed = bounds.upper >= np.maximum(threshold, bounds.kth_lower(keys.shape[1]))
        which, place = np.divmod(np.flatnonzero(passed), passed.shape[1])
        if len(place):
            exact = rescore(
                self._queries[queries], which, rows.store, picked(numbers, place), rows.norms, metric
            )
            self.keys[queries] = merged(keys, which, exact)


class _Bounds:
    """Bounds on the scores of a block of pairs: similarities, or (|q|^2 - squared distance) / 2."""

    def __init__(
        self, queries: Vectors, query_norms: Vectors, rows: Vectors, row_norms: Vectors, metric: Metric
    ) -> None:
        self._metric, self._query_norms, self._row_norms = metric, query_norms, row_norms
        self._relative, self._absolute = float32_error(rows.shape[1])
        # Only what differs from row to row is added here. `_query_margin` is the rest.
        self.upper = queries @ rows.T
        if metric.is_distance:
            self.upper -= np.float32(0.5 * (1 - self._relative)) * row_norms * row_norms
        elif metric is Metric.COSINE:
            self.upper /= divisors(row_norms)
        else:
            self.upper += self._dot_error() * row_norms

    def _dot_error(self) -> Vectors:
        return np.float32(self._relative) * self._query_norms + np.float32(self._absolute)

    def _query_margin(self) -> Any:
        if self._metric.is_distance:
            return 0.5 * self._relative * self._query_norms**2 + self._absolute
        return self._relative if self._metric is Metric.COSINE else self._absolute

    def kth_lower(self, k: int) -> Any:
        """A value of ``upper`` that every hit reaches, judging by this block alone."""
        if self._metric.is_distance:
            lower = self.upper - np.float32(self._relative) * self._row_norms * self._row_norms
        elif self._metric is Metric.COSINE:
            lower = self.upper.copy()
        else:
            lower = self.upper - 2 * self._dot_error() * self._row_norms
        lower.partition(-k, axis=1)
        return lower[:, -k, None] - 2 * self._query_margin()

    def threshold(self, kth: Keys) -> Any:
        """A value of ``upper`` that every row as good as the key ``kth`` reaches."""
        scores = unpack(kth, self._metric)[0]
        if self._metric.is_distance:
            squares = scores * scores if self._metric is Metric.EUCLIDEAN else scores
            scores = np.float32(0.5) * (self._query_norms**2 - squares)
        return np.where(kth == NO_KEY, np.float32(-np.inf), scores - self._query_margin())


def merged(keys: Keys, which: NDArray[np.intp], found: Keys) -> Keys:
    """Each query's top k of ``keys`` and ``found``, unsorted. ``which`` names the queries, in order."""
    counts = np.bincount(which, minlength=len(keys))
    k = keys.shape[1]
    table = np.full((len(keys), k + int(counts.max())), NO_KEY, np.int64)
    table[:, :k] = keys
    table[which, k + np.arange(len(which)) - (np.cumsum(counts) - counts)[which]] = found
    table.partition(k - 1, axis=1)
    return table[:, :k]


def rescore(
    queries: Vectors,
    which: Numbers,
    store: HostVectors,
    rows: NDArray[Any],
    slot_norms: Vectors,
    metric: Metric,
) -> Keys:
    """The exact keys of ``queries[which[i]]`` and row ``rows[i]``."""
    slots: Any = store.slots_of(rows)
    sums = pair_sums(queries, which, store.array, slots, metric.is_distance)
    if metric is Metric.COSINE:
        sums /= divisors(slot_norms[slots])
    return pack(metric.finished(sums).astype(np.float32), rows, metric)
