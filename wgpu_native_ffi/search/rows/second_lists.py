"""Chooses a second inverted list for each row, so that a search needs fewer probes to find it.

A query misses a row when the row's *residual*, its difference from its centroid, points towards the query.
So the second residual should point elsewhere. With u the direction of the first, the second centroid c
minimises the *loss* |x - c|^2 + ((x - c) . u)^2. This is the method SOAR, by Sun, Simcha, Dopson, Guo and
Kumar (2023). For cosine, the rows and the centroids are first scaled to norm 1.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import split_slices
from ...compute.engine import Vectors
from ...compute.metrics import Metric, nonzero_divisors
from ..vectors import BLOCK_VALUES, prepare_vectors
from .lists import Labels


class SecondListChooser:
    """Chooses second lists on the host. It keeps the ``centroids``, scaled to norm 1 for cosine."""

    def __init__(self, centroids: Vectors, metric: Metric) -> None:
        self.metric = metric
        self.centroids = prepare_vectors(centroids, metric)
        self.block_rows = max(BLOCK_VALUES // max(centroids.shape), 1)  # The most rows to work on at a time
        # Products lose less to rounding if their factors are measured from the centroids' mean.
        self._centre = self.centroids.mean(axis=0, dtype=np.float64).astype(np.float32)
        self._centred = self.centroids - self._centre
        self._squares = np.einsum("ij,ij->i", self._centred, self._centred)

    def add_second_labels(self, vectors: NDArray[Any], first_labels: Labels) -> Labels:
        """Return the labels of both lists of each of the vectors, as two columns."""
        labels = np.column_stack((first_labels, first_labels))
        with np.errstate(all="ignore"):
            for part in split_slices(len(vectors), self.block_rows):
                labels[part, 1] = self._choose(
                    prepare_vectors(vectors[part], self.metric), first_labels[part]
                )
        return labels

    def _choose(self, vectors: Vectors, first_labels: Labels) -> Labels:
        centred = vectors - self._centre
        residuals = vectors - self.centroids[first_labels]
        directions = residuals / nonzero_divisors(np.linalg.norm(residuals, axis=1))[:, None]

        projections = directions @ self._centred.T
        projections -= np.einsum("ij,ij->i", centred, directions)[:, None]
        losses = np.square(projections, out=projections)
        losses += self._squares  # The term |x|^2 is the same for every centroid, and is left out.
        losses -= 2 * centred @ self._centred.T
        losses[np.arange(len(losses)), first_labels] = np.inf
        return np.asarray(losses.argmin(axis=1))
