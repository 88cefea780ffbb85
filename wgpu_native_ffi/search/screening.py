"""What the screens of both engines share: the rows' centre, and the error bound of float32.

A screen is cheap arithmetic with a known error bound, which rules rows out before they get exact scores. It
computes a squared distance as |q|^2 - 2 q.x + |x|^2, whose rounding error grows with the norms. On data far
from the origin, the bound would be so wide that every row passed. So the screen subtracts a *centre*, a point
amid the rows, from both rows and queries. The choice of the centre affects only speed, never a result.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._util.sizes import ceil_div, power_of_two_at_least
from ..compute.engine import Vectors
from .protocol import VectorStore
from .rows.version import Derived, Version

# Above this dimension, a screen's error bound is as wide as the spread of the scores, so no screen is used.
MAX_SCREENED_DIM = 16_384
# The centre is chosen from a sample of about this many rows.
CENTRE_SAMPLE_ROWS = 64
# Centring costs a little time, so the origin serves as the centre until the rows are farther from it than
# this many times their spread.
MAX_ORIGIN_DISTANCE_IN_SPREADS = 2.0
# The roundings that the error bound allows beyond those of the dot product. They cover the norms, the
# centring and the reported score's own error.
EXTRA_ROUNDINGS = 512


class Centre(Derived):
    """Keeps the centre of a store's rows in ``point``, where None stands for the origin.

    The centre is chosen anew after a compaction, and whenever the number of rows has doubled.
    """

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
        """Set the centre. The WebGPU engine overrides this to keep a copy on the device."""
        self.point = point


def _choose_centre(store: VectorStore, dim: int) -> Vectors | None:
    """Return the median of a sample of the rows, or None if the origin is good enough."""
    if not len(store) or dim > MAX_SCREENED_DIM:
        return None
    stride = power_of_two_at_least(ceil_div(len(store), CENTRE_SAMPLE_ROWS))
    sample = store.gather(np.arange(0, len(store), stride)).astype(np.float64)

    # A quick test first: rows that are nearer to the origin than to each other need no centre.
    norms = np.linalg.norm(sample, axis=1)
    distances_between_rows = np.linalg.norm(sample - np.roll(sample, 1, axis=0), axis=1)
    if np.median(norms) < np.median(distances_between_rows):
        return None

    # Medians are used so that a few outliers do not move the centre.
    centre = np.median(sample, axis=0)
    spread = np.median(np.linalg.norm(sample - centre, axis=1))
    centre_norm = np.linalg.norm(centre)
    is_far_from_origin = centre_norm > MAX_ORIGIN_DISTANCE_IN_SPREADS * spread
    # Each dimension has its own median, so the centre can be longer than any row, and even exceed MAX_NORM.
    is_within_row_norms = centre_norm <= norms.max()
    if is_far_from_origin and is_within_row_norms:
        return centre.astype(np.float32)
    return None


class ErrorBound(NamedTuple):
    """How far a screen's score can be from the reported one. docs/error-bounds.md has the derivation."""

    relative_error: float  # As a fraction of |q||x|, or for a squared distance, of |q|^2 + |x|^2
    absolute_error: float  # From terms below float32's normal range, which become zero


def float32_error_bound(dim: int) -> ErrorBound:
    """Return the error bound of a float32 screen on vectors of ``dim`` dimensions."""
    # In a sum of ``dim`` products, in any order, each term is rounded at most ``dim`` times.
    roundings = dim + EXTRA_ROUNDINGS
    return ErrorBound(roundings * 2.0**-23, roundings * 2.0**-124)
