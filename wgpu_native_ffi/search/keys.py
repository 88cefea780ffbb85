"""Packed keys: a hit as one int64, so that one comparison orders hits by score and then by row.

A smaller key is a better hit. The low 32 bits are the row's number. The high 32 bits are the *cost*, which is
a distance or minus a similarity, as a float32 in sortable form: a negative cost has all its bits but the sign
inverted, so that costs sort as signed integers do. shaders/search/key.wgsl writes the same format.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._util.blocks import split_slices
from ..compute.metrics import Metric

Keys: TypeAlias = NDArray[np.int64]

# The most rows in an index, since a row's number must fit the low half of a key.
MAX_ROWS = 2**32 - 1
# The empty key, which is worse than any hit. It fills the places for which there is no hit.
NO_KEY = 2**63 - 1
# Every key from this one up has the same high half as `NO_KEY`, and counts as empty too.
MIN_EMPTY_KEY = NO_KEY - MAX_ROWS
# A key that is better than any hit. It marks a query whose screen has failed.
OVERFLOWED = -(2**63)

# How many keys are unpacked at a time, so that the temporary arrays stay in the CPU's cache.
_UNPACK_BLOCK_KEYS = 2**13

# These are 0-D arrays, because on one query's few hits, converting a scalar costs as much as the operation.
_ROW_MASK = np.array(MAX_ROWS, np.int64)
_COST_SHIFT = np.array(32, np.int64)
_MAGNITUDE_MASK = np.array(2**31 - 1, np.int32)
_SIGN_SHIFT = np.array(31, np.int32)
_ZERO = np.array(0, np.float32)


def pack(scores: NDArray[np.float32], rows: NDArray[np.intp], metric: Metric) -> Keys:
    """Return the keys of hits with these scores and row numbers."""
    # Adding to 0, or subtracting from it, turns -0 into 0, so that equal scores get equal bits.
    costs = _ZERO + scores if metric.is_distance else _ZERO - scores
    return (_flip_negatives(costs.view(np.int32)).astype(np.int64) << _COST_SHIFT) | rows


def cutoff_for_score(score: float, metric: Metric) -> int:
    """Return a *cutoff*: a key such that the hits at least as good as ``score`` are those with smaller keys.

    ``score`` is rounded to float32 first.
    """
    # No score is beyond these limits, and the kernels can still compute with them.
    limit = {Metric.EUCLIDEAN: 1e19, Metric.COSINE: 2.0}.get(metric, 1e38)
    clamped = min(max(score, -limit), limit)
    with np.errstate(all="ignore"):
        # No row has so high a number, so hits with exactly this score have smaller keys too.
        return int(pack(np.array([clamped], np.float32), rows=_ROW_MASK, metric=metric)[0])


def unpack(keys: Keys, metric: Metric) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Return the keys' scores and row numbers."""
    cost_bits = (keys >> _COST_SHIFT).astype(np.int32)
    if metric.is_distance:  # A distance is never negative, so its bits are stored unchanged.
        return cost_bits.view(np.float32), keys & _ROW_MASK
    return _ZERO - _flip_negatives(cost_bits).view(np.float32), keys & _ROW_MASK


def unpack_in_place(keys: Keys, metric: Metric) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Return the keys' scores and row numbers, where the row numbers may overwrite ``keys``.

    For many hits this is faster than `unpack`, whose cost is mostly that of getting fresh memory.
    """
    if keys.size <= _UNPACK_BLOCK_KEYS:
        return unpack(keys, metric)

    scores = np.empty(keys.size, np.float32)
    flat_keys = keys.reshape(-1)
    for part in split_slices(len(flat_keys), _UNPACK_BLOCK_KEYS):
        scores[part], flat_keys[part] = unpack(flat_keys[part], metric)
    return scores.reshape(keys.shape), flat_keys.reshape(keys.shape)


def unpack_one(keys: Keys, metric: Metric) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Return the scores and row numbers of one query's sorted keys.

    For so few keys, the number of NumPy calls is the whole cost, and this makes fewer than `unpack`.
    """
    # The shortcut below cannot unpack a similarity of 0 or less. If there is one, the last key is 0 or more.
    if not keys.size or (not metric.is_distance and keys.item(-1) >= 0):
        return unpack(keys, metric)

    cost_bits = keys.view(np.int32)[..., 1::2]  # These are the high halves, as the host is little-endian.
    # A positive similarity is stored with all its bits inverted.
    score_bits = cost_bits.copy() if metric.is_distance else ~cost_bits
    return score_bits.view(np.float32), keys & _ROW_MASK


def threshold_bits(cutoff: Any) -> Any:
    """Return the score of a cutoff, or of each in an array, in the shaders' sortable form.

    That is an unsigned integer, where larger is better.
    """
    cost_bits = cutoff >> 32
    return (cost_bits ^ (2**31 - 1)) % 2**32


def rows_of(keys: Keys) -> NDArray[np.int64]:
    """Return the keys' row numbers."""
    return keys & _ROW_MASK


def _flip_negatives(bits: NDArray[np.int32]) -> NDArray[np.int32]:
    """Convert float32 bits to their sortable form, or back, by inverting the magnitudes of negative ones."""
    return bits ^ ((bits >> _SIGN_SHIFT) & _MAGNITUDE_MASK)
