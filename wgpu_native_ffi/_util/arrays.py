"""Turning what users pass into NumPy arrays, without copying what already is one."""

from __future__ import annotations

import numbers
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from .columns import from_column, require_unmasked, stacked


def as_array(name: str, value: Any) -> NDArray[Any]:
    if type(value) is np.ndarray:
        return value
    if type(value) is not list:
        value = detached(value)
        require_unmasked(name, value)
        if (column := from_column(name, value)) is not None:
            return column
        if _is_sparse(value):
            raise InputError(
                f"{name} is sparse, and only dense arrays are taken. Convert it, as with toarray()."
            )
        if str(getattr(value, "dtype", None)) == "torch.bfloat16":  # NumPy has no such type.
            value = value.float()
    elif value and isinstance(value[0], np.ndarray) and np.ma.MaskedArray in map(type, value):
        stacked(name, value)  # np.asarray would drop the masks.
    elif value and hasattr(value[0], "requires_grad"):
        value = [as_array(name, tensor) for tensor in value]
    try:
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        if isinstance(value, list | tuple):
            stacked(name, value)  # It names a ragged row.
        raise InputError(f"{name} cannot be read as an array: {error}") from error


def detached(value: Any) -> Any:
    """Return a PyTorch tensor without its gradient, with which it would not give up its values."""
    return value.detach() if getattr(value, "requires_grad", None) is True else value


def _is_sparse(value: Any) -> bool:
    """As in SciPy or PyTorch. It asks the type, since a recarray or Series may have a field of any name."""
    kind = type(value)
    return hasattr(kind, "toarray") or (hasattr(kind, "is_sparse") and value.is_sparse is True)


def popcounts(words: NDArray[np.uint64]) -> NDArray[np.uint8]:
    """How many bits of each word are set."""
    if count := getattr(np, "bitwise_count", None):  # NumPy 1 lacks it.
        return cast("NDArray[np.uint8]", count(words))
    bits = np.unpackbits(np.ascontiguousarray(words)[..., None].view(np.uint8), axis=-1)
    return cast("NDArray[np.uint8]", bits.sum(axis=-1, dtype=np.uint8))


def real_array(name: str, value: Any) -> NDArray[Any]:
    """An array that NumPy can cast to float32 without dropping anything but precision."""
    array = as_array(name, value)
    if array.dtype.hasobject and array.ndim == 1 and (rows := stacked(name, array)) is not None:
        array = rows
    kind = array.dtype.kind
    # Other libraries' float types, such as bfloat16, have the kind of records.
    if kind in "fiub" or (kind == "V" and np.can_cast(array.dtype, np.float32)):
        return array
    if kind != "O":
        raise InputError(f"{name} must hold real numbers, not {array.dtype} values.")
    for place, each in enumerate(array.flat):
        if not isinstance(each, numbers.Real):
            row = place // array[0].size if array.ndim > 1 else 0
            raise InputError(f"{name} must hold real numbers, but row {row} has {each!r:.40}.")
    try:
        return array.astype(np.float64)
    except OverflowError as error:
        raise InputError(f"{name} holds a number beyond float32's range.") from error


def with_capacity(array: NDArray[Any], used: int, needed: int) -> NDArray[Any]:
    """Return the array if it has ``needed`` rows, or else a longer one that starts with its ``used`` rows.

    It grows by at least half, so that many small additions copy each row only a few times.
    """
    if needed <= len(array):
        return array
    longer = np.zeros((max(needed, used * 3 // 2), *array.shape[1:]), array.dtype)
    longer[:used] = array[:used]
    return longer
