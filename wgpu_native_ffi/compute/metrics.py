"""The metrics by which two vectors are scored."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError


class Metric(IntEnum):
    """Numbered as in shaders/common/metric.wgsl."""

    EUCLIDEAN = 0
    SQEUCLIDEAN = 1
    COSINE = 2
    DOT = 3

    @classmethod
    def named(cls, name: str) -> Metric:
        if not isinstance(name, str) or name not in NAMES:
            raise InputError(f"metric must be one of {', '.join(map(repr, NAMES))}, not {name!r}.")
        return NAMES[name]

    def __init__(self, number: int) -> None:
        self.is_distance = number <= 1

    def finished(self, sums: NDArray[np.float64]) -> NDArray[np.float64]:
        """Scores from sums of squared differences, or from dot products (of unit vectors, for cosine)."""
        if self is Metric.EUCLIDEAN:
            return np.sqrt(sums)
        return np.clip(sums, -1, 1) if self is Metric.COSINE else sums


NAMES = {metric.name.lower(): metric for metric in Metric} | {"l2": Metric.EUCLIDEAN, "ip": Metric.DOT}


def divisors(norms: NDArray[Any]) -> NDArray[Any]:
    """What to divide by for a cosine, so that a zero vector scores 0."""
    return np.where(norms == 0, norms.dtype.type(1), norms)
