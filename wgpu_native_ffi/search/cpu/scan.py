"""Top-k for one query. It screens and rescores as screen.py does, in as few NumPy calls as it can.

The rows of many inverted lists fill one array of scores, and what depends on the query alone is a float.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import slices
from ...compute.engine import Vectors
from ...compute.metrics import Metric, divisors
from ..keys import NO_KEY, unpack
from ..request import SearchRequest
from ..screening import float32_error
from .screen import BatchTopK, NormedRows, rescore
from .store import Selection, picked, split

# With more candidates than this beyond 2 k, it pays to screen them again with `BatchTopK`, whose bounds
# are tighter for float16 and far from the origin.
MAX_SPARE = 512
GROUPS_PER_HIT = 16  # So few of the top k share a group. See `_reached_by`.
_LOWEST, _HALF = float(np.finfo(np.float32).min), np.array(0.5, np.float32)

# From this dimension on, a call of BLAS for each row costs less than it gains: see `_float32_dots`.
MIN_ROW_BY_ROW_DIM = 96
CACHED_BYTES = 2**20  # Of the rows that are copied or converted at a time

# Arrays, because converting a scalar costs as much as the operation on a short list.
_THREE, _SIXTEEN, _EXPONENTS = np.array(3, np.int16), np.array(16, np.int32), np.array(0x7000_7000, np.int32)
# NumPy 1 has no vecdot, but does the same for a stack of matrices.
_vecdot: Any = getattr(np, "vecdot", lambda rows, query, out: np.matmul(rows[:, None], query, out[:, None]))


class SingleTopK:
    """``keys`` has the query's top k among the rows that have been added, sorted. ``query`` is 1 x dim."""

    def __init__(self, rows: NormedRows, query: Vectors, request: SearchRequest) -> None:
        self.keys = np.empty(request.k, np.int64)
        self.keys.fill(request.cutoff)
        self._rows, self._query, self._request = rows, query, request
        self._centred = rows.centred(query)[0]
        wide = self._centred.astype(np.float64)
        self._square = float(wide.dot(wide))
        self._relative = float32_error(len(wide)).relative_error
        self._slope, self._margin = dot_error(rows.store.array, math.sqrt(self._square))
        self._offset = 0.0
        if rows.centre is not None:
            # Centring the rows would take another pass. So the scores include q'.c, and its error.
            self._offset = float(wide.dot(rows.centre))
            self._margin += self._slope * float(np.linalg.norm(rows.centre))

    def add(self, blocks: Sequence[Selection], flags: NDArray[np.bool_] | None) -> None:
        """Screen some blocks of slots. Of all the rows, only those flagged count."""
        rows, request = self._rows, self._request
        numbers = self.candidates(blocks, flags)
        if len(numbers) > 2 * request.k + MAX_SPARE:
            top_k = BatchTopK(rows, self._query, request)
            top_k.keys[0] = self.keys
            for part in slices(len(numbers), rows.block_size):
                top_k.add(rows.store.slots_of(numbers[part]), None, slice(None))
            self.keys = np.sort(top_k.keys[0])
        elif len(numbers):
            which = np.zeros(len(numbers), np.intp)
            found = rescore(self._query, which, rows.store, numbers, rows.norms, request.metric)
            keys = np.concatenate((self.keys, found))
            keys.sort()
            self.keys = keys[: request.k]

    def candidates(self, blocks: Sequence[Selection], flags: NDArray[np.bool_] | None) -> NDArray[Any]:
        """The rows of the blocks that may be in the top k."""
        store, k = self._rows.store, self._request.k
        if len(blocks) == 1:
            norms, numbers = self._rows.norms[blocks[0]], store.rows_at(blocks[0])
        else:
            norms = np.concatenate([self._rows.norms[block] for block in blocks])
            numbers = np.concatenate([store.rows_at(block) for block in blocks])
        if not len(norms):
            return np.empty(0, np.intp)
        scores, errors, margin = self._estimates(blocks, norms)
        if flags is not None:
            np.copyto(scores, -np.inf, where=~flags[numbers])
        upper, threshold = scores + errors, _LOWEST
        if self.keys[-1] != NO_KEY:
            threshold = max(self._kth_score() - margin, threshold)
            if len(places := (upper >= threshold).nonzero()[0]) <= 2 * k:
                return picked(numbers, places)
        if len(scores) > k:  # The lower bounds give a threshold too.
            scores -= errors
            threshold = max(_reached_by(k, scores) - 2 * margin, threshold)
        return picked(numbers, (upper >= threshold).nonzero()[0])

    def _estimates(self, blocks: Sequence[Selection], norms: Vectors) -> tuple[Vectors, Vectors, float]:
        """Each row's score and error bound, and the part of that bound which all rows share.

        A score is a similarity, or (|q'|^2 - squared distance) / 2 + q'.c, for the centre c and q' = q - c.
        """
        metric = self._request.metric
        scores = dots(self._rows.store.array, blocks, self._centred, len(norms))
        if metric is Metric.COSINE:
            norms = norms if norms[norms.argmin()] else divisors(norms)
            scores /= norms
            return scores, self._margin / norms, self._slope
        errors = norms * self._slope
        if metric is Metric.DOT:
            return scores, errors, self._margin
        halves = norms * norms
        halves *= _HALF
        scores -= halves
        halves *= self._relative
        errors += halves
        return scores, errors, self._margin + 0.5 * self._relative * self._square

    def _kth_score(self) -> float:
        """Of the hits so far, in the terms of `_estimates`."""
        metric = self._request.metric
        score = float(unpack(self.keys[-1:], metric)[0][0])
        if not metric.is_distance:
            return score
        square = score * score if metric is Metric.EUCLIDEAN else score
        return 0.5 * (self._square - square) + self._offset


