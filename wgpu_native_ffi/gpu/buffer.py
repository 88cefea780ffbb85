"""Hold an array on the GPU, and move its contents to and from the host.

A `Buffer` is a shape and a dtype over a *span*, which is a range of bytes in a *block*, a native buffer. The
Buffer that was created with the block owns it, and frees it when it is closed or dropped. A *view* shares the
block, and keeps its owner alive.

WebGPU copies, clears and binds only whole *words* of 4 bytes. A view of narrower values may share its first
or last word with other rows, which must not change. `as_whole_words` detects that, and such data then goes by
way of the host.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._util.checks import checked_int
from .._util.closing import Closing, close_on_failure
from .._util.sizes import round_up
from ..errors import DimensionMismatchError, InputError
from ..native.handles import checked_handle
from .dtypes import as_shape, as_storable_dtype, check_cast, prepare_out
from .pending import PendingRead
from .records import arrange_for_upload, pack_values
from .runtime import transfers
from .runtime.commands import CommandList
from .runtime.pool import Loan
from .runtime.queue import Queue
from .runtime.resources import GENERAL_USAGE, WORD_BYTES, Block, Span

if TYPE_CHECKING:
    from .device import Device

VEC4_BYTES = 4 * WORD_BYTES
_NO_SPAN: Any = None  # The span of a Buffer that is still being made


class Buffer(Closing):
    """An array on the GPU: one ``WGPUBuffer`` with a shape and a dtype, or a view of some of its rows.

    Make one with `Device.upload`, `Device.zeros` or `Device.wrap_buffer`. Its memory is freed when it is
    closed, or when it and all its views have been dropped.
    """

    __slots__ = (
        "__weakref__",
        "_base",
        "_bound_spans",
        "_free_block",
        "_queue",
        "_span",
        "device",
        "dtype",
        "shape",
    )

    def __init__(
        self, device: Device, span: Span, shape: tuple[int, ...], dtype: np.dtype[Any], base: Buffer | None
    ) -> None:
        self.device = device
        self.shape = shape
        self.dtype = dtype
        self._queue = device._queue
        self._span = span
        self._base = base  # For a view, this is the Buffer that owns the block.
        self._free_block: Callable[[Block], None] | None = None  # Only the owner has this.
        # The span to bind, for each kernel parameter that has accepted this buffer. Later calls skip the
        # parameter's checks.
        self._bound_spans: dict[object, Span] = {}

    @property
    def nbytes(self) -> int:
        """The buffer's size in bytes."""
        return self._span.nbytes

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def label(self) -> str | None:
        """The buffer's name in error messages. A view has the label of the buffer that it was taken from."""
        return self._span.block.label

    @property
    def is_view(self) -> bool:
        """Whether this buffer shares the memory of another."""
        return self._base is not None

    @property
    def handle(self) -> Any:
        """The ``WGPUBuffer``, which is borrowed: do not release it. A view gives the whole buffer's."""
        require_open(self)
        return self._span.block.handle

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A buffer of shape () has no length.")
        return self.shape[0]

    def view(self, start: int = 0, stop: int | None = None) -> Buffer:
        """Return a view of consecutive rows.

        :param start: the first row.
        :param stop: the row after the last one. None means the end of the buffer.
        :returns: a buffer that shares this one's memory.
        """
        require_open(self)
        if not self.shape:
            raise InputError("A buffer of shape () has no rows.")
        start = checked_int("start", start, 0, len(self))
        stop = len(self) if stop is None else checked_int("stop", stop, start, len(self))

        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        span = self._span.part(start * row_bytes, (stop - start) * row_bytes)
        return self._new_view(span, (stop - start, *self.shape[1:]), self.dtype)

    def __getitem__(self, rows: slice | int) -> Buffer:
        """Return a `view` of rows that are selected as in NumPy, so negative numbers count from the end.

        :param rows: one row's number, or a slice without a step.
        :returns: a buffer that shares this one's memory.
        """
        count = len(self) if self.shape else 0
        if not isinstance(rows, slice):
            if not count:
                raise InputError(f"{self!r} has no rows.")
            row = checked_int("A buffer's index, unless a slice of rows,", rows, -count, count - 1) % count
            return self.view(row, row + 1).reshape(self.shape[1:])

        try:
            start, stop, step = rows.indices(count)
        except (TypeError, ValueError) as error:
            raise InputError(f"{rows!r} is no slice of rows: {error}") from None
        if step != 1:
            raise InputError(f"A view's rows follow one another, so its step cannot be {step}.")
        return self.view(start, max(start, stop))

    def __setitem__(self, rows: slice | int, values: ArrayLike | Buffer) -> None:
        """Replace some rows.

        :param rows: one row's number, or a slice without a step.
        :param values: an array as for `write`, a Buffer as for `copy_from`, a number as for `fill`, or one
            row to repeat in all the selected rows.
        """
        view = self[rows]
        if isinstance(values, Buffer):
            view.copy_from(values)
            return

        array = arrange_for_upload(values, self.dtype)
        if not array.ndim:
            view.fill(array)
            return
        # An array that does not broadcast is left to `write`, which takes a flat one and refuses any other.
        with suppress(ValueError):
            array = np.broadcast_to(array, view.shape)
        view.write(array)

    __iter__ = None  # Otherwise `list(buffer)` would make a view of each row. Use `read` instead.

    def reshape(self, shape: int | Iterable[int], *more: int) -> Buffer:
        """View the same memory under another shape.

        :param shape: the new shape, with the same number of elements. One length may be -1, and is then
            worked out from the others.
        :param more: the remaining lengths, if ``shape`` is only the first, as in ``reshape(2, 3)``.
        :returns: a buffer that shares this one's memory.
        :raises DimensionMismatchError: if the number of elements differs.
        """
        require_open(self)
        requested = as_shape((shape, *more) if more else shape, min_length=-1)  # type: ignore[arg-type]

        new_shape = requested
        known_size = math.prod(length for length in requested if length != -1)
        if requested.count(-1) == 1 and known_size:
            new_shape = tuple(self.size // known_size if length == -1 else length for length in requested)
        if -1 in new_shape or math.prod(new_shape) != self.size:
            raise DimensionMismatchError(f"{self!r} cannot have the shape {requested}.")
        return self._new_view(self._span, new_shape, self.dtype)

    def reinterpret(self, dtype: DTypeLike) -> Buffer:
        """View the same bytes as another dtype. If its size differs, the last axis changes length to match.

        The GPU holds whole words of 4 bytes. So if a buffer with one axis ends inside a word, a view of it as
        a 4-byte dtype includes all of that last word.

        :param dtype: any dtype of a fixed size, or ``bytes`` for an untyped view, which any binding accepts.
        :returns: a buffer that shares this one's memory.
        :raises DimensionMismatchError: if the last axis does not hold a whole number of the new values.
        """
        require_open(self)
        new_dtype = as_storable_dtype(dtype)
        is_flat = self.ndim < 2
        ends_inside_word = self.nbytes % WORD_BYTES != 0
        if is_flat and ends_inside_word and new_dtype.itemsize == WORD_BYTES:
            words = as_whole_words(self)
            if words is not None:
                return self._new_view(words, (words.nbytes // WORD_BYTES, *new_dtype.shape), new_dtype.base)

        shape = self.shape
        if new_dtype.itemsize != self.dtype.itemsize:
            axis_bytes = math.prod(shape[-1:]) * self.dtype.itemsize
            length, remainder = divmod(axis_bytes, new_dtype.itemsize)
            if remainder:
                raise DimensionMismatchError(
                    f"The last axis of {self!r} has {axis_bytes:,} bytes, which is no multiple of "
                    f"{new_dtype.itemsize:,}."
                )
            shape = (*shape[:-1], length)
        return self._new_view(self._span, (*shape, *new_dtype.shape), new_dtype.base)

    def _new_view(self, span: Span, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer:
        owner = self if self._base is None else self._base
        return Buffer(self.device, span, shape, dtype, owner)

    def write(self, array: ArrayLike) -> None:
        """Replace the buffer's contents with data from the host.

        :param array: an array of this shape, a flat array with as many elements, or ``bytes``. Values are
            cast within their kind, so float64 becomes float32, but floats do not become integers.
        :raises DimensionMismatchError: if the array has another shape.
        """
        require_open(self)
        if type(array) is not np.ndarray or array.dtype != self.dtype:
            array = arrange_for_upload(array, self.dtype)
        if array.shape != self.shape and array.shape != (self.size,):
            raise DimensionMismatchError(
                f"An array of shape {array.shape} cannot fill {self!r}. "
                "To write fewer rows, take a slice with that many."
            )
        if array.dtype != self.dtype:
            check_cast(array, self.dtype, f"the {self._span.block.description}")

        # A view always keeps the rest of its last word, even where that is only padding.
        may_overwrite_padding = self._base is None and _ends_in_padding(self)
        transfers.write(self._queue, self._span, array, self.dtype, may_overwrite_padding)

    def fill(self, value: ArrayLike) -> None:
        """Set every element to one value. This uploads all the elements, so `clear` is quicker for zeros.

        :param value: a number or a record, which must fit the dtype.
        """
        element = pack_values(value, self.dtype, "The value")
        if element.ndim:
            raise InputError(f"fill takes one value, not an array of shape {element.shape}. Use write.")
        self.write(np.broadcast_to(element, self.shape))

    def item(self) -> Any:
        """Wait for the work submitted so far, and read the buffer's only element.

        :returns: a Python number, or a tuple for a record.
        :raises DimensionMismatchError: unless the buffer has exactly one element.
        """
        if self.size != 1:
            raise DimensionMismatchError(f"item needs one element, but {self!r} has {self.size:,}.")
        return self.read().item()

    def read(self, *, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Wait for the work submitted so far, and copy the contents to the host.

        :param out: a C-contiguous array of this shape and dtype to fill. None allocates a new one.
        :returns: ``out``, or the new array.
        """
        require_open(self)
        out = prepare_out(out, self.shape, self.dtype)
        return transfers.read(self._queue, self._span, out)

    def read_async(self, *, out: NDArray[Any] | None = None) -> PendingRead:
        """Submit a `read`, and return without waiting. Later work neither changes nor delays its result.

        :param out: an array to fill, as for `read`.
        :returns: the pending read. Await it, or call its ``result``.
        :raises OutOfMemoryError: if the device's memory budget has no room for a copy of the contents.
        """
        require_open(self)
        out = prepare_out(out, self.shape, self.dtype)
        return PendingRead(
            self._queue, out, partial(transfers.submit_buffer_pieces, self._queue, self._span, out)
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise InputError("A GPU buffer cannot become an array without a copy.")
        return np.asarray(self.read(), dtype)

    def copy(self) -> Buffer:
        """Copy the buffer on the GPU.

        :returns: a new buffer with the same shape, dtype and contents.
        :raises OutOfMemoryError: if the copy would exceed the device's memory budget.
        """
        require_open(self)
        copy = new_buffer(self.device, self.shape, self.dtype)
        with close_on_failure(copy):
            copy.copy_from(self)
        return copy

    def copy_from(self, other: Buffer) -> None:
        """Replace the contents with those of another buffer, on the GPU.

        :param other: a buffer with the same dtype and number of elements.
        :raises DimensionMismatchError: if the dtype or the number of elements differs.
        """
        if not isinstance(other, Buffer):
            raise InputError(f"copy_from takes a Buffer, not {type(other).__name__}. For arrays, use write.")
        check_copy(other, self)

        source = as_whole_words(other)
        target = as_whole_words(self)
        if source is None or target is None:
            self._copy_through_host(other)
        elif source.block is target.block:  # WebGPU copies only between two different buffers.
            with pooled_buffer(self.device, self.shape, self.dtype) as temporary:
                temporary.copy_from(other)
                self.copy_from(temporary)
        else:
            make_commands = partial(_new_copy_commands, self._queue, source, target)
            self.device._calls.get_or_create((source, target), make_commands).submit()

    def _copy_through_host(self, other: Buffer) -> None:
        """Copy from ``other`` where one of the buffers does not consist of whole words.

        If both start at a word, the GPU copies the whole words, and only the last bytes go through the host.
        """
        are_aligned = other._span.offset % WORD_BYTES == 0 and self._span.offset % WORD_BYTES == 0
        gpu_bytes = self.nbytes // WORD_BYTES * WORD_BYTES if are_aligned else 0
        source = other._view_as_bytes()
        target = self._view_as_bytes()

        # The views may overlap, so the rest is read before anything is written.
        rest = source.view(gpu_bytes).read()
        if gpu_bytes:
            target.view(0, gpu_bytes).copy_from(source.view(0, gpu_bytes))
        target.view(gpu_bytes).write(rest)

    def _view_as_bytes(self) -> Buffer:
        return self._new_view(self._span, (self.nbytes,), np.dtype(np.uint8))

    def clear(self) -> None:
        """Set every byte to zero."""
        words = as_whole_words(self)
        if words is None:
            self.write(np.broadcast_to(np.zeros((), self.dtype), self.shape))
        else:
            commands = CommandList(self._queue)
            commands.add_clear(words)
            commands.submit()

    def close(self) -> None:
        """Free the memory. Closing a view does nothing."""
        if self._free_block:
            self._free_block(self._span.block)

    def __repr__(self) -> str:
        label = f" {self.label!r}" if self.label else ""
        return f"<Buffer{label} {self.shape} {self.dtype}>"


def _new_copy_commands(queue: Queue, source: Span, target: Span) -> CommandList:
    commands = CommandList(queue)
    commands.add_copy(source, target)
    return commands


def new_buffer(
    device: Device,
    shape: int | Iterable[int],
    dtype: DTypeLike,
    usage: int = GENERAL_USAGE,
    label: str | None = None,
) -> Buffer:
    """Allocate a buffer of zeros. ``usage`` has ``WGPUBufferUsage`` flags."""
    return _new_owner(device, shape, dtype, partial(device._queue.pool.allocate, usage=usage, label=label))


def wrap_host_buffer(device: Device, handle: Any, shape: int | Iterable[int], dtype: DTypeLike) -> Buffer:
    """Return a Buffer over a host application's ``WGPUBuffer``. Closing it only releases a reference."""
    wrap = partial(device._queue.pool.wrap, checked_handle("buffer", handle))
    return _new_owner(device, shape, dtype, wrap)


def _new_owner(
    device: Device, shape: int | Iterable[int], dtype: DTypeLike, get_block: Callable[[int], Block]
) -> Buffer:
    """Make a Buffer that owns the block ``get_block(nbytes)``, and frees it in the end.

    Any axes of the dtype become the last axes of the shape.
    """
    shape = as_shape(shape)
    dtype = as_storable_dtype(dtype)
    nbytes = math.prod(shape) * dtype.itemsize

    block = get_block(nbytes)
    buffer = Buffer(device, Span(block, 0, nbytes), (*shape, *dtype.shape), dtype.base, None)
    buffer._free_block = device._queue.pool.free
    # A cached bind group may keep the block alive, so the memory is freed when the Buffer is dropped.
    block.context.watch(buffer, buffer._free_block, block)
    return buffer


def pooled_buffer(device: Device, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer:
    """Return a buffer of undefined contents, whose memory comes from the device's pool and goes back to it.

    The block is rounded up to whole vec4s, so that kernels can write it a vec4 at a time. The shape and the
    dtype are not checked.
    """
    pool = device._queue.pool
    nbytes = math.prod(shape) * dtype.itemsize
    # The Buffer is watched before it has a block, so that the block comes back even after Ctrl-C.
    buffer = Buffer(device, _NO_SPAN, shape, dtype, None)
    loan = Loan()
    device._queue.context.watch(buffer, pool.take_back, loan)
    buffer._span = Span(pool.acquire(round_up(nbytes, VEC4_BYTES), exact=True, loan=loan), 0, nbytes)
    buffer._free_block = pool.recycle
    return buffer


def truncate(buffer: Buffer, length: int) -> Buffer:
    """Shorten a new flat buffer that no one else has seen yet, and return it. It keeps all its memory."""
    buffer.shape = (length,)
    buffer._span = buffer._span.part(0, length * buffer.dtype.itemsize)
    return buffer


def require_open(buffer: Buffer) -> None:
    """Raise if the buffer has been closed, or if its device can no longer be used."""
    block = buffer._span.block
    if block.handle is None or block.context.unusable_error:  # This test spares the usual case both calls.
        block.context.require_usable()
        buffer._queue.require(block)


def check_copy(source: Buffer, target: Buffer) -> None:
    """Raise unless both buffers are open, are on one device, and have the same dtype and size."""
    require_open(target)
    target._queue.require(source._span.block)
    if (source.dtype, source.nbytes) != (target.dtype, target.nbytes):
        raise DimensionMismatchError(f"{source!r} cannot be copied into {target!r}.")


def as_whole_words(buffer: Buffer) -> Span | None:
    """Return the buffer's span rounded up to whole words, or None if it shares a word with other data."""
    block, offset, nbytes = buffer._span
    if offset % WORD_BYTES:
        return None
    if nbytes % WORD_BYTES == 0:
        return buffer._span
    if not _ends_in_padding(buffer):
        return None
    return Span(block, offset, round_up(nbytes, WORD_BYTES))


def _ends_in_padding(buffer: Buffer) -> bool:
    """Return whether the rest of the buffer's last word is unused.

    In a wrapped buffer, those bytes belong to the host application.
    """
    block, offset, nbytes = buffer._span
    is_wrapped = block.allocation.size == 0  # A wrapped block takes none of our memory budget.
    reaches_end = buffer._base is None or offset + nbytes == buffer._base.nbytes
    return reaches_end and not is_wrapped
