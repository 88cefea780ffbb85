"""A point amid the rows, which screens subtract from both rows and queries.

A screen gets a distance from |q|^2 - 2 q.x + |x|^2, whose error grows with the norms. Far from the
origin it would let every row through. The choice of centre affects speed only, never a result.
"""

from __future__ import annotations

import numpy as np

from .._util.sizes import ceil_div, power_of_two_above
from .metrics import MAX_SCREENED_DIM
from .protocol import Vectors, VectorStore

SAMPLE_ROWS = 64
# Centring costs a little time, so the origin serves until it is this many times the rows' spread away.
FAR = 2.0


def centre_of(store: VectorStore, dim: int) -> Vectors | None:
    """None stands for the origin. Callers choose anew after a compaction, and when the rows have doubled."""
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
