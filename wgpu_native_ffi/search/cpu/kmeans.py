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
from ..tuning import EngineTuning
from ..vectors import normalize_centroids
from .searcher import make_centroid_searchers
from .store import HostVectors


def find_nearest(
    store: HostVectors, rows: Indices, vectors: Vectors
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Do the work of `Engine.find_nearest`, a block of rows at a time."""
    parts = split_slices(len(rows), max(store.tuning.block_values // store.dim, 1))
    results = [_assign_rows(store.tuning, store.gather(rows[part]), vectors) for part in parts]
    squared_distances, labels = zip(*results, strict=True)
    return np.concatenate(squared_distances), np.concatenate(labels)


def iterate_lloyd(
    store: HostVectors, centroids: Vectors, objective: Objective = PLAIN_OBJECTIVE
) -> Generator[Assignment, None, None]:
    """Run Lloyd's iterations without end, and yield the assignment of the rows at the start of each.

    An assignment can be read only until the next one is asked for.
    """
    vectors = store.parts()[0]
    weights = objective.weights
    while True:
        squared_distances, labels = _assign_rows(store.tuning, vectors, centroids)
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
    tuning: EngineTuning, rows: NDArray[Any], centroids: NDArray[Any]
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return each row's squared distance from its nearest centroid, and the number of that centroid."""
    [searcher] = make_centroid_searchers(tuning, centroids, Metric.EUCLIDEAN)
    distances, labels = unpack(searcher.search_nearest(rows), Metric.EUCLIDEAN)
    return np.square(distances, dtype=np.float64), labels