def _reached_by(k: int, values: Vectors) -> float:
    """The k-th largest value, or one a little below it. It may reorder them.

    A partition can take 20 times as long as a maximum, so it gets only the maxima of groups of the values.
    """
    if (depth := len(values) // (GROUPS_PER_HIT * k)) > 1:
        values = np.maximum.reduce(values[: len(values) // depth * depth].reshape(depth, -1))
    values.partition(-k)
    return float(values[-k])


def dot_error(vectors: NDArray[Any], query_norm: float) -> tuple[float, float]:
    """(a, b) such that `dots` is within a |x| + b of the dot product with a row x."""
    dim = vectors.shape[1]
    relative, absolute = float32_error(dim)
    if vectors.dtype == np.float32:
        return relative * query_norm + absolute, absolute
    root = math.sqrt(dim)
    query_norm += 2.0**-38 * root  # For the query's values under 2^-46, which underflow once scaled
    return (relative + 2.0**-7) * query_norm, 2.0**-14 * root * query_norm + absolute


def dots(vectors: NDArray[Any], blocks: Sequence[Selection], query: Vectors, count: int) -> Vectors:
    """For the ``count`` rows of all the blocks, in order."""
    if vectors.dtype == np.float32:
        return _float32_dots(vectors, blocks, query, count)
    return _float16_dots(vectors, blocks, query, count)


def _float32_dots(vectors: Vectors, blocks: Sequence[Selection], query: Vectors, count: int) -> Vectors:
    out, end = np.empty(count, np.float32), 0
    # GEMV reads several rows at once, and a dot product for each row reads memory up to twice as fast.
    # One long run is still left to GEMV, which can use all cores.
    multiply = _vecdot if len(blocks) > 1 and len(query) >= MIN_ROW_BY_ROW_DIM else np.matmul
    for block in blocks:
        for rows in (vectors[block],) if isinstance(block, slice) else _cached(vectors, block):
            multiply(rows, query, out[end : (end := end + len(rows))])
    return out


def _float16_dots(vectors: NDArray[Any], blocks: Sequence[Selection], query: Vectors, count: int) -> Vectors:
    """NumPy converts float16 one value at a time, so this makes bfloat16 of it with integer operations.

    Shifting right by 3 and setting the exponent's top 3 bits gives 2^112 times the value, within 2^-7 of it.
    Zeros and subnormals are off by about 2^-15 instead, and become normal numbers, which no CPU is slow at.
    Two such values, read as one float32, stand for the second; shifted left by 16, for the first.
    """
    dim = len(query)
    pairs = (dim + 1) // 2
    scaled = np.zeros(2 * pairs, np.float32)
    scaled[:dim] = query * np.float32(2.0**-80)  # No sum overflows, as |q| < 2^63 and |x| < 2^28.
    first, second = scaled[::2].copy(), scaled[1::2].copy()
    buffer = _aligned_zeros(min(_cached_rows(vectors), count), pairs)
    halves, floats = buffer.view(np.int16)[:, :dim], buffer.view(np.float32)
    out, end, bits = np.empty(count, np.float32), 0, vectors.view(np.int16)
    for block in blocks:
        for some in _cached(bits, block):
            size = len(some)
            words, results = buffer[:size], out[end : (end := end + size)]
            np.right_shift(some, _THREE, halves[:size])
            words |= _EXPONENTS
            np.matmul(floats[:size], second, results)
            words <<= _SIXTEEN
            results += floats[:size] @ first
    out *= np.float32(2.0**-32)
    return out


def _cached_rows(vectors: NDArray[Any]) -> int:
    return CACHED_BYTES // vectors.strides[0] or 1


def _cached(vectors: NDArray[Any], block: Selection) -> Iterator[NDArray[Any]]:
    """The block's rows, in parts that stay in the cache."""
    parts = split(block, _cached_rows(vectors))
    return (vectors[part] if isinstance(part, slice) else vectors.take(part, axis=0) for part in parts)


def _aligned_zeros(rows: int, columns: int) -> NDArray[np.int32]:
    """It starts on a cache line, so that no SIMD load straddles two."""
    spare = np.zeros(rows * columns + 16, np.int32)
    return spare[-spare.ctypes.data % 64 // 4 :][: rows * columns].reshape(rows, columns)
