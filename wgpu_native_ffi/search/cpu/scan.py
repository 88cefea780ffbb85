"""Finds the top k of a single query with NumPy. It screens and then rescores, as screen.py does for a batch.

For one query, the overhead of each NumPy call matters, so this makes as few calls as it can. The rows of many
inverted lists fill one array of scores, and whatever depends on the query alone is a Python float.

Below, q is the query, x is a row and c is the rows' centre, which is 0 if they have none. q' = q - c and
x' = x - c. The screen computes an *estimate* of each row's score, where larger is better:

    dot product   q.x
    cosine        q.x / |x|, as q has norm 1
    distances     q'.x - |x'|^2 / 2, which equals (|q'|^2 - squared distance) / 2 + q'.c
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import split_slices
from ...compute.engine import Vectors
from ...compute.metrics import Metric, nonzero_divisors
from ..keys import NO_KEY, unpack
from ..request import SearchRequest
from ..screening import float32_error_bound
from .screen import BatchTopK, NormedRows, rescore_pairs
from .store import Selection, numbers_at, split_selection

# With more than 2k + this many candidates, it pays to screen them again with `BatchTopK`. Its bounds are
# tighter for float16 rows, and for rows that are far from the origin.
MAX_SPARE_CANDIDATES = 512
# `_bound_kth_largest` forms at least this many groups for each hit, so that few of the top k share a group.
GROUPS_PER_HIT = 16
# From this dimension on, a BLAS call for each row gains more than its overhead costs. See `_float32_dots`.
MIN_ROW_BY_ROW_DIM = 96
CACHED_BYTES = 2**20  # This many bytes of rows are copied or converted at a time, to stay in the CPU's cache.
CACHE_LINE_BYTES = 64

# The lowest threshold. Every real estimate reaches it, but the -inf of a row that is masked out does not.
_LOWEST_THRESHOLD = float(np.finfo(np.float32).min)

# These are arrays, because converting a scalar costs NumPy as much as the operation on a short list.
_ONE_HALF = np.array(0.5, np.float32)
_EXTRA_EXPONENT_BITS = np.array(3, np.int16)  # bfloat16 has 8 exponent bits, and float16 has 5.
_TOP_EXPONENT_BITS = np.array(0x7000_7000, np.int32)  # Those 3 bits, in both bfloat16 halves of a word
_HALF_WORD_BITS = np.array(16, np.int32)


def _vecdot_by_matmul(rows: Vectors, query: Vectors, out: Vectors) -> None:
    """Stand in for np.vecdot on NumPy 1, whose matmul does the same for a stack of one-row matrices."""
    np.matmul(rows[:, None], query, out[:, None])


_vecdot: Any = getattr(np, "vecdot", _vecdot_by_matmul)


class SingleTopK:
    """Accumulates the top k of one ``query``, of shape (1, dim), over the rows that are passed to `add`.

    ``keys`` has the top k so far, best first. It starts out filled with the request's cutoff.
    """

    def __init__(self, rows: NormedRows, query: Vectors, request: SearchRequest) -> None:
        self.keys = np.empty(request.k, np.int64)
        self.keys.fill(request.cutoff)
        self._rows = rows
        self._query = query
        self._request = request

        self._centred_query = rows.subtract_centre(query)[0]  # q'
        query64 = self._centred_query.astype(np.float64)
        self._query_square = float(query64.dot(query64))  # |q'|^2
        self._relative_error = float32_error_bound(len(query64)).relative_error
        # The computed q'.x is within error_per_norm * |x'| + fixed_error of the true one.
        self._error_per_norm, self._fixed_error = dot_error_bound(
            rows.store.array, math.sqrt(self._query_square)
        )

        self._centre_dot = 0.0  # q'.c
        if rows.centre is not None:
            # Centring the rows would take another pass over them. So the estimates include q'.c, and their
            # error grows with |x|, which is at most |x'| + |c|.
            self._centre_dot = float(query64.dot(rows.centre))
            self._fixed_error += self._error_per_norm * float(np.linalg.norm(rows.centre))

    def add(self, blocks: Sequence[Selection], flags: NDArray[np.bool_] | None) -> None:
        """Screen some blocks of slots, rescore the rows that pass, and merge those into ``keys``.

        ``flags``, if any, has an entry for every row of the store. Only flagged rows can be hits.
        """
        rows = self._rows
        request = self._request
        candidates = self.find_candidates(blocks, flags)

        if len(candidates) > 2 * request.k + MAX_SPARE_CANDIDATES:
            top_k = BatchTopK(rows, self._query, request)
            top_k.keys[0] = self.keys
            for part in split_slices(len(candidates), rows.block_size):
                top_k.add(rows.store.slots_of(candidates[part]), None, slice(None))
            self.keys = np.sort(top_k.keys[0])
        elif len(candidates):
            query_numbers = np.zeros(len(candidates), np.intp)
            new_keys = rescore_pairs(
                self._query, query_numbers, rows.store, candidates, rows.norms, request.metric
            )
            keys = np.concatenate((self.keys, new_keys))
            keys.sort()
            self.keys = keys[: request.k]

    def find_candidates(self, blocks: Sequence[Selection], flags: NDArray[np.bool_] | None) -> NDArray[Any]:
        """Return the rows in these blocks of slots that may be in the top k. ``flags`` is as for `add`."""
        store = self._rows.store
        k = self._request.k
        if len(blocks) == 1:
            norms = self._rows.norms[blocks[0]]
            row_numbers = store.rows_at(blocks[0])
        else:
            norms = np.concatenate([self._rows.norms[block] for block in blocks])
            row_numbers = np.concatenate([store.rows_at(block) for block in blocks])
        if not len(norms):
            return np.empty(0, np.intp)

        estimates, row_errors, shared_error = self._estimate_scores(blocks, norms)
        if flags is not None:
            np.copyto(estimates, -np.inf, where=~flags[row_numbers])
        # The bounds leave out the shared error. It is subtracted from the threshold, which saves a pass.
        upper_bounds = estimates + row_errors
        threshold = _LOWEST_THRESHOLD

        # A candidate must be able to reach the k-th hit so far, if any. That test may leave few enough.
        if self.keys[-1] != NO_KEY:
            threshold = max(self._kth_hit_as_estimate() - shared_error, threshold)
            positions = (upper_bounds >= threshold).nonzero()[0]
            if len(positions) <= 2 * k:
                return numbers_at(row_numbers, positions)

        # It must also be able to reach the k-th largest lower bound. Both bounds lack the shared error.
        if len(estimates) > k:
            lower_bounds = estimates
            lower_bounds -= row_errors  # In place, as the estimates are not needed again
            threshold = max(_bound_kth_largest(k, lower_bounds) - 2 * shared_error, threshold)
        return numbers_at(row_numbers, (upper_bounds >= threshold).nonzero()[0])

    def _estimate_scores(self, blocks: Sequence[Selection], norms: Vectors) -> tuple[Vectors, Vectors, float]:
        """Return each row's estimate, each row's own error bound, and a further error that all rows share.

        ``norms`` has |x'| for the rows of all the blocks, in order.
        """
        metric = self._request.metric
        estimates = compute_dots(self._rows.store.array, blocks, self._centred_query, len(norms))

        if metric is Metric.COSINE:
            smallest_norm = norms[norms.argmin()]
            if not smallest_norm:  # Only a zero row makes the extra pass of `nonzero_divisors` necessary.
                norms = nonzero_divisors(norms)
            estimates /= norms
            # Dividing the dot product's error by |x| swaps the roles of its two terms.
            return estimates, self._fixed_error / norms, self._error_per_norm

        row_errors = norms * self._error_per_norm
        if metric is Metric.DOT:
            return estimates, row_errors, self._fixed_error

        half_squares = norms * norms
        half_squares *= _ONE_HALF
        estimates -= half_squares
        half_squares *= self._relative_error  # The array is reused for the error of |x'|^2 / 2.
        row_errors += half_squares
        return estimates, row_errors, self._fixed_error + 0.5 * self._relative_error * self._query_square

    def _kth_hit_as_estimate(self) -> float:
        """Return the score of the k-th hit so far, converted to the scale of the estimates."""
        metric = self._request.metric
        score = float(unpack(self.keys[-1:], metric)[0][0])
        if not metric.is_distance:
            return score
        squared_distance = score * score if metric is Metric.EUCLIDEAN else score
        return 0.5 * (self._query_square - squared_distance) + self._centre_dot


def _bound_kth_largest(k: int, values: Vectors) -> float:
    """Return the k-th largest value, or a value a little below it. This may reorder ``values``.

    A partition can take 20 times as long as a maximum. So the values are put in groups, and only the groups'
    maxima are partitioned.
    """
    group_size = len(values) // (GROUPS_PER_HIT * k)
    if group_size > 1:
        grouped_count = len(values) // group_size * group_size
        values = np.maximum.reduce(values[:grouped_count].reshape(group_size, -1))  # A column is a group.
    values.partition(-k)
    return float(values[-k])


def dot_error_bound(vectors: NDArray[Any], query_norm: float) -> tuple[float, float]:
    """Return (a, b) such that `compute_dots` is within a |x| + b of the true dot product with a row x."""
    dim = vectors.shape[1]
    relative_error, absolute_error = float32_error_bound(dim)
    if vectors.dtype == np.float32:
        return relative_error * query_norm + absolute_error, absolute_error

    # `_float16_dots` adds an error of (2^-7 |x| + 2^-14 sqrt(dim)) * (|q| + 2^-38 sqrt(dim)). The last term
    # is for the query's values under 2^-46, which underflow once they are scaled.
    sqrt_dim = math.sqrt(dim)
    query_norm += 2.0**-38 * sqrt_dim
    return (relative_error + 2.0**-7) * query_norm, 2.0**-14 * sqrt_dim * query_norm + absolute_error


def compute_dots(vectors: NDArray[Any], blocks: Sequence[Selection], query: Vectors, count: int) -> Vectors:
    """Return the float32 dot products of a 1-D query with the ``count`` rows of all the blocks, in order."""
    if vectors.dtype == np.float32:
        return _float32_dots(vectors, blocks, query, count)
    return _float16_dots(vectors, blocks, query, count)


def _float32_dots(vectors: Vectors, blocks: Sequence[Selection], query: Vectors, count: int) -> Vectors:
    # Taking one row at a time reads memory up to twice as fast as matmul's GEMV, which takes several at once.
    # A single long block is still left to GEMV, which can use all the cores.
    is_row_by_row = len(blocks) > 1 and len(query) >= MIN_ROW_BY_ROW_DIM
    multiply = _vecdot if is_row_by_row else np.matmul

    dots = np.empty(count, np.float32)
    start = 0
    for block in blocks:
        # A slice is read where it lies. Scattered rows have to be copied, so they are taken in parts.
        parts = (vectors[block],) if isinstance(block, slice) else _cache_sized_parts(vectors, block)
        for rows in parts:
            stop = start + len(rows)
            multiply(rows, query, dots[start:stop])
            start = stop
    return dots


def _float16_dots(vectors: NDArray[Any], blocks: Sequence[Selection], query: Vectors, count: int) -> Vectors:
    """Return approximate dot products with float16 rows, which it converts by integer operations.

    NumPy's own conversion takes one value at a time. Instead, this makes a bfloat16, the top half of a
    float32, of each value. Shifting right by 3 and setting the exponent's top 3 bits gives 2^112 times the
    value, within 2^-7 of it. Zeros and subnormals are off by about 2^-15 instead, and become normal numbers,
    which no CPU is slow at.

    A word with two such values, read as a float32, stands for the second of them: an odd dimension. Shifted
    left by 16 bits, it stands for the first: an even dimension.
    """
    dim = len(query)
    words_per_row = (dim + 1) // 2
    scaled_query = np.zeros(2 * words_per_row, np.float32)
    scaled_query[:dim] = query * np.float32(2.0**-80)  # No sum overflows, as |q| < 2^63 and |x| < 2^28.
    even_query = scaled_query[::2].copy()
    odd_query = scaled_query[1::2].copy()

    # One scratch array of shape (rows, words per row) is seen as words, as 16-bit halves and as floats.
    scratch = _aligned_zeros(min(_rows_in_cache(vectors), count), words_per_row)
    scratch_halves = scratch.view(np.int16)[:, :dim]
    scratch_floats = scratch.view(np.float32)

    vector_bits = vectors.view(np.int16)
    dots = np.empty(count, np.float32)
    start = 0
    for block in blocks:
        for row_bits in _cache_sized_parts(vector_bits, block):
            size = len(row_bits)
            words = scratch[:size]
            part_dots = dots[start : start + size]
            start += size

            np.right_shift(row_bits, _EXTRA_EXPONENT_BITS, scratch_halves[:size])
            words |= _TOP_EXPONENT_BITS
            np.matmul(scratch_floats[:size], odd_query, part_dots)
            words <<= _HALF_WORD_BITS
            part_dots += scratch_floats[:size] @ even_query

    dots *= np.float32(2.0**-32)  # This undoes the rows' factor of 2^112 and the query's of 2^-80.
    return dots


def _rows_in_cache(vectors: NDArray[Any]) -> int:
    """Return how many rows fit in `CACHED_BYTES`, but at least 1."""
    return CACHED_BYTES // vectors.strides[0] or 1


def _cache_sized_parts(vectors: NDArray[Any], block: Selection) -> Iterator[NDArray[Any]]:
    """Return an iterator over the block's rows, in parts that stay in the CPU's cache."""
    parts = split_selection(block, _rows_in_cache(vectors))
    return (vectors[part] if isinstance(part, slice) else vectors.take(part, axis=0) for part in parts)


def _aligned_zeros(rows: int, columns: int) -> NDArray[np.int32]:
    """Return a matrix of zeros that starts on a cache line, so that no SIMD load straddles two lines."""
    size = rows * columns
    padded = np.zeros(size + CACHE_LINE_BYTES // 4, np.int32)
    start = (-padded.ctypes.data % CACHE_LINE_BYTES) // 4
    return padded[start : start + size].reshape(rows, columns)
