"""View a call's wn_input and wn_output structs as NumPy arrays or as `Buffer`s, without copying.

Each struct describes a matrix in one of three places: the host's memory, a buffer that `buffer_create` has
made, or the host's own WGPUBuffer on an adopted device.
"""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ...compute.engine import ArrayOrBuffer
from ...errors import InputError
from ..pointers import DTYPES, UINT8, WN_BITS, decode_enum, matrix_at, require_pointer
from .buffers import find_own_buffer
from .devices import require_adopted

if TYPE_CHECKING:
    from ...gpu.device import Device


class BorrowedMatrices(ExitStack):
    """Makes the views for one call. On exit, it releases the references that it took to a host's buffers."""

    def __init__(self, device: Device | str) -> None:
        super().__init__()
        self._device = device

    def view_input(self, name: str, struct: Any) -> ArrayOrBuffer:
        """Return the matrix of floats that a wn_input describes."""
        require_pointer(name, struct)
        if not struct.buffer:
            return view_host_input(name, struct)
        dtype = decode_enum(f"{name}.dtype", struct.dtype, DTYPES, "wn_dtype")
        return self._view_buffer(name, struct, struct.rows, struct.dim, dtype)

    def view_output(
        self, name: str, struct: Any, rows: int, columns: int, dtype: np.dtype[Any]
    ) -> ArrayOrBuffer:
        """Return a wn_output as a matrix of this shape and dtype. Raise if it has too little room."""
        require_pointer(name, struct)
        nbytes = rows * columns * dtype.itemsize
        if struct.size < nbytes:
            raise InputError(f"{name}.size is {struct.size:,}, but the result has {nbytes:,} bytes.")
        if struct.buffer:
            return self._view_buffer(name, struct, rows, columns, dtype)
        return matrix_at(f"{name}.data", struct.data, rows, columns, dtype, struct.offset)

    def _view_buffer(
        self, name: str, struct: Any, rows: int, columns: int, dtype: np.dtype[Any]
    ) -> ArrayOrBuffer:
        """Return the matrix in the WGPUBuffer of a wn_input or wn_output. An empty one is a NumPy array."""
        buffer_name = f"{name}.buffer"
        own_buffer = find_own_buffer(buffer_name, struct.buffer, self._device)  # None if it is the host's
        device = own_buffer.whole.device if own_buffer else require_adopted(buffer_name, self._device)
        if struct.data:
            raise InputError(f"{name} has both data and a buffer. Set one, and leave the other null.")
        if struct.offset % dtype.itemsize:
            raise InputError(f"{name}.offset must be a multiple of {dtype.itemsize}, not {struct.offset:,}.")

        value_count = rows * columns
        if value_count == 0:
            return matrix_at(name, None, rows, columns, dtype)
        if own_buffer:
            view = own_buffer.view(buffer_name, struct.offset, value_count * dtype.itemsize)
            return view.reinterpret(dtype).reshape((rows, columns))

        first_value = struct.offset // dtype.itemsize
        wrapped = self.enter_context(device.wrap_buffer(struct.buffer, first_value + value_count, dtype))
        return wrapped.view(first_value).reshape((rows, columns))


def view_host_input(name: str, struct: Any) -> NDArray[Any]:
    """Return the matrix of floats that a wn_input has in the host's memory."""
    # This is on the path of a one-query search, so `decode_enum` is called only to raise its error.
    dtype = DTYPES.get(struct.dtype)
    if dtype is None:
        dtype = decode_enum(f"{name}.dtype", struct.dtype, DTYPES, "wn_dtype")
    return matrix_at(f"{name}.data", struct.data, struct.rows, struct.dim, dtype, struct.offset)


def view_bits_input(name: str, struct: Any, n_bits: int) -> NDArray[Any]:
    """Return the rows of packed bits that a wn_input has for a binary index of ``n_bits``."""
    require_pointer(name, struct)
    if struct.dtype != WN_BITS or struct.dim != n_bits or struct.buffer:
        raise InputError(f"{name} must be WN_BITS of dim {n_bits:,} in host memory, for this binary index.")
    row_bytes = (n_bits + 7) // 8
    return matrix_at(f"{name}.data", struct.data, struct.rows, row_bytes, UINT8, struct.offset)


def copy_result(output: ArrayOrBuffer, result: ArrayOrBuffer) -> None:
    """Copy ``result`` into ``output``. Each may be a NumPy array or a `Buffer`."""
    if isinstance(output, np.ndarray):
        output[:] = np.asarray(result).reshape(output.shape)
    elif isinstance(result, np.ndarray):
        output.write(result.reshape(output.shape))
    else:
        output.copy_from(result)
