"""The metrics, and how far float32 arithmetic can stray when it computes them."""

from __future__ import annotations

from enum import IntEnum

from ..errors import InputError


class Metric(IntEnum):
    """Numbered as in shaders/parts/metric.wgsl."""

    EUCLIDEAN = 0
    SQEUCLIDEAN = 1
    COSINE = 2
    DOT = 3

    @classmethod
    def named(cls, name: str) -> Metric:
        known = {metric.name.lower(): metric for metric in cls} | {"l2": cls.EUCLIDEAN}
        if not isinstance(name, str) or name not in known:
            raise InputError(f"metric must be one of {', '.join(map(repr, known))}, not {name!r}.")
        return known[name]

    @property
    def is_distance(self) -> bool:
        return self <= Metric.SQEUCLIDEAN


def screen_slack(dim: int) -> float:
    """Bounds the relative gap between a float32 matrix product's score and the reported one.

    A sum of ``dim`` products, in any order, has at most ``dim`` roundings a term. The 512 covers the
    lengths, the centring and the reported score's own error. docs/search.md has the derivation.
    """
    return (dim + 512) * 2.0**-23


def screen_underflow(dim: int) -> float:
    """Bounds what is lost when terms below float32's normal range become zero."""
    return (dim + 512) * 2.0**-124
