"""Packed keys: a hit as one int64, so that one comparison orders by score and then by row. Smaller is better.

The low half is the row. The high half is the cost, a distance or minus a similarity, as sortable bits: a
negative cost's are inverted, so that it sorts as an integer. shaders/search/key.wgsl writes the same.
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._util.blocks import slices
from ..compute.metrics import Metric

Keys: TypeAlias = NDArray[np.int64]

MAX_ROWS = 2**32 - 1
# Worse than any hit: an empty key.
NO_KEY = 2**63 - 1
# So is any key with the same high half.
MIN_EMPTY_KEY = NO_KEY - MAX_ROWS
# Better than any hit. It marks a query whose screen has failed.
OVERFLOWED = -(2**63)

_CACHED = 2**13
# Arrays, because on one query's few hits, converting a scalar costs as much as the operation.
_LOW_HALF, _HALF = np.array(MAX_ROWS, np.int64), np.array(32, np.int64)
_MAGNITUDE, _SIGN_SHIFT = np.array(2**31 - 1, np.int32), np.array(31, np.int32)
_ZERO = np.array(0, np.float32)


def pack(scores: NDArray[np.float32], rows: NDArray[np.intp], metric: Metric) -> Keys:
    costs = _ZERO + scores if metric.is_distance else _ZERO - scores  # No -0 is left.
    return _sortable(costs.view(np.int32)).astype(np.int64) << _HALF | rows


def cutoff_at(score: float, metric: Metric) -> int:
    """Above the keys that are as good as ``score``, rounded to float32, and below the rest."""
    # No score is beyond these, and the kernels can still compute with them.
    limit = {Metric.EUCLIDEAN: 1e19, Metric.COSINE: 2.0}.get(metric, 1e38)
    with np.errstate(all="ignore"):
        return int(pack(np.array([min(max(score, -limit), limit)], np.float32), _LOW_HALF, metric)[0])


def unpack(keys: Keys, metric: Metric) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """The scores and the rows."""
    costs = (keys >> _HALF).astype(np.int32)
    scores = costs.view(np.float32) if metric.is_distance else _ZERO - _sortable(costs).view(np.float32)
    return scores, keys & _LOW_HALF


def unpack_in_place(keys: Keys, metric: Metric) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """`unpack`, which may overwrite ``keys``. For many hits, fresh memory is most of the cost."""
    if keys.size <= _CACHED:
        return unpack(keys, metric)
    scores, flat = np.empty(keys.size, np.float32), keys.reshape(-1)
    for part in slices(len(flat), _CACHED):
        scores[part], flat[part] = unpack(flat[part], metric)
    return scores.reshape(keys.shape), flat.reshape(keys.shape)


def unpack_one(keys: Keys, metric: Metric) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """`unpack` for one query's sorted keys, where the number of NumPy calls is the whole cost."""
    if not keys.size or (not metric.is_distance and keys.item(-1) >= 0):
        return unpack(keys, metric)
    costs = keys.view(np.int32)[..., 1::2]  # Little-endian. A positive similarity's bits are inverted.
    return (costs.copy() if metric.is_distance else ~costs).view(np.float32), keys & _LOW_HALF


def threshold_bits(cutoff: int) -> int:
    """The cutoff's score as the shaders' sortable bits, where larger is better."""
    return (cutoff >> 32 ^ 2**31 - 1) % 2**32


def rows_of(keys: Keys) -> NDArray[np.int64]:
    return keys & _LOW_HALF


def _sortable(bits: NDArray[np.int32]) -> NDArray[np.int32]:
    return bits ^ (bits >> _SIGN_SHIFT & _MAGNITUDE)
