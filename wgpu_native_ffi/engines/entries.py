"""A hit as one int64, so that one comparison orders by score and then by row. Smaller is better.

The low half is the row. The high half is the cost, a distance or minus a similarity, with the bits of
a negative one turned round so that it sorts as an integer. shaders/parts/entry.wgsl writes the same.
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._util.blocks import slices
from .metrics import Metric

Entries: TypeAlias = NDArray[np.int64]

MOST_ROWS = 2**32 - 1
# Worse than any hit: an entry that does not count.
NO_ENTRY = 2**63 - 1
# Nor does one with the same high half.
LEAST_VOID = NO_ENTRY - MOST_ROWS
# Better than any hit. It marks a query whose list of candidates was too short.
OVERFLOWED = -(2**63)

_CACHED = 2**13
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


def cutoff_at(score: float, metric: Metric) -> int:
    """Above the entries that are as good as ``score``, rounded to float32, and below the rest."""
    # No score is beyond these, and the kernels can still compute with them.
    most = {Metric.EUCLIDEAN: 1e19, Metric.COSINE: 2.0}.get(metric, 1e38)
    with np.errstate(all="ignore"):
        return int(pack(np.array([min(max(score, -most), most)], np.float32), _LOW_HALF, metric)[0])


def unpack(entries: Entries, metric: Metric) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """The scores and the rows."""
    costs = (entries >> _HALF).astype(np.int32)
    scores = costs.view(np.float32) if metric.is_distance else _ZERO - _turned(costs).view(np.float32)
    return scores, entries & _LOW_HALF


def unpack_in_place(entries: Entries, metric: Metric) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """`unpack`, which may spoil ``entries``. For many hits, fresh memory is most of the cost."""
    if entries.size <= _CACHED:
        return unpack(entries, metric)
    scores, flat = np.empty(entries.size, np.float32), entries.reshape(-1)
    for part in slices(len(flat), _CACHED):
        scores[part], flat[part] = unpack(flat[part], metric)
    return scores.reshape(entries.shape), flat.reshape(entries.shape)


def rows_of(entries: Entries) -> NDArray[np.int64]:
    return entries & _LOW_HALF


def _turned(bits: NDArray[np.int32]) -> NDArray[np.int32]:
    return bits ^ (bits >> _SIGN_SHIFT & _MAGNITUDE)
