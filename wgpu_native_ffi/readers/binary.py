"""Reading .npy files, the TEXMEX formats, and those of big-ann-benchmarks."""

from __future__ import annotations

import math
import os
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import real_array
from .._util.blocks import slices
from ..errors import InputError
from .spool import file_bytes

VECS = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
BINS = {".fbin": "<f4", ".ibin": "<i4", ".u8bin": "u1", ".i8bin": "i1"}
CHECKED_ROWS = 2**20  # At a time


class NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]
    start: int  # Of the values

    @classmethod
    def read(cls, file: Any, size: int, allows_objects: bool = False) -> NpyHeader:
        """From an array of so many bytes, which must be exactly what it declares."""
        try:
            is_first = np.lib.format.read_magic(file) == (1, 0)
            read = np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
            header = cls(*read(file), file.tell())
        except (ValueError, EOFError, OverflowError, SyntaxError, TokenError, TypeError) as error:
            raise InputError(f"it is not a whole .npy file of numbers: {error!s:.200}") from error
        if header.dtype.hasobject:
            if allows_objects:
                return header
            raise InputError(
                "it is not a whole .npy file of numbers: it holds pickled objects, which are not read."
            )
        needed = header.start + math.prod(header.shape) * header.dtype.itemsize
        if needed != size or min(header.shape, default=0) < 0:
            more = " If several arrays were saved to it, read them with numpy.load." * (0 < needed < size)
            raise InputError(
                f"it is not a whole .npy file of numbers: its shape {header.shape} takes {needed:,} bytes, "
                f"but it has {size:,}.{more}"
            )
        return header

    def array(self, data: Any) -> NDArray[Any]:
        """``data`` has the values' bytes."""
        return np.ndarray(self.shape, self.dtype, data, order="F" if self.is_fortran else "C")


def npy(path: str) -> NDArray[Any]:
    with open(path, "rb") as file:
        header = NpyHeader.read(file, os.path.getsize(path))
    return as_rows(header.array(file_bytes(path, header.start)))


def as_rows(array: NDArray[Any]) -> NDArray[Any]:
    if array.ndim not in (1, 2) or not array.shape[-1]:
        raise InputError(f"it must hold one vector or a 2-D array of them, not shape {array.shape}.")
    return np.atleast_2d(real_array("it", array))


def bins(path: str, dtype: str) -> NDArray[Any]:
    """The count of vectors and their dimension, and then the values."""
    if (size := os.path.getsize(path)) < 8:
        raise InputError("it has no vectors.")
    data = file_bytes(path)
    count, dim = data[:8].view("<u4").tolist()
    if not dim or size != (needed := 8 + count * dim * np.dtype(dtype).itemsize):
        raise InputError(
            f"it declares {count:,} vectors of {dim:,}, but has {size:,} "
            f"bytes{f', not {needed:,}' if dim else ''}. "
            "It is truncated, or in another format."
        )
    return np.ndarray((count, dim), dtype, data, 8)


def vecs(path: str, dtype: str) -> NDArray[Any]:
    """Each vector follows its dimension."""
    size = os.path.getsize(path)
    if size < 4:
        raise InputError("it has no vectors.")
    data = file_bytes(path)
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
