"""k-means with NumPy. Assignment is a search of the centroids, and sums are in float64."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import slices
from .. import entries
from ..labels import grouped
from ..metrics import Metric
from ..protocol import Numbers, Vectors
from .exact import lengths
from .rows import BLOCK_PAIRS, NumpyRows

# So many refused draws, and so many more for each accepted one, cost about as much as a pass over the rows.
MOST_MISSES, MISSES_EACH = 64, 4
# Each draw is compared with those since the last pass.
MOST_DRAWN = 256


class NumpyClustering:
    def __init__(self, rows: NumpyRows) -> None:
        self.rows = rows

    def _nearest(self, vectors: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """For each row, the squared distance and the number of the nearest of ``vectors``."""
        others = NumpyRows.holding(vectors)
        others.make_ready(Metric.EUCLIDEAN)
        distances, labels = entries.unpack(others.best(self.rows.parts()[0], 1)[:, 0], Metric.EUCLIDEAN)
        return np.square(distances, dtype=np.float64), labels

    def seeds(self, k: int, random: np.random.Generator) -> Generator[Numbers, None, None]:
        """A pass over the rows for each seed would be slow, so draws go by weights that are out of date.

        A draw is then accepted by the ratio of its true weight to that one, which gives the same chances.
        """
        vectors, weights = self.rows.parts()[0], np.full(len(self.rows), np.inf)
        chosen = random.integers(len(vectors), size=1)
        while k := k - len(chosen):
            yield chosen
            np.minimum(weights, self._nearest(vectors[chosen])[0], out=weights)
            chosen = (
                _drawn(vectors, weights, min(k, MOST_DRAWN), random)
                if weights.any()
                else np.zeros(k, np.intp)
            )
        yield chosen

    def start(self, centroids: Vectors) -> None:
        self._centroids = centroids.copy()

    def assign(self) -> tuple[float, int]:
        self._squares, self._labels = self._nearest(self._centroids)
        self._empty = np.flatnonzero(np.bincount(self._labels, minlength=len(self._centroids)) == 0)
        return float(self._squares.sum()), len(self._empty)

    def move(self) -> None:
        vectors = self.rows.parts()[0]
        for label, rows in grouped(self._labels):
            parts = slices(len(rows), BLOCK_PAIRS // vectors.shape[1] or 1)
            total = sum(vectors[rows[part]].sum(axis=0, dtype=np.float64) for part in parts)
            self._centroids[label] = total / len(rows)
        for label in self._empty.tolist():
            self._centroids[label] = vectors[self._squares.argmax()]
            np.minimum(self._squares, lengths(vectors, self._centroids[label]) ** 2, out=self._squares)

    def result(self) -> tuple[Vectors, NDArray[np.int64]]:
        return self._centroids, self._labels

    def close(self) -> None:
        self.rows.close()


def _drawn(
    vectors: NDArray[Any], weights: NDArray[np.float64], most: int, random: np.random.Generator
) -> Numbers:
    ends, misses = np.cumsum(weights), 0
    rows: list[int] = []
    while len(rows) < most and misses <= MOST_MISSES + MISSES_EACH * len(rows):
        row = int(ends.searchsorted(ends[-1] * (1 - random.random())))
        differences = vectors[rows] - vectors[row].astype(np.float64)
        if (
            np.einsum("ij,ij->i", differences, differences).min(initial=np.inf)
            > random.random() * weights[row]
        ):
            rows.append(row)
        else:
            misses += 1
    return np.array(rows, np.intp)
