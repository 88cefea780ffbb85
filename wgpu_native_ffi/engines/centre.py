"""A point amid the rows, for screens to measure from.

A screen gets a distance from |q|^2 - 2 q.x + |x|^2, whose error grows with the lengths. Far from the
origin it would let every row through. The choice of centre affects speed only, never a result.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.sizes import ceil_div, power_of_two_above
from .protocol import Numbers, Vectors

SAMPLE_ROWS = 64
# Centring costs a little time, so the origin serves until it is this many times the rows' spread away.
FAR = 2.0
# Past this dimension the screen's error bound is as wide as the scores' spread, and it is not used.
MOST_SCREENED_DIM = 16_384


@dataclass(frozen=True)
class Centre:
    """``point`` is None for the origin. It is chosen anew whenever the rows have doubled."""

    point: Vectors | None = None
    _sample: Vectors | None = None
    _stride: int = 1
    _chosen_at: int = 0
    _count: int = 0

    @staticmethod
    def of(count: int, gather: Callable[[Numbers], NDArray[Any]]) -> Centre:
        """For rows that are held already."""
        stride = power_of_two_above(ceil_div(count, SAMPLE_ROWS))
        sample = Centre().after(gather(np.arange(0, count, stride))) if count else Centre()
        return Centre(sample.point, sample._sample, stride, count, count)

    def after(self, added: NDArray[Any]) -> Centre:
        """The centre once ``added`` has joined the rows."""
        if added.shape[1] > MOST_SCREENED_DIM:
            return self
        total, stride = self._count + len(added), self._stride
        while total > stride * SAMPLE_ROWS:
            stride *= 2
        sample = np.array(added[-self._count % stride :: stride], np.float32)
        if self._sample is not None:
            sample = np.concatenate((self._sample[:: stride // self._stride], sample))
        if total < 2 * self._chosen_at:
            return Centre(self.point, sample, stride, self._chosen_at, total)
        # Medians, so that a few wild rows do not move it.
        middle = np.median(sample, axis=0).astype(np.float64)
        spread = np.median(np.linalg.norm(sample - middle, axis=1))
        far = FAR * spread < np.linalg.norm(middle) <= np.linalg.norm(sample.astype(np.float64), axis=1).max()
        return Centre(middle.astype(np.float32) if far else None, sample, stride, total, total)
