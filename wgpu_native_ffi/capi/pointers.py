"""Checking what C passes, and seeing it as text and arrays. Nothing is copied on the way in."""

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

REPORTED_METRICS = {value: name.lower() for name, value in header.constants("WN_METRIC_").items()}
METRICS = {value: name for value, name in REPORTED_METRICS.items() if name != "hamming"}
DTYPES = {value: np.dtype(f"float{bits}") for bits, value in header.constants("WN_FLOAT").items()}
BITS = header.constants("WN_")["BITS"]
FLOAT, ID, BYTE = np.dtype(np.float32), np.dtype(np.int64), np.dtype(np.uint8)
REPORTED_DTYPES = DTYPES | {BITS: BYTE}
MAX_BYTES = 2**46  # More than any process has


def given(name: str, pointer: Any) -> Any:
    if not pointer:
        raise InputError(f"{name} is null.")
    return pointer


def text(name: str, pointer: Any) -> str:
    return os.fsdecode(ffi.string(given(name, pointer)))


def utf8(name: str, pointer: Any) -> str:
    """A host may pass a file's bytes as they are, so a byte order mark is dropped."""
    try:
        return str(ffi.string(given(name, pointer)), "utf-8").removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{name} is not UTF-8: line {line} has the byte {error.object[error.start]:#x}."
        ) from None


def chosen(name: str, value: int, choices: dict[int, T], enum: str | None = None) -> T:
    """``choices`` may be only part of the C ``enum``, which by default is named after the parameter."""
    if value not in choices:
        enum = enum or f"wn_{name.rpartition('.')[2]}"
        raise InputError(f"{name} is {value}, which is not a {enum} that this call takes.")
    return choices[value]


def number_of(choice: object, choices: dict[int, Any]) -> int:
    return next(value for value, each in choices.items() if each == choice)


def array_at(
    name: str, pointer: Any, rows: int, columns: int, dtype: np.dtype[Any], offset: int = 0
) -> NDArray[Any]:
    nbytes = rows * columns * dtype.itemsize
    if (nbytes or rows or columns) + offset > MAX_BYTES:
        raise InputError(f"{name} cannot have {rows:,} x {columns:,} values after {offset:,} bytes.")
    if not nbytes:
        return np.empty((rows, columns), dtype)
    return np.ndarray((rows, columns), dtype, ffi.buffer(given(name, pointer), offset + nbytes), offset)


def ids_at(name: str, pointer: Any, count: int) -> NDArray[np.int64] | None:
    return array_at(name, pointer, 1, count, ID)[0] if pointer else None


def bytes_at(name: str, pointer: Any, size: int) -> NDArray[np.uint8]:
    return array_at(name, pointer, 1, size, BYTE).reshape(size)
