"""Validate the shapes and dtypes of buffers and textures, and check a caller's arrays against them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._util.checks import checked_int
from ..errors import DimensionMismatchError, InputError

# The dtype of a Buffer of raw bytes, which any binding accepts. It equals uint8, so compare it with `is`.
UNTYPED = np.dtype(np.uint8, metadata={"is_untyped": True})

MAX_AXIS_LENGTH = 2**48  # In elements. This is far more than any device holds.


def as_shape(shape: int | Iterable[int], min_length: int = 0) -> tuple[int, ...]:
    """Validate a length or an iterable of lengths, and return it as a tuple of ints."""
    lengths: Any = shape if np.iterable(shape) else (shape,)
    return tuple(
        [checked_int("Each length of a shape", length, min_length, MAX_AXIS_LENGTH) for length in lengths]
    )


def as_storable_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Validate a dtype of numbers, or of records of numbers, and return it in the GPU's byte order.

    The dtype may have axes of its own. ``bytes`` stands for `UNTYPED`.
    """
    try:
        result = UNTYPED if dtype is bytes else np.dtype(dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"{dtype!r} is not a dtype.") from error
    if result.hasobject or result.base.kind not in "biufcV" or not result.itemsize:
        raise InputError(f"The GPU holds numbers, or records of numbers, not {result}.")

    # The two dtypes are compared because `isnative` overlooks a field that has axes.
    native = result.newbyteorder("=")
    return result if native == result else native


def check_cast(array: NDArray[Any], dtype: np.dtype[Any], target: str) -> None:
    """Raise `InputError` unless the array can be cast to ``dtype`` within its kind. Integers must also fit.

    ``target`` names the destination in the message.
    """
    if array.dtype == dtype or not array.size:
        return
    if array.dtype.kind in "iu" and dtype.kind in "iu":
        low = int(array.min())
        high = int(array.max())
        allowed = np.iinfo(dtype)
        if low < allowed.min or high > allowed.max:
            raise InputError(f"Values from {low} to {high} do not fit {target} of {dtype}.")
    elif not np.can_cast(array.dtype, dtype, "same_kind"):
        raise InputError(f"{array.dtype} values cannot be written to {target} of {dtype}. Use astype first.")


def prepare_out(out: object, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return the array that a read is to fill: the caller's ``out`` once validated, or a new one for None."""
    if out is None:
        return np.empty(shape, np.uint8 if dtype is UNTYPED else dtype)
    if not isinstance(out, np.ndarray) or not (out.flags.writeable and out.flags.c_contiguous):
        raise InputError("out must be a writable, C-contiguous NumPy array.")
    if (out.shape, out.dtype) != (shape, dtype):
        raise DimensionMismatchError(f"out must be {dtype} of shape {shape}, not {out.dtype} of {out.shape}.")
    return out
