"""A hit as one int64, so that one comparison orders by score and then by row. Smaller is better.

The low half is the row. The high half is the cost, a distance or minus a similarity, with the bits of
a negative one turned round so that it sorts as an integer. shaders/parts/entry.wgsl writes the same.
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from .metrics import Metric

Entries: TypeAlias = NDArray[np.int64]

MOST_ROWS = 2**32 - 1
# Worse than any hit: an entry that does not count.
NO_ENTRY = 2**63 - 1

# Arrays, because on one query's few hits, converting a scalar costs as much as the operation.
_LOW_HALF, _HALF = np.array(MOST_ROWS, np.int64), np.array(32, np.int64)
_MAGNITUDE, _SIGN_SHIFT, _ZERO = (
    np.array(2**31 - 1, np.int32),
    np.array(31, np.int32),
    np.array(0, np.float32),
)


def pack(scores: NDArray[np.float32], rows: NDArray[np.intp], metric: Metric) -> Entries:
    costs = _ZERO + scores if metric.is_distance else _ZERO - scores  # No -0 is left.
    return _turned(costs.view(np.int32)).astype(np.int64) << _HALF | rows


def unpack(entries: Entries, metric: Metric) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """The scores and the rows."""
    costs = (entries >> _HALF).astype(np.int32)
    scores = costs.view(np.float32) if metric.is_distance else _ZERO - _turned(costs).view(np.float32)
    return scores, entries & _LOW_HALF


def _turned(bits: NDArray[np.int32]) -> NDArray[np.int32]:
    return bits ^ (bits >> _SIGN_SHIFT & _MAGNITUDE)
