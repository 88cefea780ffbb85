"""Runs k-means with NumPy. A search of the centroids assigns the rows, and means are summed in float64."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import split_slices
from ...compute.cpu import norms
from ...compute.engine import Indices, Vectors
from ...compute.metrics import Metric
from ..keys import unpack
from ..protocol import PLAIN_OBJECTIVE, Assignment, Objective
from ..rows.lists import group_by_label
from ..vectors import normalize_centroids
from .searcher import make_centroid_searchers
from .store import HostVectors

# Seeding updates its weights with a pass over the rows once the rejected draws have cost about as much as
# such a pass. That is after MAX_REJECTIONS + REJECTIONS_PER_SEED * (seeds accepted since the last pass).
MAX_REJECTIONS = 64
REJECTIONS_PER_SEED = 4
# The most seeds between two passes. Each draw is compared with all of them, so draws become ever slower.
MAX_SEEDS_PER_PASS = 256


def choose_seeds(store: HostVectors, k: int, random: np.random.Generator) -> Generator[Indices, None, None]:
    """Yield the k rows that k-means++ chooses as the first centroids, some at a time.

    k-means++ draws each row with a *weight*: its squared distance from the nearest seed so far. A pass over
    the rows to update the weights after every seed would be slow. So `_draw_seeds` draws several seeds from
    weights that are out of date, and corrects for that by rejection sampling.
    """
    vectors = store.parts()[0]
    weights = np.full(len(store), np.inf)
    seeds = random.integers(len(vectors), size=1)
    remaining = k - len(seeds)
    while remaining:
        yield seeds
        np.minimum(weights, _assign_rows(store, vectors[seeds])[0], out=weights)
        if weights.any():
            seeds = _draw_seeds(vectors, weights, remaining, random)
        else:  # Every row equals a seed, so any row serves for the rest.
            seeds = np.zeros(remaining, np.intp)
        remaining -= len(seeds)
    yield seeds


def _draw_seeds(
    vectors: NDArray[Any], weights: NDArray[np.float64], max_count: int, random: np.random.Generator
) -> Indices:
    """Draw up to ``max_count`` more seeds, without updating the rows' ``weights``.

    A row is drawn in proportion to its old weight, and accepted with the probability true weight / old
    weight. Its true weight is the smaller of the old one and its squared distance from this call's seeds.
    """
    cumulative_weights = np.cumsum(weights)
    max_count = min(max_count, MAX_SEEDS_PER_PASS)
    seeds: list[int] = []
    rejections = 0
    while len(seeds) < max_count and rejections <= MAX_REJECTIONS + REJECTIONS_PER_SEED * len(seeds):
        # The target is in (0, total], so a row of weight 0 is never drawn.
        target = cumulative_weights[-1] * (1 - random.random())
        row = int(cumulative_weights.searchsorted(target))

        differences = vectors[seeds] - vectors[row].astype(np.float64)  # (seeds, dim)
        nearest_square = np.einsum("ij,ij->i", differences, differences).min(initial=np.inf)
        if nearest_square > random.random() * weights[row]:
            seeds.append(row)
        else:
            rejections += 1
    return np.array(seeds, np.intp)


def iterate_lloyd(
    store: HostVectors, centroids: Vectors, objective: Objective = PLAIN_OBJECTIVE
) -> Generator[Assignment, None, None]:
    """Run Lloyd's iterations without end, and yield the assignment of the rows at the start of each.

    An assignment can be read only until the next one is asked for.
    """
    vectors = store.parts()[0]
    weights = objective.weights
    while True:
        squared_distances, labels = _assign_rows(store, centroids)
        empty_labels = np.flatnonzero(np.bincount(labels, minlength=len(centroids)) == 0)
        inertia = float((squared_distances if weights is None else weights * squared_distances).sum())
        yield Assignment(
            inertia,
            empty_clusters=len(empty_labels),
            read_centroids_and_labels=lambda: (centroids, labels),  # noqa: B023
            read_squared_distances=squared_distances.copy,
        )

        moved = centroids.copy()
        for label, rows in group_by_label(labels):
            moved[label] = _mean_of_rows(store, rows, weights)

        # A centroid with no rows moves to the row that is farthest from its nearest centroid. The distances
        # are then updated, so that the next empty centroid goes somewhere else.
        for label in empty_labels.tolist():
            moved[label] = vectors[squared_distances.argmax()]
            np.minimum(squared_distances, norms(vectors, moved[label]) ** 2, out=squared_distances)
        centroids = normalize_centroids(moved, centroids) if objective.is_spherical else moved


def _mean_of_rows(store: HostVectors, rows: Indices, weights: NDArray[np.float64] | None) -> Any:
    """Return the float64 mean of some rows. ``weights``, if any, has a weight for every row of the store."""
    vectors = store.parts()[0]
    parts = split_slices(len(rows), max(store.tuning.block_pairs // store.dim, 1))
    if weights is None:
        total = sum(vectors[rows[part]].sum(axis=0, dtype=np.float64) for part in parts)
        return total / len(rows)

    relative_weights = weights[rows] / weights[rows].max()
    total = sum((vectors[rows[part]] * relative_weights[part, None]).sum(axis=0) for part in parts)
    return total / relative_weights.sum()


def _assign_rows(
    store: HostVectors, centroids: NDArray[Any]
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return each row's squared distance from its nearest centroid, and the number of that centroid."""
    [searcher] = make_centroid_searchers(store.tuning, centroids, Metric.EUCLIDEAN)
    distances, labels = unpack(searcher.search_nearest(store.parts()[0]), Metric.EUCLIDEAN)
    return np.square(distances, dtype=np.float64), labels
