"""Turns what users pass into NumPy arrays, without copying what already is one.

A parameter called ``name`` is the name of the user's argument, for error messages.
"""

from __future__ import annotations

import numbers
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from .columns import column_as_array, require_unmasked, stack_rows


def as_array(name: str, value: Any) -> NDArray[Any]:
    """Convert a list, a tensor, a data frame or any other array-like to an array of any dtype.

    Sparse, masked and ragged input raises InputError, as do the nulls of Arrow and polars vectors.
    """
    if type(value) is np.ndarray:
        return value

    if type(value) is list:
        if value and isinstance(value[0], np.ndarray) and np.ma.MaskedArray in map(type, value):
            stack_rows(name, value)  # This raises if a value is masked. np.asarray would just drop the masks.
        elif value and hasattr(value[0], "requires_grad"):  # The list holds PyTorch tensors.
            value = [as_array(name, tensor) for tensor in value]
    else:
        value = detach_tensor(value)
        require_unmasked(name, value)
        column = column_as_array(name, value)
        if column is not None:
            return column
        if _is_sparse(value):
            raise InputError(
                f"{name} is sparse, and only dense arrays are taken. Convert it, as with toarray()."
            )
        if str(getattr(value, "dtype", None)) == "torch.bfloat16":  # NumPy has no such type.
            value = value.float()

    try:
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        if isinstance(value, list | tuple):
            stack_rows(name, value)  # If the rows are ragged, this raises a better error, which names one.
        raise InputError(f"{name} cannot be read as an array: {error}") from error


def detach_tensor(value: Any) -> Any:
    """Detach a PyTorch tensor that requires a gradient, as NumPy cannot read one. Other values pass as is."""
    return value.detach() if getattr(value, "requires_grad", None) is True else value


def _is_sparse(value: Any) -> bool:
    """Return whether ``value`` is a sparse array of SciPy or PyTorch."""
    # Look at the class, because a recarray or a Series has an attribute for each field, whatever its name.
    value_type = type(value)
    return hasattr(value_type, "toarray") or (hasattr(value_type, "is_sparse") and value.is_sparse is True)


def popcounts(words: NDArray[np.uint64]) -> NDArray[np.uint8]:
    """Return the number of set bits in each word."""
    bitwise_count = getattr(np, "bitwise_count", None)  # NumPy 1 lacks this function.
    if bitwise_count:
        return cast("NDArray[np.uint8]", bitwise_count(words))
    word_bytes = np.ascontiguousarray(words)[..., None].view(np.uint8)
    bits = np.unpackbits(word_bytes, axis=-1)
    return cast("NDArray[np.uint8]", bits.sum(axis=-1, dtype=np.uint8))


def as_real_array(name: str, value: Any) -> NDArray[Any]:
    """Convert ``value`` to an array that NumPy can cast to float32 without losing anything but precision."""
    array = as_array(name, value)
    if array.dtype.hasobject and array.ndim == 1:  # The objects may be vectors.
        rows = stack_rows(name, array)
        if rows is not None:
            array = rows

    kind = array.dtype.kind
    # Other libraries' float types, such as bfloat16, have the kind "V", as records do.
    if kind in "fiub" or (kind == "V" and np.can_cast(array.dtype, np.float32)):
        return array
    if kind != "O":
        raise InputError(f"{name} must hold real numbers, not {array.dtype} values.")

    for position, item in enumerate(array.flat):
        if not isinstance(item, numbers.Real):
            row = position // array[0].size if array.ndim > 1 else 0
            raise InputError(f"{name} must hold real numbers, but row {row} has {item!r:.40}.")
    try:
        return array.astype(np.float64)
    except OverflowError as error:
        raise InputError(f"{name} holds a number beyond float32's range.") from error


def with_capacity(array: NDArray[Any], used: int, needed: int) -> NDArray[Any]:
    """Return the array if it has ``needed`` rows, or else a longer one that starts with its ``used`` rows.

    The array grows by at least half, so that many small additions copy each row only a few times.
    """
    if needed <= len(array):
        return array
    capacity = max(needed, used * 3 // 2)
    longer = np.zeros((capacity, *array.shape[1:]), array.dtype)
    longer[:used] = array[:used]
    return longer
