"""Queries and centroids in the form that both engines score."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .metrics import Metric
from .protocol import Vectors

_FLOAT32 = np.dtype(np.float32)
_UNDERFLOWING = 1e-20  # Under this squared norm, float32 may have lost some of the squares.


def prepared(queries: NDArray[Any], metric: Metric) -> Vectors:
    """Contiguous float32, and of norm 1 or 0 for cosine."""
    if queries.dtype is not _FLOAT32 or not queries.flags.c_contiguous:
        with np.errstate(all="ignore"):
            queries = np.ascontiguousarray(queries, np.float32)
    if metric is not Metric.COSINE:
        return queries
    with np.errstate(all="ignore"):
        return _unit(queries)


def unit_centroids(means: Vectors, before: Vectors) -> Vectors:
    """Scaled to norm 1. A mean of 0 has no direction, so that centroid stays as it was ``before``."""
    return np.where(means.any(axis=1, keepdims=True), prepared(means, Metric.COSINE), before)


def _unit(queries: Vectors) -> Vectors:
    # A sum along contiguous rows gives a query the same bits in any batch.
    unit = np.square(queries)
    squares = np.add.reduce(unit, axis=1, keepdims=True)
    np.divide(queries, np.sqrt(squares), out=unit)
    if np.minimum.reduce(squares, axis=None) < _UNDERFLOWING:
        tiny = squares[:, 0] < _UNDERFLOWING
        wide = queries[tiny].astype(np.float64)
        unit[tiny] = wide / np.sqrt(np.add.reduce(wide * wide, axis=1, keepdims=True) + 1e-300)  # 0 stays 0.
    return unit
