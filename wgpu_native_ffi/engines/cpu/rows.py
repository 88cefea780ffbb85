"""Searching rows with NumPy.

It works as the GPU's search does. A float32 matrix product screens a block of rows against each query's k-th
best so far, with room for its rounding, and the few pairs that pass are scored exactly, in float64.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...blocks import slices
from .. import entries
from ..centre import Centre
from ..entries import NO_ENTRY, Entries
from ..metrics import Metric, divisors, screen_slack, screen_underflow
from ..protocol import Vectors, prepared
from .exact import lengths, pair_sums

# Sizes of temporary arrays, in values. They bound the memory that a search takes.
BLOCK_PAIRS = 2**22
BLOCK_VALUES = 2**24
MOST_BATCH = 512


class NumpyRows:
    def __init__(self, dim: int) -> None:
        self._dim, self._metric = dim, Metric.DOT
        self.close()

    def close(self) -> None:
        self._vectors = np.empty((0, self._dim), np.float32)
        self._lengths = np.empty(0, np.float32)
        self._count = self._measured = 0
        self._centre = Centre()
        self._measured_from: Vectors | None = None

    def __len__(self) -> int:
        return self._count

    def append(self, vectors: NDArray[Any]) -> None:
        count, total = self._count, self._count + len(vectors)
        if total > len(self._vectors):
            capacity = max(total, count * 3 // 2)
            grown, measured = np.empty((capacity, self._dim), np.float32), np.empty(capacity, np.float32)
            grown[:count], measured[:count] = self._vectors[:count], self._lengths[:count]
            self._vectors, self._lengths = grown, measured
        self._vectors[count:total] = vectors
        self._count, self._centre = total, self._centre.after(vectors, count)

    def parts(self) -> list[Vectors]:
        return [self._vectors[: self._count]]

    def is_ready(self, metric: Metric) -> bool:
        return metric is self._metric and self._measured == self._count

    def make_ready(self, metric: Metric) -> None:
        point = self._centre.point if metric.is_distance else None
        if point is not self._measured_from:
            self._measured, self._measured_from = 0, point
        new = slice(self._measured, self._count)
        self._lengths[new] = self._lengths_of(self._vectors[new])
        self._metric, self._measured = metric, self._count

    def best(self, queries: NDArray[Any], k: int) -> Entries:
        found = np.empty((len(queries), k), np.int64)
        batch = max(min(MOST_BATCH, BLOCK_PAIRS // k, BLOCK_VALUES // self._dim), 1)
        for part in slices(len(queries), batch):
            with np.errstate(all="ignore"):
                found[part] = self._search(prepared(queries[part], self._metric), k)
        return found

    def _centred(self, vectors: Vectors) -> Vectors:
        return vectors if self._measured_from is None else vectors - self._measured_from

    def _lengths_of(self, vectors: Vectors) -> Vectors:
        return lengths(vectors, self._measured_from).astype(np.float32)

    def _search(self, queries: Vectors, k: int) -> Entries:
        best = np.full((len(queries), k), NO_ENTRY, np.int64)
        centred, query_lengths = self._centred(queries), self._lengths_of(queries)[:, None]
        block = max(min(BLOCK_PAIRS // len(queries), BLOCK_VALUES // self._dim), 1)
        floor = np.full((len(queries), 1), -np.inf, np.float32)
        for start in range(0, self._count, block):
            rows = slice(start, min(start + block, self._count))
            estimates = _Estimates(
                centred, query_lengths, self._centred(self._vectors[rows]), self._lengths[rows], self._metric
            )
            passed = estimates.highest >= floor
            if np.count_nonzero(passed) > 2 * k * len(queries):  # The rows so far set no useful bound.
                floor = np.maximum(floor, estimates.kth_lowest(k))
                passed = estimates.highest >= floor
            which, row = np.divmod(np.flatnonzero(passed), passed.shape[1])
            if len(row):
                best = _merged(best, which, self._exact(queries, which, row + start))
                floor = np.maximum(floor, estimates.in_own_terms(best.max(axis=1, keepdims=True)))
        best.sort()
        return best

    def _exact(self, queries: Vectors, which: NDArray[np.intp], rows: NDArray[np.intp]) -> Entries:
        """The reported scores of some pairs. A pair's bits do not depend on the others."""
        sums = pair_sums(queries, which, self._vectors, rows, self._metric.is_distance)
        if self._metric is Metric.COSINE:
            sums /= divisors(self._lengths[rows])
        return entries.pack(self._metric.finished(sums).astype(np.float32), rows, self._metric)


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
