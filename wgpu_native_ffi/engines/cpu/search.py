"""Searching rows with NumPy.

It works as the GPU's search does. A float32 matrix product screens a block of rows against each query's k-th
best so far, with room for its rounding, and the few pairs that pass are scored exactly, in float64.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import entries
from ..entries import NO_ENTRY, Entries
from ..metrics import Metric, divisors, screen_slack, screen_underflow
from ..protocol import Numbers, Vectors
from .exact import lengths, pair_sums


class Measured(NamedTuple):
    """Rows that are ready for a metric. Lengths are from the centre, if there is one."""

    vectors: NDArray[Any]
    lengths: Vectors
    centre: Vectors | None
    metric: Metric

    def centred(self, vectors: NDArray[Any]) -> Vectors:
        vectors = vectors.astype(np.float32, copy=False)
        return vectors if self.centre is None else vectors - self.centre


class Search:
    """``best`` has each query's best k among the rows that it has been shown, unsorted."""

    def __init__(self, rows: Measured, queries: Vectors, k: int, cutoff: int) -> None:
        self.best = np.full((len(queries), k), cutoff, np.int64)
        self._rows, self._queries = rows, queries
        self._centred = rows.centred(queries)
        self._lengths = lengths(queries, rows.centre).astype(np.float32)[:, None]

    def show(self, block: slice | Numbers, flags: NDArray[np.bool_] | None, asking: slice | Numbers) -> None:
        """Show the rows ``block`` to the queries ``asking``. Of all the rows, only those flagged count."""
        rows, best = self._rows, self.best[asking]
        estimates = _Estimates(
            self._centred[asking],
            self._lengths[asking],
            rows.centred(rows.vectors[block]),
            rows.lengths[block],
            rows.metric,
        )
        if flags is not None:
            estimates.highest += np.where(flags[block], np.float32(0), np.float32(-np.inf))
        floor = np.maximum(estimates.in_own_terms(best.max(axis=1, keepdims=True)), np.finfo(np.float32).min)
        passed = estimates.highest >= floor
        if np.count_nonzero(passed) > 2 * best.size:  # The rows so far set no useful bound.
            passed = estimates.highest >= np.maximum(floor, estimates.kth_lowest(best.shape[1]))
        which, place = np.divmod(np.flatnonzero(passed), passed.shape[1])
        if len(place):
            numbers = place + block.start if isinstance(block, slice) else block[place]
            self.best[asking] = _merged(best, which, self._exact(self._queries[asking], which, numbers))

    def _exact(self, queries: Vectors, which: Numbers, numbers: Numbers) -> Entries:
        """The reported scores of some pairs. A pair's bits do not depend on the others."""
        rows, metric = self._rows, self._rows.metric
        sums = pair_sums(queries, which, rows.vectors, numbers, metric.is_distance)
        if metric is Metric.COSINE:
            sums /= divisors(rows.lengths[numbers])
        return entries.pack(metric.finished(sums).astype(np.float32), numbers, metric)


class _Estimates:
    """Bounds on the merits of a block of pairs: similarities, or (|q|^2 - squared distance) / 2."""

    def __init__(
        self, queries: Vectors, query_lengths: Vectors, rows: Vectors, row_lengths: Vectors, metric: Metric
    ) -> None:
        self._metric, self._query_lengths, self._row_lengths = metric, query_lengths, row_lengths
        self._slack, self._underflow = screen_slack(rows.shape[1]), screen_underflow(rows.shape[1])
        # Only what differs from row to row is added here. `_query_margin` is the rest.
        self.highest = queries @ rows.T
        if metric.is_distance:
            self.highest -= np.float32(0.5 * (1 - self._slack)) * row_lengths * row_lengths
        elif metric is Metric.COSINE:
            self.highest /= divisors(row_lengths)
        else:
            self.highest += self._dot_slack() * row_lengths

    def _dot_slack(self) -> Vectors:
        return np.float32(self._slack) * self._query_lengths + np.float32(self._underflow)

    def _query_margin(self) -> Any:
        if self._metric.is_distance:
            return 0.5 * self._slack * self._query_lengths**2 + self._underflow
        return self._slack if self._metric is Metric.COSINE else self._underflow

    def kth_lowest(self, k: int) -> Any:
        """A value of ``highest`` that every hit reaches, judging by this block alone."""
        if self._metric.is_distance:
            lowest = self.highest - np.float32(self._slack) * self._row_lengths * self._row_lengths
        elif self._metric is Metric.COSINE:
            lowest = self.highest.copy()
        else:
            lowest = self.highest - 2 * self._dot_slack() * self._row_lengths
        lowest.partition(-k, axis=1)
        return lowest[:, -k, None] - 2 * self._query_margin()

    def in_own_terms(self, kth: Entries) -> Any:
        """A value of ``highest`` that every row as good as the entry ``kth`` reaches."""
        merits = entries.unpack(kth, self._metric)[0]
        if self._metric.is_distance:
            squares = merits * merits if self._metric is Metric.EUCLIDEAN else merits
            merits = np.float32(0.5) * (self._query_lengths**2 - squares)
        return np.where(kth == NO_ENTRY, np.float32(-np.inf), merits - self._query_margin())


def _merged(best: Entries, which: NDArray[np.intp], found: Entries) -> Entries:
    """Each query's best k of ``best`` and ``found``, unsorted. ``which`` names the queries, in order."""
    counts = np.bincount(which, minlength=len(best))
    k = best.shape[1]
    table = np.full((len(best), k + int(counts.max())), NO_ENTRY, np.int64)
    table[:, :k] = best
    table[which, k + np.arange(len(which)) - (np.cumsum(counts) - counts)[which]] = found
    table.partition(k - 1, axis=1)
    return table[:, :k]
