"""Checking what C passes, and seeing it as arrays and buffers. Nothing is copied on the way in."""

from __future__ import annotations

import os
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, TypeVar

import _cffi_backend
import numpy as np
from numpy.typing import NDArray

from ..engines.protocol import Data
from ..errors import InputError
from . import header

if TYPE_CHECKING:
    from ..gpu.device import Device

T = TypeVar("T")

ffi: Any = _cffi_backend.FFI()

REPORTED_METRICS = {value: name.lower() for name, value in header.constants("WN_METRIC_").items()}
METRICS = {value: name for value, name in REPORTED_METRICS.items() if name != "hamming"}
DTYPES = {value: np.dtype(f"float{bits}") for bits, value in header.constants("WN_FLOAT").items()}
BITS = header.constants("WN_")["BITS"]
REPORTED_DTYPES = DTYPES | {BITS: np.dtype(np.uint8)}
FLOAT, ID = np.dtype(np.float32), np.dtype(np.int64)
MAX_BYTES = 2**46  # More than any process has


def given(name: str, pointer: Any) -> Any:
    if not pointer:
        raise InputError(f"{name} is null.")
    return pointer


def text(name: str, pointer: Any) -> str:
    return os.fsdecode(ffi.string(given(name, pointer)))


def chosen(name: str, value: int, choices: dict[int, T]) -> T:
    if value not in choices:
        raise InputError(f"{name} is {value}, which is not a wn_{name.rpartition('.')[2]}.")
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


class Borrowed(ExitStack):
    """A call's matrices. Those in the host's buffers are let go at the end, once the GPU is done."""

    def __init__(self, device: Device | str) -> None:
        super().__init__()
        self._device = device

    def input(self, name: str, pointer: Any) -> Data:
        if not given(name, pointer).buffer:
            return host_input(name, pointer)
        return self._wrapped(
            name, pointer, pointer.rows, pointer.dim, chosen(f"{name}.dtype", pointer.dtype, DTYPES)
        )

    def output(self, name: str, pointer: Any, rows: int, columns: int, dtype: np.dtype[Any]) -> Data:
        if given(name, pointer).size < (needed := rows * columns * dtype.itemsize):
            raise InputError(f"{name}.size is {pointer.size:,}, but the result has {needed:,} bytes.")
        if pointer.buffer:
            return self._wrapped(name, pointer, rows, columns, dtype)
        return array_at(f"{name}.data", pointer.data, rows, columns, dtype, pointer.offset)

    def _wrapped(self, name: str, pointer: Any, rows: int, columns: int, dtype: np.dtype[Any]) -> Data:
        skipped, rest = divmod(pointer.offset, dtype.itemsize)
        # On any other device it would be another instance's, and be taken for an unrelated buffer.
        if isinstance(self._device, str) or not _is_adopted(self._device):
            raise InputError(f"{name} is in a buffer, which needs a device from wn_device_adopt.")
        if pointer.data:
            raise InputError(f"{name} has both data and a buffer. Set one, and leave the other null.")
        if rest:
            raise InputError(f"{name}.offset must be a multiple of {dtype.itemsize}, not {pointer.offset:,}.")
        if not rows * columns:
            return array_at(name, None, rows, columns, dtype)
        whole = self.enter_context(self._device.wrap_buffer(pointer.buffer, skipped + rows * columns, dtype))
        return whole.view(skipped).reshape((rows, columns))

    def wait(self) -> None:
        """No exit handler of Python's runs in a C host, so no work may outlast a call."""
        if not isinstance(self._device, str):
            self._device.wait()


def host_input(name: str, pointer: Any) -> NDArray[Any]:
    dtype = DTYPES.get(pointer.dtype) or chosen(f"{name}.dtype", pointer.dtype, DTYPES)
    return array_at(f"{name}.data", pointer.data, pointer.rows, pointer.dim, dtype, pointer.offset)


def bits_input(name: str, pointer: Any, n_bits: int) -> NDArray[Any]:
    if (given(name, pointer).dtype, pointer.dim) != (BITS, n_bits) or pointer.buffer:
        raise InputError(f"{name} must be WN_BITS of dim {n_bits:,} in host memory, for this binary index.")
    return array_at(
        f"{name}.data", pointer.data, pointer.rows, (n_bits + 7) // 8, np.dtype(np.uint8), pointer.offset
    )


def _is_adopted(device: Device) -> bool:
    from ..gpu.internal import queue_of  # It loads wgpu-native, which the NumPy engine does without.

    return queue_of(device).context.is_adopted
