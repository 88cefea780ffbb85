"""Memory maps of .npy files, and of the TEXMEX formats, in which each vector follows its dimension."""

from __future__ import annotations

import os
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import slices
from ...errors import InputError

VECS = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
CHECKED_ROWS = 2**20  # At a time
ERROR_NOT_ENOUGH_MEMORY = 8


def npy(path: str) -> NDArray[Any]:
    try:
        array: NDArray[Any] = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError, OverflowError, SyntaxError, TokenError) as error:
        raise InputError(f"it is not a whole .npy file of numbers: {error}") from error
    except OSError as error:
        # Windows says "not enough memory" of a map that is longer than its file.
        if getattr(error, "winerror", None) != ERROR_NOT_ENOUGH_MEMORY:
            raise
        raise InputError(
            "it is not a whole .npy file of numbers: it is shorter than its header says."
        ) from error
    if array.ndim not in (1, 2) or not array.shape[-1]:
        raise InputError(f"it must hold one vector or a 2-D array of them, not shape {array.shape}.")
    return np.atleast_2d(array)


def vecs(path: str, dtype: str) -> NDArray[Any]:
    size = os.path.getsize(path)
    if size < 4:
        raise InputError("it has no vectors.")
    data = np.memmap(path, np.uint8, "r")
    dim, each = int(data[:4].view("<i4")[0]), np.dtype(dtype).itemsize
    record = 4 + dim * each
    if dim < 1 or size % record:
        raise InputError(
            f"it starts with the dimension {dim:,}, but its {size:,} bytes are no whole number of such "
            "vectors. It is truncated, or in another format."
        )
    dims = np.ndarray(size // record, "<i4", data, 0, (record,))
    for part in slices(len(dims), CHECKED_ROWS):
        if len(others := np.flatnonzero(dims[part] != dim)):
            row = part.start + int(others[0])
            raise InputError(f"row {row:,} has the dimension {dims[row]:,}, but row 0 has {dim:,}.")
    return np.ndarray((len(dims), dim), dtype, data, 4, (record, each))
