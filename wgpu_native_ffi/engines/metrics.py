"""The metrics, and how far float32 arithmetic can stray when it computes them."""

from __future__ import annotations

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError

# Past this dimension a screen's error bound is as wide as the scores' spread, and no screen is used.
MAX_SCREENED_DIM = 16_384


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

    @property
    def for_lists(self) -> Metric:
        """What makes a centroid a row's nearest. By dot product, the longest would get every row."""
        return Metric.SQEUCLIDEAN if self is Metric.DOT else self

    def finished(self, sums: NDArray[np.float64]) -> NDArray[np.float64]:
        """Scores from sums of squared differences, or from dot products (of unit vectors, for cosine)."""
        if self is Metric.EUCLIDEAN:
            return np.sqrt(sums)
        return np.clip(sums, -1, 1) if self is Metric.COSINE else sums


NAMES = {metric.name.lower(): metric for metric in Metric} | {"l2": Metric.EUCLIDEAN, "ip": Metric.DOT}


def divisors(norms: NDArray[Any]) -> NDArray[Any]:
    """What to divide by for a cosine, so that a zero vector scores 0."""
    return np.where(norms == 0, norms.dtype.type(1), norms)


class ErrorBound(NamedTuple):
    """How far a screen's score can be from the reported one. docs/architecture.md has the derivation."""

    relative_error: float
    absolute_error: float  # From terms below float32's normal range, which become zero


def float32_error(dim: int) -> ErrorBound:
    """A sum of ``dim`` products, in any order, has at most ``dim`` roundings a term.

    The 512 covers the norms, the centring and the reported score's own error.
    """
    return ErrorBound((dim + 512) * 2.0**-23, (dim + 512) * 2.0**-124)
