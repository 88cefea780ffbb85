"""What the screens of both engines share: the error bound of float32, and the rows' centre.

A screen gets a distance from |q|^2 - 2 q.x + |x|^2, whose error grows with the norms. Far from the
origin it would let every row through. So it subtracts a point amid the rows from both rows and queries.
The choice of that centre affects speed only, never a result.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._util.sizes import ceil_div, power_of_two_above
from ..compute.engine import Vectors
from .protocol import VectorStore
from .rows.version import Derived, Version

# Past this dimension a screen's error bound is as wide as the scores' spread, and no screen is used.
MAX_SCREENED_DIM = 16_384
SAMPLE_ROWS = 64  # The centre is chosen from about this many rows.
# Centring costs a little time, so the origin serves until it is this many times the rows' spread away.
FAR = 2.0


class Centre(Derived):
    """It is chosen anew after a compaction, and when the rows have doubled. None stands for the origin."""

    def __init__(self, store: VectorStore, dim: int) -> None:
        self._store = store
        self._dim = dim
        self.point: Vectors | None = None
        self._size_when_chosen = 0

    def _catch_up(self, old: Version | None, new: Version) -> None:
        if old is None or new.size >= 2 * self._size_when_chosen:
            self._move_to(_choose_centre(self._store, self._dim))
            self._size_when_chosen = new.size

    def _move_to(self, point: Vectors | None) -> None:
        self.point = point


def _choose_centre(store: VectorStore, dim: int) -> Vectors | None:
    if not len(store) or dim > MAX_SCREENED_DIM:
        return None
    stride = power_of_two_above(ceil_div(len(store), SAMPLE_ROWS))
    sample = store.gather(np.arange(0, len(store), stride)).astype(np.float64)
    norms = np.linalg.norm(sample, axis=1)
    if np.median(norms) < np.median(np.linalg.norm(sample - np.roll(sample, 1, axis=0), axis=1)):
        return None  # Rows are nearer to the origin than to each other. That is quick to see.
    middle = np.median(sample, axis=0)  # Medians, so that a few outliers do not move it.
    spread = np.median(np.linalg.norm(sample - middle, axis=1))
    is_far = FAR * spread < np.linalg.norm(middle) <= norms.max()
    return middle.astype(np.float32) if is_far else None


class ErrorBound(NamedTuple):
    """How far a screen's score can be from the reported one. docs/error-bounds.md has the derivation."""

    relative_error: float
    absolute_error: float  # From terms below float32's normal range, which become zero


def float32_error(dim: int) -> ErrorBound:
    """A sum of ``dim`` products, in any order, has at most ``dim`` roundings a term.

    The 512 covers the norms, the centring and the reported score's own error.
    """
    return ErrorBound((dim + 512) * 2.0**-23, (dim + 512) * 2.0**-124)
