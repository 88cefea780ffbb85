"""One query's dot products with many rows, as fast as NumPy can read the rows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..metrics import float32_error
from ..protocol import Vectors
from .vectors import Selection, split

# From this dimension on, a call of BLAS for each row costs less than it gains: see `_float32_dots`.
MIN_ROW_BY_ROW_DIM = 96
CACHED_BYTES = 2**20  # Of the rows that are copied or converted at a time

# Arrays, because converting a scalar costs as much as the operation on a short list.
_THREE, _SIXTEEN, _EXPONENTS = np.array(3, np.int16), np.array(16, np.int32), np.array(0x7000_7000, np.int32)
# NumPy 1 has no vecdot, but does the same for a stack of matrices.
_vecdot: Any = getattr(np, "vecdot", lambda rows, query, out: np.matmul(rows[:, None], query, out[:, None]))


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
