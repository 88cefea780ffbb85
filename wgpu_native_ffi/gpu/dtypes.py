"""The shapes and dtypes of buffers and textures, and checks of a caller's arrays against them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._util.checks import whole_number
from ..errors import DimensionMismatchError, InputError

# The dtype of a Buffer of raw bytes, which any binding takes. It equals uint8, so compare it with `is`.
UNTYPED = np.dtype(np.uint8, metadata={"is_untyped": True})


def checked_shape(shape: int | Iterable[int], least: int = 0) -> tuple[int, ...]:
    lengths: Any = shape if np.iterable(shape) else (shape,)
    return tuple([whole_number("Each length of a shape", length, least, 2**48) for length in lengths])


def storable_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """A dtype of numbers, or of records of them, in the GPU's byte order. It may have axes of its own."""
    try:
        result = UNTYPED if dtype is bytes else np.dtype(dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"{dtype!r} is not a dtype.") from error
    if result.hasobject or result.base.kind not in "biufcV" or not result.itemsize:
        raise InputError(f"The GPU holds numbers, or records of numbers, not {result}.")
    native = result.newbyteorder("=")  # `isnative` overlooks a field that has axes.
    return result if native == result else native


def check_cast(array: NDArray[Any], dtype: np.dtype[Any], target: str) -> None:
    if array.dtype == dtype or not array.size:
        return
    if array.dtype.kind in "iu" and dtype.kind in "iu":
        low, high, allowed = int(array.min()), int(array.max()), np.iinfo(dtype)
        if low < allowed.min or high > allowed.max:
            raise InputError(f"Values from {low} to {high} do not fit {target} of {dtype}.")
    elif not np.can_cast(array.dtype, dtype, "same_kind"):
        raise InputError(f"{array.dtype} values cannot be written to {target} of {dtype}. Use astype first.")


def checked_out(out: object, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The array that a read fills: the caller's ``out``, or a new one for None."""
    if out is None:
        return np.empty(shape, np.uint8 if dtype is UNTYPED else dtype)
    if not isinstance(out, np.ndarray) or not (out.flags.writeable and out.flags.c_contiguous):
        raise InputError("out must be a writable, C-contiguous NumPy array.")
    if (out.shape, out.dtype) != (shape, dtype):
        raise DimensionMismatchError(f"out must be {dtype} of shape {shape}, not {out.dtype} of {out.shape}.")
    return out
