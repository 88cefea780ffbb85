"""An array on the GPU."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ..arrays import as_array
from ..checks import whole_number
from ..closing import Closing
from ..errors import DimensionMismatchError, InputError
from ..sizes import round_up
from .runtime import transfer
from .runtime.host import checked_handle
from .runtime.spans import Block, Span

if TYPE_CHECKING:
    from .device import Device


class Buffer(Closing):
    """One ``WGPUBuffer`` with a shape and a dtype, or a view of some of its rows.

    Make one with `Device.upload`, `Device.zeros` or `Device.wrap_buffer`. It is freed when it is closed, or
    dropped together with its views.
    """

    __slots__ = ("__weakref__", "_base", "_free", "device", "dtype", "shape", "span")

    def __init__(
        self, device: Device, span: Span, shape: tuple[int, ...], dtype: np.dtype[Any], base: Buffer | None
    ) -> None:
        self.device, self.span, self.shape, self.dtype, self._base = device, span, shape, dtype, base
        self._free: Callable[[Block], None] | None = None

    @classmethod
    def allocate(
        cls, device: Device, shape: int | Iterable[int], dtype: DTypeLike, pooled: bool = False
    ) -> Buffer:
        """Zeros, or with ``pooled`` any contents, in memory that comes from the pool and goes back to it.

        Pooled memory is whole vec4s, so that kernels can write it that way.
        """
        shape, dtype, pool = _checked_shape(shape), storable_dtype(dtype), device.queue.pool
        nbytes = math.prod(shape) * dtype.itemsize
        block = pool.acquire(round_up(nbytes, 16), exact=True) if pooled else pool.allocate(nbytes)
        buffer = cls(device, Span(block, 0, nbytes), shape, dtype, None)
        return buffer._freed_by(pool.recycle if pooled else pool.free)

    @classmethod
    def wrap(cls, device: Device, handle: Any, shape: int | Iterable[int], dtype: DTypeLike) -> Buffer:
        shape, dtype, pool = _checked_shape(shape), storable_dtype(dtype), device.queue.pool
        nbytes = math.prod(shape) * dtype.itemsize
        span = Span(pool.wrap(checked_handle("buffer", handle), nbytes), 0, nbytes)
        return cls(device, span, shape, dtype, None)._freed_by(pool.free)

    def _freed_by(self, free: Callable[[Block], None]) -> Buffer:
        self._free, block = free, self.span.block
        block.context.watch(self, free, block)  # A cached bind group may outlive the buffer.
        return self

    @property
    def nbytes(self) -> int:
        return self.span.nbytes

    @property
    def is_view(self) -> bool:
        return self._base is not None

    @property
    def handle(self) -> Any:
        """The ``WGPUBuffer``, lent. For a view it is the whole buffer's."""
        self.require_open()
        return self.span.block.handle

    @property
    def words(self) -> Span | None:
        """The span as whole words, which is how the GPU moves it; None if it shares one with other rows."""
        block, offset, nbytes = self.span
        if offset % 4 or (nbytes % 4 and not self._reaches_end()):
            return None
        return Span(block, offset, round_up(nbytes, 4)) if nbytes % 4 else self.span

    def _reaches_end(self) -> bool:
        """Is the rest of its last word padding? In a host's buffer it is the host's."""
        is_ours = self.span.block.allocation.size > 0
        return is_ours and (self._base is None or self.span.offset + self.nbytes == self._base.nbytes)

    def require_open(self) -> None:
        block = self.span.block
        if block.handle is None or block.context.refusal:
            block.context.require_usable()
            self.device.queue.require(block)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A buffer of shape () has no length.")
        return self.shape[0]

    def view(self, start: int = 0, stop: int | None = None) -> Buffer:
        """The rows from ``start`` up to ``stop``, sharing this buffer's memory."""
        self.require_open()
        if not self.shape:
            raise InputError("A buffer of shape () has no rows.")
        start = whole_number("start", start, 0, len(self))
        stop = len(self) if stop is None else whole_number("stop", stop, start, len(self))
        row = math.prod(self.shape[1:]) * self.dtype.itemsize
        span = self.span.part(start * row, (stop - start) * row)
        return self._sharing(span, (stop - start, *self.shape[1:]))

    def reshape(self, shape: int | Iterable[int]) -> Buffer:
        """The same memory under another shape."""
        self.require_open()
        shape = _checked_shape(shape)
        if math.prod(shape) != math.prod(self.shape):
            raise DimensionMismatchError(f"A buffer of shape {self.shape} cannot have the shape {shape}.")
        return self._sharing(self.span, shape)

    def _sharing(self, span: Span, shape: tuple[int, ...]) -> Buffer:
        return Buffer(self.device, span, shape, self.dtype, self if self._base is None else self._base)

    def write(self, array: ArrayLike) -> None:
        """Replace the contents. The array has this shape or is flat, and is cast within its kind."""
        self.require_open()
        array = as_array("The array", array)
        if array.shape != self.shape and array.shape != (math.prod(self.shape),):
            raise DimensionMismatchError(
                f"An array of shape {array.shape} cannot fill a buffer of shape {self.shape}. "
                "To write some of the rows, use view(start, stop)."
            )
        if array.dtype != self.dtype and array.size:
            _check_cast(array, self.dtype)
        transfer.write(self.device.queue, self.span, array, self.dtype, self._reaches_end())

    def read(self) -> NDArray[Any]:
        """Wait for the work submitted so far, and return a copy of the contents."""
        self.require_open()
        return transfer.read(self.device.queue, self.span, self.shape, self.dtype)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise InputError("A GPU buffer cannot become an array without a copy.")
        return np.asarray(self.read(), dtype)

    def copy_from(self, other: Buffer) -> None:
        """Take the contents of a buffer with the same dtype and number of elements, on the GPU."""
        if not isinstance(other, Buffer):
            raise InputError(f"copy_from takes a Buffer, not {type(other).__name__}. For arrays, use write.")
        self.require_open()
        self.device.queue.require(other.span.block)
        if (other.dtype, other.nbytes) != (self.dtype, self.nbytes):
            raise DimensionMismatchError(f"{other!r} cannot be copied into {self!r}.")
        source, target = other.words, self.words
        if source is None or target is None:
            if not (other.span.offset | self.span.offset) % 4 and (whole := self.nbytes // 4 * 4):
                # Only the last bytes need the host.
                to, given = (
                    Buffer(self.device, each.span, (each.nbytes,), np.dtype("u1"), each)
                    for each in (self, other)
                )
                last = given.view(whole).read()
                to.view(0, whole).copy_from(given.view(0, whole))
                transfer.write(self.device.queue, to.view(whole).span, last, last.dtype, self._reaches_end())
                return
            self.write(other.read().reshape(self.shape))
        elif source.block is target.block:  # WebGPU copies only between two buffers.
            with Buffer.allocate(self.device, self.shape, self.dtype, pooled=True) as between:
                between.copy_from(other)
                self.copy_from(between)
        else:
            with self.device.sequence() as steps:
                steps.add_copy(source, target)
                steps.submit()

    def clear(self) -> None:
        """Set every byte to zero."""
        if (words := self.words) is None:
            self.write(np.broadcast_to(np.zeros((), self.dtype), self.shape))
        else:
            with self.device.sequence() as steps:
                steps.add_clear(words)
                steps.submit()

    def close(self) -> None:
        """Free the memory. Closing a view does nothing."""
        if self._free:
            self._free(self.span.block)

    def __repr__(self) -> str:
        return f"<Buffer {self.shape} {self.dtype}>"


def _checked_shape(shape: int | Iterable[int]) -> tuple[int, ...]:
    lengths: Any = shape if np.iterable(shape) else (shape,)
    return tuple([whole_number("Each length of a shape", length, 0, 2**48) for length in lengths])


def storable_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """A dtype of numbers, or of records of them, in the GPU's byte order."""
    try:
        result = np.dtype(dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"{dtype!r} is not a dtype.") from error
    if result.hasobject or result.subdtype or result.kind not in "biufcV" or not result.itemsize:
        raise InputError(f"The GPU holds numbers, or records of numbers, not {result}.")
    return result if result.isnative else result.newbyteorder("=")


def _check_cast(array: NDArray[Any], dtype: np.dtype[Any]) -> None:
    if array.dtype.kind in "iu" and dtype.kind in "iu":
        low, high, allowed = int(array.min()), int(array.max()), np.iinfo(dtype)
        if low < allowed.min or high > allowed.max:
            raise InputError(f"Values from {low} to {high} do not fit a buffer of {dtype}.")
    elif not np.can_cast(array.dtype, dtype, "same_kind"):
        raise InputError(f"{array.dtype} values cannot be written to a buffer of {dtype}. Use astype first.")
