"""Check the pointers and enums that a C host passes, and turn them into text, arrays and Python values.

An array from here is a view of the host's memory, not a copy, so it is valid only until the C call returns.
A ``name`` argument is the name of the C parameter, for error messages.
"""

from __future__ import annotations

import os
from typing import Any, TypeVar

import _cffi_backend
import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from . import header

T = TypeVar("T")

ffi: Any = _cffi_backend.FFI()

FLOAT32 = np.dtype(np.float32)
INT64 = np.dtype(np.int64)
UINT8 = np.dtype(np.uint8)

WN_BITS = header.constants("WN_")["BITS"]

# These map the values of wn_metric and wn_dtype to Python's. wn_index_get_info can report Hamming distance
# and bits, but no call takes either as its metric or dtype parameter.
REPORTED_METRICS = {value: name.lower() for name, value in header.constants("WN_METRIC_").items()}
METRICS = {value: name for value, name in REPORTED_METRICS.items() if name != "hamming"}
DTYPES = {value: np.dtype(f"float{bits}") for bits, value in header.constants("WN_FLOAT").items()}
REPORTED_DTYPES = DTYPES | {WN_BITS: UINT8}

MAX_BYTES = 2**46  # No process has this much memory, so a larger size or offset is the host's mistake.


def require_pointer(name: str, pointer: Any) -> Any:
    """Return ``pointer``, or raise if it is null."""
    if not pointer:
        raise InputError(f"{name} is null.")
    return pointer


def read_os_string(name: str, pointer: Any) -> str:
    """Decode a C string as Python decodes file names."""
    return os.fsdecode(ffi.string(require_pointer(name, pointer)))


def read_utf8(name: str, pointer: Any, is_file: bool = True) -> str:
    """Decode a C string as UTF-8. If it may be a file's bytes, drop a byte order mark."""
    encoded = ffi.string(require_pointer(name, pointer))
    try:
        text = str(encoded, "utf-8")
    except UnicodeDecodeError as error:
        line = encoded.count(b"\n", 0, error.start) + 1
        bad_byte = encoded[error.start]
        raise InputError(f"{name} is not UTF-8: line {line} has the byte {bad_byte:#x}.") from None
    return text.removeprefix("\ufeff") if is_file else text


def decode_enum(name: str, value: int, choices: dict[int, T], c_type: str) -> T:
    """Return ``choices[value]``, or raise. ``choices`` may cover only part of the C enum ``c_type``."""
    if value not in choices:
        raise InputError(f"{name} is {value}, which is not a {c_type} that this call takes.")
    return choices[value]


def encode_enum(choice: object, choices: dict[int, Any]) -> int:
    """Return the C enum's value that ``choices`` maps to ``choice``."""
    return next(value for value, candidate in choices.items() if candidate == choice)


def matrix_at(
    name: str, pointer: Any, rows: int, columns: int, dtype: np.dtype[Any], offset: int = 0
) -> NDArray[Any]:
    """Return a view of the matrix that starts ``offset`` bytes after ``pointer``.

    The pointer may be null if the matrix is empty.
    """
    nbytes = rows * columns * dtype.itemsize
    # An empty matrix has no bytes, but its other dimension can still be impossibly large.
    extent = nbytes if nbytes else max(rows, columns)
    if extent + offset > MAX_BYTES:
        raise InputError(f"{name} cannot have {rows:,} x {columns:,} values after {offset:,} bytes.")
    if not nbytes:
        return np.empty((rows, columns), dtype)

    memory = ffi.buffer(require_pointer(name, pointer), offset + nbytes)
    return np.ndarray((rows, columns), dtype, memory, offset)


def vector_at(name: str, pointer: Any, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return a 1-D view of ``count`` values at ``pointer``."""
    vector: NDArray[Any] = matrix_at(name, pointer, 1, count, dtype)[0]
    return vector


def optional_ids_at(name: str, pointer: Any, count: int) -> NDArray[np.int64] | None:
    """Return a 1-D view of ``count`` int64 values at ``pointer``, or None if the pointer is null."""
    return matrix_at(name, pointer, 1, count, INT64)[0] if pointer else None


def bytes_at(name: str, pointer: Any, size: int) -> NDArray[np.uint8]:
    """Return a 1-D view of ``size`` bytes at ``pointer``."""
    return matrix_at(name, pointer, 1, size, UINT8).reshape(size)
