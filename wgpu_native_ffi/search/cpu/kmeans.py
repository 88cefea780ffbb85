"""k-means with NumPy. Assignment is a search of the centroids, and sums are in float64."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import slices
from ...compute.cpu import norms
from ...compute.engine import Numbers, Vectors
from ...compute.metrics import Metric
from ..keys import unpack
from ..protocol import PLAIN, Assignment, Objective
from ..rows.lists import grouped
from ..vectors import unit_centroids
from .searcher import centroid_searchers
from .store import HostVectors

# So many refused draws, and so many more for each accepted one, cost about as much as a pass over the rows.
MAX_MISSES, MISSES_EACH = 64, 4
# Each draw is compared with those since the last pass.
MAX_DRAWN = 256


def seeds(store: HostVectors, k: int, random: np.random.Generator) -> Generator[Numbers, None, None]:
    """k-means++ by rejection sampling. A pass over the rows for each seed would be slow.

    So draws go by weights that are out of date, and one is accepted by the ratio of its true weight to that.
    """
    vectors, weights = store.parts()[0], np.full(len(store), np.inf)
    chosen = random.integers(len(vectors), size=1)
    while k := k - len(chosen):
        yield chosen
        np.minimum(weights, _nearest(store, vectors[chosen])[0], out=weights)
        chosen = _drawn(vectors, weights, k, random) if weights.any() else np.zeros(k, np.intp)
    yield chosen


def lloyd(
    store: HostVectors, centroids: Vectors, objective: Objective = PLAIN
) -> Generator[Assignment, None, None]:
    vectors, weights = store.parts()[0], objective.weights
    while True:
        squares, labels = _nearest(store, centroids)
        empty = np.flatnonzero(np.bincount(labels, minlength=len(centroids)) == 0)
        inertia = float((squares if weights is None else weights * squares).sum())
        yield Assignment(inertia, len(empty), lambda: (centroids, labels), squares.copy)  # noqa: B023
        moved = centroids.copy()
        for label, rows in grouped(labels):
            moved[label] = _mean(store, rows, weights)
        for label in empty.tolist():
            moved[label] = vectors[squares.argmax()]
            np.minimum(squares, norms(vectors, moved[label]) ** 2, out=squares)
        centroids = unit_centroids(moved, centroids) if objective.is_spherical else moved


def _mean(store: HostVectors, rows: Numbers, weights: NDArray[np.float64] | None) -> Any:
    vectors, parts = store.parts()[0], slices(len(rows), store.tuning.block_pairs // store.dim or 1)
    if weights is None:
        return sum(vectors[rows[part]].sum(axis=0, dtype=np.float64) for part in parts) / len(rows)
    own = weights[rows] / weights[rows].max()
    return sum((vectors[rows[part]] * own[part, None]).sum(axis=0) for part in parts) / own.sum()


def _nearest(store: HostVectors, centroids: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """For each row, the squared distance and the number of the nearest centroid."""
    [searcher] = centroid_searchers(store.tuning, centroids, Metric.EUCLIDEAN)
    distances, labels = unpack(searcher.nearest(store.parts()[0]), Metric.EUCLIDEAN)
    return np.square(distances, dtype=np.float64), labels


def _drawn(
    vectors: NDArray[Any], weights: NDArray[np.float64], count: int, random: np.random.Generator
) -> Numbers:
    ends, misses = np.cumsum(weights), 0
    rows: list[int] = []
    while len(rows) < min(count, MAX_DRAWN) and misses <= MAX_MISSES + MISSES_EACH * len(rows):
        row = int(ends.searchsorted(ends[-1] * (1 - random.random())))
        differences = vectors[rows] - vectors[row].astype(np.float64)
        weight = np.einsum("ij,ij->i", differences, differences).min(initial=np.inf)
        if weight > random.random() * weights[row]:
            rows.append(row)
        else:
            misses += 1
    return np.array(rows, np.intp)
