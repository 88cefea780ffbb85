"""Joins the CRC-32s of consecutive blocks, so that threads can compute them side by side.

A CRC is a polynomial over GF(2), modulo a fixed one. Appending n bytes to a block multiplies its CRC by
x^(8n), and adds the CRC of those bytes. As in zlib, the highest bit of a word is the coefficient of x^0.
"""

from __future__ import annotations

from functools import lru_cache

_MODULUS = 0xEDB88320  # CRC-32's polynomial, without its term x^32
_ONE = 1 << 31
_X_TO_THE_8 = _ONE >> 8


def join_checksums(first: int, second: int, second_bytes: int) -> int:
    """Return the CRC-32 of two blocks together, given that of each and the size of the second."""
    return _multiply(first, _shift_factor(second_bytes)) ^ second


@lru_cache(maxsize=256)
def _shift_factor(byte_count: int) -> int:
    """Return x^(8 * byte_count), by repeated squaring."""
    if byte_count == 0:
        return _ONE
    root = _shift_factor(byte_count // 2)
    square = _multiply(root, root)
    return _multiply(square, _X_TO_THE_8) if byte_count % 2 else square


def _multiply(left: int, right: int) -> int:
    product = 0
    for power in range(32):
        if left & (_ONE >> power):
            product ^= right
        right = (right >> 1) ^ _MODULUS if right & 1 else right >> 1  # This multiplies it by x.
    return product
