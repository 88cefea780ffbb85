"""An array on the GPU."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._util.checks import whole_number
from .._util.closing import Closing, closed_on_failure
from .._util.sizes import round_up
from ..errors import DimensionMismatchError, InputError
from ..native.handles import checked_handle
from .dtypes import check_cast, checked_out, checked_shape, storable_dtype
from .pending import PendingRead
from .records import arranged, packed
from .runtime import transfers
from .runtime.commands import CommandList
from .runtime.resources import GENERAL, Block, Span

if TYPE_CHECKING:
    from .device import Device


class Buffer(Closing):
    """One ``WGPUBuffer`` with a shape and a dtype, or a view of some of its rows.

    Make one with `Device.upload`, `Device.zeros` or `Device.wrap_buffer`. It is freed when it is closed, or
    dropped together with its views.
    """

    __slots__ = ("__weakref__", "_base", "_bound", "_free", "_queue", "_span", "device", "dtype", "shape")

    def __init__(
        self, device: Device, span: Span, shape: tuple[int, ...], dtype: np.dtype[Any], base: Buffer | None
    ) -> None:
        self.device, self.shape, self.dtype = device, shape, dtype
        self._queue, self._span, self._base = device._queue, span, base
        self._free: Callable[[Block], None] | None = None
        self._bound: dict[object, Span] = {}  # What the kernel parameters that have accepted it bind

    @property
    def nbytes(self) -> int:
        """Its size in bytes."""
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
        """What errors call it. A view has its buffer's."""
        return self._span.block.label

    @property
    def is_view(self) -> bool:
        """Does it share another buffer's memory?"""
        return self._base is not None

    @property
    def handle(self) -> Any:
        """The ``WGPUBuffer``, borrowed: do not release it. For a view it is the whole buffer's."""
        require_open(self)
        return self._span.block.handle

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A buffer of shape () has no length.")
        return self.shape[0]

    def view(self, start: int = 0, stop: int | None = None) -> Buffer:
        """Some of its rows.

        :param start: the first.
        :param stop: the one after the last. None is the end.
        :returns: a buffer that shares this one's memory.
        """
        require_open(self)
        if not self.shape:
            raise InputError("A buffer of shape () has no rows.")
        start = whole_number("start", start, 0, len(self))
        stop = len(self) if stop is None else whole_number("stop", stop, start, len(self))
        row = math.prod(self.shape[1:]) * self.dtype.itemsize
        span = self._span.part(start * row, (stop - start) * row)
        return self._sharing(span, (stop - start, *self.shape[1:]), self.dtype)

    def __getitem__(self, rows: slice | int) -> Buffer:
        """A `view`, counted as NumPy counts.

        :param rows: one row, or a slice without a step.
        :returns: a buffer that shares this one's memory.
        """
        count = len(self) if self.shape else 0
        if not isinstance(rows, slice):
            if not count:
                raise InputError(f"{self!r} has no rows.")
            row = whole_number("A buffer's index, unless a slice of rows,", rows, -count, count - 1) % count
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

        :param rows: one row, or a slice without a step.
        :param values: an array as for `write`, a Buffer as for `copy_from`, a number as for `fill`, or
            one row for all.
        """
        view = self[rows]
        if isinstance(values, Buffer):
            view.copy_from(values)
            return
        array = arranged(values, self.dtype)
        if not array.ndim:
            view.fill(array)
            return
        with suppress(ValueError):  # `write` takes a flat array too, and refuses any other.
            array = np.broadcast_to(array, view.shape)
        view.write(array)

    __iter__ = None  # Otherwise `list(buffer)` would make a view of each row. Use `read`.

    def reshape(self, shape: int | Iterable[int], *more: int) -> Buffer:
        """View the same memory under another shape.

        :param shape: with as many elements. One length may be -1, which is worked out.
        :param more: the other lengths, if ``shape`` is the first.
        :returns: a view.
        :raises DimensionMismatchError: if the count differs.
        """
        require_open(self)
        lengths = wanted = checked_shape((shape, *more) if more else shape, least=-1)  # type: ignore[arg-type]
        known = math.prod(length for length in wanted if length != -1)
        if wanted.count(-1) == 1 and known:
            lengths = tuple(self.size // known if length == -1 else length for length in wanted)
        if -1 in lengths or math.prod(lengths) != self.size:
            raise DimensionMismatchError(f"{self!r} cannot have the shape {wanted}.")
        return self._sharing(self._span, lengths, self.dtype)

    def reinterpret(self, dtype: DTypeLike) -> Buffer:
        """View the same bytes as another dtype. If its size differs, the last axis changes length to match.

        Bytes that end inside a word get a whole last word, as the GPU holds them, if the buffer has one axis.

        :param dtype: any of a fixed size, or ``bytes`` for an untyped view, which any binding takes.
        :returns: a view.
        :raises DimensionMismatchError: if its size does not divide the last axis's.
        """
        require_open(self)
        new, shape = storable_dtype(dtype), self.shape
        if self.ndim < 2 and new.itemsize == 4 and self.nbytes % 4 and (words := words_of(self)):
            return self._sharing(words, (words.nbytes // 4, *new.shape), new.base)
        if new.itemsize != self.dtype.itemsize:
            count, rest = divmod(row := math.prod(shape[-1:]) * self.dtype.itemsize, new.itemsize)
            if rest:
                raise DimensionMismatchError(
                    f"The last axis of {self!r} has {row:,} bytes, which is no multiple of {new.itemsize:,}."
                )
            shape = (*shape[:-1], count)
        return self._sharing(self._span, (*shape, *new.shape), new.base)

    def _sharing(self, span: Span, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer:
        return Buffer(self.device, span, shape, dtype, self if self._base is None else self._base)

    def write(self, array: ArrayLike) -> None:
        """Replace the contents.

        :param array: of this shape, or flat, or ``bytes``. It is cast within its kind.
        :raises DimensionMismatchError: for another shape.
        """
        require_open(self)
        if type(array) is not np.ndarray or array.dtype != self.dtype:
            array = arranged(array, self.dtype)
        if array.shape != self.shape and array.shape != (self.size,):
            raise DimensionMismatchError(
                f"An array of shape {array.shape} cannot fill {self!r}. "
                "To write fewer rows, take a slice with that many."
            )
        if array.dtype != self.dtype:
            check_cast(array, self.dtype, f"the {self._span.block.noun}")
        transfers.write(
            self._queue, self._span, array, self.dtype, self._base is None and _ends_in_padding(self)
        )

    def fill(self, value: ArrayLike) -> None:
        """Set every element to one value. It uploads them all, so `clear` is quicker for zeros.

        :param value: a number or a record, which must fit the dtype.
        """
        element = packed(value, self.dtype, "The value")
        if element.ndim:
            raise InputError(f"fill takes one value, not an array of shape {element.shape}. Use write.")
        self.write(np.broadcast_to(element, self.shape))

    def item(self) -> Any:
        """Wait, and read its only element.

        :returns: a Python number, or a tuple for a record.
        :raises DimensionMismatchError: unless it has exactly one.
        """
        if self.size != 1:
            raise DimensionMismatchError(f"item needs one element, but {self!r} has {self.size:,}.")
        return self.read().item()

    def read(self, *, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Wait for the work submitted so far, and copy the contents to the host.

        :param out: an array of this shape and dtype to fill.
        :returns: ``out``, or a new array.
        """
        require_open(self)
        out = checked_out(out, self.shape, self.dtype)
        return transfers.read(self._queue, self._span, out)

    def read_async(self, *, out: NDArray[Any] | None = None) -> PendingRead:
        """Submit a `read`, and return without waiting. Later work neither changes nor delays it.

        :param out: as for `read`.
        :returns: the read, which is awaitable.
        :raises OutOfMemoryError: if the budget has no room for a copy.
        """
        require_open(self)
        out = checked_out(out, self.shape, self.dtype)
        return PendingRead(self._queue, out, partial(transfers.buffer_pieces, self._queue, self._span, out))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise InputError("A GPU buffer cannot become an array without a copy.")
        return np.asarray(self.read(), dtype)

    def copy(self) -> Buffer:
        """Copy it on the GPU.

        :returns: a new buffer with the same shape, dtype and contents.
        :raises OutOfMemoryError: if it exceeds the budget.
        """
        require_open(self)
        with closed_on_failure(copy := new_buffer(self.device, self.shape, self.dtype)):
            copy.copy_from(self)
        return copy

    def copy_from(self, other: Buffer) -> None:
        """Take another buffer's contents, on the GPU.

        :param other: one with the same dtype and count of elements.
        :raises DimensionMismatchError: if either differs.
        """
        if not isinstance(other, Buffer):
            raise InputError(f"copy_from takes a Buffer, not {type(other).__name__}. For arrays, use write.")
        check_copy(other, self)
        source, target = words_of(other), words_of(self)
        if source is None or target is None:
            self._copy_by_way_of_the_host(other)
        elif source.block is target.block:  # WebGPU copies only between two buffers.
            with pooled_buffer(self.device, self.shape, self.dtype) as between:
                between.copy_from(other)
                self.copy_from(between)
        else:
            commands = CommandList(self._queue)
            commands.add_copy(source, target)
            commands.submit()

    def _copy_by_way_of_the_host(self, other: Buffer) -> None:
        """If both start at a word, only the last bytes go that way."""
        whole = 0 if (other._span.offset | self._span.offset) % 4 else self.nbytes // 4 * 4
        source, target = (each._sharing(each._span, (each.nbytes,), np.dtype("u1")) for each in (other, self))
        rest = source.view(whole).read()
        if whole:
            target.view(0, whole).copy_from(source.view(0, whole))
        target.view(whole).write(rest)

    def clear(self) -> None:
        """Set every byte to zero."""
        if (words := words_of(self)) is None:
            self.write(np.broadcast_to(np.zeros((), self.dtype), self.shape))
        else:
            commands = CommandList(self._queue)
            commands.add_clear(words)
            commands.submit()

    def close(self) -> None:
        """Free the memory. Closing a view does nothing."""
        if self._free:
            self._free(self._span.block)

    def __repr__(self) -> str:
        label = f" {self.label!r}" if self.label else ""
        return f"<Buffer{label} {self.shape} {self.dtype}>"


