"""A hit as one integer, so that one comparison orders by score and then by row.

The layout is that of shaders/parts/entry.wgsl: the score's rank above the row's complement. Larger is
better, and an entry of rank 0 does not count.
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from .metrics import Metric

Entries: TypeAlias = NDArray[np.uint64]

MOST_ROWS = 2**32 - 1
LEAST_ENTRY = np.uint64(2**32)

_SIGN = np.int32(-(2**31))
_ZERO = np.float32(0)


def pack(scores: NDArray[np.float32], rows: NDArray[np.intp], metric: Metric) -> Entries:
    bits = (_ZERO - scores if metric.is_distance else _ZERO + scores).view(np.int32)  # No -0 is left.
    halves = np.empty((*scores.shape, 2), np.int32)
    halves[..., 0] = ~rows
    halves[..., 1] = bits ^ (bits >> 31 | _SIGN)
    return halves.view(np.uint64)[..., 0]


def unpack(entries: Entries, metric: Metric) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """The scores and rows of a contiguous table of entries."""
    flipped = ~entries.view(np.uint32)
    bits = flipped[:, 1::2].view(np.int32)
    # A flipped rank is the rank of minus the merit, which is the score itself for a distance.
    costs = (bits ^ (~bits >> 31 | _SIGN)).view(np.float32)
    return _ZERO + costs if metric.is_distance else _ZERO - costs, flipped[:, ::2].astype(np.int64)
