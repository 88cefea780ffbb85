"""Turning what users pass into NumPy arrays, without copying what already is one."""

from __future__ import annotations

import numbers
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError


def as_array(name: str, value: Any) -> NDArray[Any]:
    if type(value) is np.ndarray:
        return value
    if hasattr(value, "mask") and np.ma.is_masked(value):
        raise InputError(f"{name} has masked values. Fill them or drop their rows first.")
    try:
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise InputError(f"{name} cannot be read as an array: {error}") from error


def popcounts(words: NDArray[np.uint64]) -> NDArray[np.uint8]:
    """How many bits of each word are set."""
    if count := getattr(np, "bitwise_count", None):  # NumPy 1 lacks it.
        return cast("NDArray[np.uint8]", count(words))
    bits = np.unpackbits(np.ascontiguousarray(words)[..., None].view(np.uint8), axis=-1)
    return cast("NDArray[np.uint8]", bits.sum(axis=-1, dtype=np.uint8))


def real_array(name: str, value: Any) -> NDArray[Any]:
    """An array that NumPy can cast to float32 without dropping anything but precision."""
    array = as_array(name, value)
    kind = array.dtype.kind
    # Other libraries' float types, such as bfloat16, have the kind of records.
    if kind in "fiub" or (kind == "V" and np.can_cast(array.dtype, np.float32)):
        return array
    if kind != "O" or not all(isinstance(each, numbers.Real) for each in array.flat):
        raise InputError(f"{name} must hold real numbers, not {array.dtype} values.")
    try:
        return array.astype(np.float64)
    except OverflowError as error:
        raise InputError(f"{name} holds a number beyond float32's range.") from error