def new_buffer(
    device: Device,
    shape: int | Iterable[int],
    dtype: DTypeLike,
    usage: int = GENERAL,
    label: str | None = None,
) -> Buffer:
    """Zeros."""
    pool = device._queue.pool
    return _owning(device, shape, dtype, lambda nbytes: pool.allocate(nbytes, usage, label=label), pool.free)


def pooled_buffer(device: Device, shape: int | Iterable[int], dtype: DTypeLike) -> Buffer:
    """Any contents, in memory that comes from the pool and goes back to it.

    It is whole vec4s, so that kernels can write it that way.
    """
    pool = device._queue.pool
    return _owning(
        device, shape, dtype, lambda nbytes: pool.acquire(round_up(nbytes, 16), exact=True), pool.recycle
    )


def wrapped_buffer(device: Device, handle: Any, shape: int | Iterable[int], dtype: DTypeLike) -> Buffer:
    pool = device._queue.pool
    return _owning(device, shape, dtype, partial(pool.wrap, checked_handle("buffer", handle)), pool.free)


def _owning(
    device: Device,
    shape: int | Iterable[int],
    dtype: DTypeLike,
    get_block: Callable[[int], Block],
    free: Callable[[Block], None],
) -> Buffer:
    shape, dtype = checked_shape(shape), storable_dtype(dtype)
    block = get_block(nbytes := math.prod(shape) * dtype.itemsize)
    buffer = Buffer(device, Span(block, 0, nbytes), (*shape, *dtype.shape), dtype.base, None)
    buffer._free = free
    block.context.watch(buffer, free, block)  # A cached bind group may outlive the buffer.
    return buffer


def require_open(buffer: Buffer) -> None:
    block = buffer._span.block
    if block.handle is None or block.context.refusal:
        block.context.require_usable()
        buffer._queue.require(block)


def check_copy(source: Buffer, target: Buffer) -> None:
    require_open(target)
    target._queue.require(source._span.block)
    if (source.dtype, source.nbytes) != (target.dtype, target.nbytes):
        raise DimensionMismatchError(f"{source!r} cannot be copied into {target!r}.")


def words_of(buffer: Buffer) -> Span | None:
    """Its span as whole words, which is how the GPU moves it; None if it shares one with other rows."""
    block, offset, nbytes = buffer._span
    if offset % 4 or (nbytes % 4 and not _ends_in_padding(buffer)):
        return None
    return Span(block, offset, round_up(nbytes, 4)) if nbytes % 4 else buffer._span


def _ends_in_padding(buffer: Buffer) -> bool:
    """Is the rest of its last word unused? In a host's buffer it is the host's."""
    block, offset, nbytes = buffer._span
    return block.allocation.size > 0 and (buffer._base is None or offset + nbytes == buffer._base.nbytes)
