"""Readers for files that hold one raw array: .npy, the TEXMEX formats, and those of big-ann-benchmarks.

Each reader checks the size that the file declares against its real size before it returns an array.
"""

from __future__ import annotations

import math
import os
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import as_real_array
from .._util.blocks import split_slices
from ..errors import InputError
from .spool import read_or_map

# The dtype of the values in a TEXMEX file, by its suffix.
TEXMEX_DTYPES = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
# The dtype of the values in a file of big-ann-benchmarks, by its suffix.
BIG_ANN_DTYPES = {".fbin": "<f4", ".ibin": "<i4", ".u8bin": "u1", ".i8bin": "i1"}

BIG_ANN_HEADER_BYTES = 8  # The header is two uint32: the number of vectors and their dimension.
TEXMEX_PREFIX_BYTES = 4  # Each vector is preceded by its dimension, as an int32.
CHECK_BLOCK_ROWS = 2**20  # A TEXMEX file's dimensions are compared in blocks, to bound the temporary array.


class NpyHeader(NamedTuple):
    """The header of an array in NumPy's .npy format."""

    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]
    values_offset: int  # Where the values start, in bytes from the start of the header.

    @classmethod
    def read(cls, file: Any, size: int, allows_objects: bool = False) -> NpyHeader:
        """Parse the header at the start of ``file``, and check that it declares exactly ``size`` bytes.

        An array of pickled objects is refused, unless ``allows_objects``. Its size cannot be checked.
        """
        try:
            if np.lib.format.read_magic(file) == (1, 0):
                shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
            else:
                shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(file)
            header = cls(shape, is_fortran, dtype, file.tell())
        except (ValueError, EOFError, OverflowError, SyntaxError, TokenError, TypeError) as error:
            raise InputError(f"it is not a whole .npy file of numbers: {error!s:.200}") from error

        if dtype.hasobject:
            if allows_objects:
                return header
            raise InputError(
                "it is not a whole .npy file of numbers: it holds pickled objects, which are not read."
            )

        declared_size = header.values_offset + math.prod(shape) * dtype.itemsize
        if declared_size != size or min(shape, default=0) < 0:
            advice = ""
            if 0 < declared_size < size:
                advice = " If several arrays were saved to it, read them with numpy.load."
            raise InputError(
                f"it is not a whole .npy file of numbers: its shape {shape} takes {declared_size:,} bytes, "
                f"but it has {size:,}.{advice}"
            )
        return header

    def view(self, data: Any) -> NDArray[Any]:
        """Return the array that this header describes, as a view of its values' bytes in ``data``."""
        return np.ndarray(self.shape, self.dtype, data, order="F" if self.is_fortran else "C")


def read_npy(path: str) -> NDArray[Any]:
    with open(path, "rb") as file:
        header = NpyHeader.read(file, os.path.getsize(path))
    return as_rows(header.view(read_or_map(path, header.values_offset)))


def as_rows(array: NDArray[Any]) -> NDArray[Any]:
    """Return a file's array as a 2-D array of real numbers. A 1-D array becomes a single row."""
    if array.ndim not in (1, 2) or array.shape[-1] == 0:
        raise InputError(f"it must hold one vector or a 2-D array of them, not shape {array.shape}.")
    return np.atleast_2d(as_real_array("it", array))


def read_big_ann(path: str, dtype: str) -> NDArray[Any]:
    """Read a file such as .fbin, which has the number of vectors, their dimension, and then the values."""
    size = os.path.getsize(path)
    if size < BIG_ANN_HEADER_BYTES:
        raise InputError("it has no vectors.")

    data = read_or_map(path)
    count, dim = data[:BIG_ANN_HEADER_BYTES].view("<u4").tolist()
    declared_size = BIG_ANN_HEADER_BYTES + count * dim * np.dtype(dtype).itemsize
    if dim == 0 or size != declared_size:
        expected = f", not {declared_size:,}" if dim else ""
        raise InputError(
            f"it declares {count:,} vectors of {dim:,}, but has {size:,} bytes{expected}. "
            "It is truncated, or in another format."
        )
    return np.ndarray((count, dim), dtype, data, offset=BIG_ANN_HEADER_BYTES)


def read_texmex(path: str, dtype: str) -> NDArray[Any]:
    """Read a file such as .fvecs, in which each vector follows its dimension, as a strided view."""
    size = os.path.getsize(path)
    if size < TEXMEX_PREFIX_BYTES:
        raise InputError("it has no vectors.")

    data = read_or_map(path)
    dim = int(data[:TEXMEX_PREFIX_BYTES].view("<i4")[0])
    value_bytes = np.dtype(dtype).itemsize
    record_bytes = TEXMEX_PREFIX_BYTES + dim * value_bytes
    if dim < 1 or size % record_bytes != 0:
        raise InputError(
            f"it starts with the dimension {dim:,}, but its {size:,} bytes are not a whole number of such "
            "vectors. It is truncated, or in another format."
        )

    count = size // record_bytes
    dims = np.ndarray(count, "<i4", data, strides=(record_bytes,))
    for block in split_slices(count, CHECK_BLOCK_ROWS):
        mismatches = np.flatnonzero(dims[block] != dim)
        if len(mismatches):
            row = block.start + int(mismatches[0])
            raise InputError(f"row {row:,} has the dimension {dims[row]:,}, but row 0 has {dim:,}.")
    return np.ndarray((count, dim), dtype, data, TEXMEX_PREFIX_BYTES, strides=(record_bytes, value_bytes))
