"""The metrics by which two vectors are scored."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError


class Metric(IntEnum):
    """A way to score a pair of vectors. The numbers must match those in shaders/common/metric.wgsl."""

    EUCLIDEAN = 0
    SQEUCLIDEAN = 1
    COSINE = 2
    DOT = 3

    @classmethod
    def from_name(cls, name: str) -> Metric:
        """Return the metric that a user's ``metric=`` argument names."""
        if not isinstance(name, str) or name not in METRICS_BY_NAME:
            raise InputError(f"metric must be one of {', '.join(map(repr, METRICS_BY_NAME))}, not {name!r}.")
        return METRICS_BY_NAME[name]

    def __init__(self, number: int) -> None:
        # EUCLIDEAN and SQEUCLIDEAN are distances, for which lower is better. The others are similarities.
        self.is_distance = number <= 1

    def scores_from_sums(self, sums: NDArray[np.float64]) -> NDArray[np.float64]:
        """Turn sums into scores.

        For a distance, the sums are of squared differences. Otherwise they are dot products, which for cosine
        must be of unit vectors.
        """
        if self is Metric.EUCLIDEAN:
            return np.sqrt(sums)
        if self is Metric.COSINE:
            return np.clip(sums, -1, 1)
        return sums


_ALIASES = {"l2": Metric.EUCLIDEAN, "ip": Metric.DOT}
# Each name that ``metric=`` accepts, and its metric.
METRICS_BY_NAME = {metric.name.lower(): metric for metric in Metric} | _ALIASES


def nonzero_divisors(norms: NDArray[Any]) -> NDArray[Any]:
    """Replace each norm of 0 by 1, so that dividing by the norms gives a zero vector a cosine of 0."""
    return np.where(norms == 0, norms.dtype.type(1), norms)
