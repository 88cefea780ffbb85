"""The metrics, and how far float32 arithmetic can stray when it computes them."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError


class Metric(IntEnum):
    """Numbered as in shaders/parts/metric.wgsl."""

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


NAMES = {metric.name.lower(): metric for metric in Metric} | {"l2": Metric.EUCLIDEAN}


def divisors(lengths: NDArray[Any]) -> NDArray[Any]:
    """What to divide by for a cosine, so that a zero vector scores 0."""
    return np.where(lengths == 0, lengths.dtype.type(1), lengths)


def screen_slack(dim: int) -> float:
    """Bounds the relative gap between a float32 matrix product's score and the reported one.

    A sum of ``dim`` products, in any order, has at most ``dim`` roundings a term. The 512 covers the
    lengths, the centring and the reported score's own error. docs/search.md has the derivation.
    """
    return (dim + 512) * 2.0**-23


def screen_underflow(dim: int, int8: bool = False) -> float:
    """Bounds what is lost when terms below float32's normal range become zero."""
    return (dim + 512) * 2.0 ** (-110 if int8 else -124)  # Scales are multiplied by up to 127 squared.
