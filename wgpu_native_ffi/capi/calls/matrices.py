"""A call's wn_input and wn_output, as arrays or Buffers."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ...compute.engine import Data
from ...errors import InputError
from ..pointers import BITS, BYTE, DTYPES, array_at, chosen, given
from .buffers import created, require_native
from .devices import adopted

if TYPE_CHECKING:
    from ...gpu.device import Device


class Borrowed(ExitStack):
    """A call's matrices. Those in the host's buffers are let go at the end."""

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
        require_native(f"{name}.buffer", pointer.buffer)
        own = created.get((self._device, pointer.buffer))
        device = own.whole.device if own else adopted(f"{name}.buffer", self._device)
        if pointer.data:
            raise InputError(f"{name} has both data and a buffer. Set one, and leave the other null.")
        if rest:
            raise InputError(f"{name}.offset must be a multiple of {dtype.itemsize}, not {pointer.offset:,}.")
        if not rows * columns:
            return array_at(name, None, rows, columns, dtype)
        if own:
            part = own.part(f"{name}.buffer", pointer.offset, rows * columns * dtype.itemsize)
            return part.reinterpret(dtype).reshape((rows, columns))
        whole = self.enter_context(device.wrap_buffer(pointer.buffer, skipped + rows * columns, dtype))
        return whole.view(skipped).reshape((rows, columns))


def host_input(name: str, pointer: Any) -> NDArray[Any]:
    dtype = DTYPES.get(pointer.dtype) or chosen(f"{name}.dtype", pointer.dtype, DTYPES)
    return array_at(f"{name}.data", pointer.data, pointer.rows, pointer.dim, dtype, pointer.offset)


def bits_input(name: str, pointer: Any, n_bits: int) -> NDArray[Any]:
    if (given(name, pointer).dtype, pointer.dim) != (BITS, n_bits) or pointer.buffer:
        raise InputError(f"{name} must be WN_BITS of dim {n_bits:,} in host memory, for this binary index.")
    return array_at(f"{name}.data", pointer.data, pointer.rows, (n_bits + 7) // 8, BYTE, pointer.offset)


def fill(out: Data, result: Data) -> None:
    if isinstance(out, np.ndarray):
        out[:] = np.asarray(result).reshape(out.shape)
    elif isinstance(result, np.ndarray):
        out.write(result.reshape(out.shape))
    else:
        out.copy_from(result)
