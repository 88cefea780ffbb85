"""The C API's buffers, which are plain bytes with no shape or dtype.

Two kinds of handle meet here. A wn_buffer is this library's handle, and a WGPUBuffer is wgpu-native's. A
wn_buffer either owns a WGPUBuffer that `buffer_create` has made, or refers to a host's through `buffer_wrap`.

A WGPUBuffer is an address, and wgpu-native crashes on one that has been released, or takes it for whatever
has that address now. So a freed buffer keeps its WGPUBuffer for a while, without the memory, and is
recognised.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..._util.checks import checked_int
from ..._util.closing import close_on_failure
from ..._util.recent import remember
from ...errors import InputError
from ..handles import HandleTable
from ..pointers import MAX_BYTES, bytes_at, ffi, require_pointer
from .devices import require_adopted, require_gpu

if TYPE_CHECKING:
    from ...gpu.buffer import Buffer
    from ...gpu.device import Device

MAX_CACHED_VIEWS = 64  # A wn_buffer remembers this many views, and then forgets the oldest.
MAX_FREED_BUFFERS = 4096  # This many of the last freed buffers keep their WGPUBuffer.


class ByteBuffer:
    """The object behind a wn_buffer: a `Buffer` of bytes, and a cache of views of it.

    The views are cached because a kernel validates each `Buffer` object that it has not seen before.
    """

    def __init__(self, whole: Buffer) -> None:
        self.whole = whole
        self.size = whole.nbytes
        self.native_handle = whole.handle
        self.is_freed = False
        self._views = {(0, self.size): whole}  # Keyed by offset and size

    def view(self, name: str, offset: int, size: int) -> Buffer:
        """Return a view of ``size`` bytes at ``offset``. An error message calls the buffer ``name``."""
        view = self._views.get((offset, size))
        if view is not None:
            return view

        if not 0 <= size <= self.size - offset:
            # The size is negative if a kernel argument asks for the rest of the buffer from past its end.
            request = f"{size:,} bytes at offset {offset:,}" if size >= 0 else f"offset {offset:,}"
            raise InputError(f"{name} has {self.size:,} bytes, which is too few for {request}.")
        view = self.whole.view(offset, offset + size)
        return remember(self._views, (offset, size), view, MAX_CACHED_VIEWS)

    def close(self) -> None:
        self.is_freed = True
        if _created_buffers.get(self.native_handle) is self:
            _remember_freed(self)
        self.whole.close()


buffers: HandleTable[ByteBuffer] = HandleTable("wn_buffer")

# The buffers from `buffer_create`, by their WGPUBuffer, which is how a wn_input or wn_output names one.
# Wrapped buffers are not listed.
_created_buffers: dict[Any, ByteBuffer] = {}
# The freed ones among those, oldest first, each with the function that releases its WGPUBuffer
_freed_buffers: deque[tuple[ByteBuffer, Callable[[], None]]] = deque()


def _remember_freed(buffer: ByteBuffer) -> None:
    from ...gpu.internal import keep_handle

    _freed_buffers.append((buffer, keep_handle(buffer.whole)))
    forget_freed_buffers(keep=MAX_FREED_BUFFERS)


def forget_freed_buffers(keep: int = 0) -> None:
    """Release the WGPUBuffers of all but the last ``keep`` freed buffers."""
    for _ in range(len(_freed_buffers) - keep):
        try:
            buffer, release = _freed_buffers.popleft()
        except IndexError:  # Another thread has taken the last.
            return
        if _created_buffers.get(buffer.native_handle) is buffer:
            _created_buffers.pop(buffer.native_handle, None)
        release()


def find_own_buffer(name: str, native_buffer: Any, device: Device | str) -> ByteBuffer | None:
    """Return the wn_buffer of ``device`` that has a WGPUBuffer, or None if that may be the host's.

    Raise for a pointer that is known to be neither, as it could crash wgpu-native.
    """
    if native_buffer in buffers:
        raise InputError(f"{name} is a wn_buffer, but must be a WGPUBuffer. wn_buffer_get_info gives that.")
    buffer = _created_buffers.get(native_buffer)
    if buffer is None:
        return None

    owner = buffer.whole.device
    if owner is not device and owner.closed:  # Closing has released the address, so it may be in use again.
        return None
    if buffer.is_freed:
        raise InputError(f"{name} is the WGPUBuffer of a wn_buffer that has been freed.")
    if owner is device:
        return buffer
    if owner.handles.device != require_adopted(name, device).handles.device:
        raise InputError(f"{name} is the WGPUBuffer of another device's wn_buffer.")
    return None


def buffer_create(device_handle: Any, data: Any, size: int, usage: int, buffer_out: Any) -> None:
    device = require_gpu(device_handle)
    contents = bytes_at("data", data, size) if data else None
    require_pointer("buffer", buffer_out)
    checked_int("size", size, 0, MAX_BYTES)

    whole = device.zeros(size, bytes, usage=_decode_usage(usage))
    with close_on_failure(whole):
        if contents is not None:
            whole.write(contents)

    buffer = ByteBuffer(whole)
    _created_buffers[buffer.native_handle] = buffer
    buffer_out[0] = buffers.add(buffer)


def _decode_usage(usage: int) -> list[str]:
    """Return the names of the WGPUBufferUsage flags in ``usage``. Raise if a wn_buffer cannot have one."""
    from ...gpu.internal import BUFFER_USAGES

    allowed_flags = sum(BUFFER_USAGES.values())
    if usage & ~allowed_flags:
        raise InputError(
            f"usage is {usage:#x}, but only WGPUBufferUsage_Vertex, _Index and _Indirect can be added."
        )
    return [name for name, flag in BUFFER_USAGES.items() if usage & flag]


def buffer_wrap(device_handle: Any, native_buffer: Any, size: int, buffer_out: Any) -> None:
    device = require_gpu(device_handle)
    require_pointer("buffer", buffer_out)
    checked_int("size", size, 0, MAX_BYTES)
    require_pointer("handle", native_buffer)
    find_own_buffer("handle", native_buffer, device)
    require_adopted("handle", device)

    whole = device.wrap_buffer(native_buffer, size, bytes)
    buffer_out[0] = buffers.add(ByteBuffer(whole))


def buffer_write(handle: Any, offset: int, data: Any, size: int) -> None:
    view = buffers[handle].view("buffer", offset, size)
    view.write(bytes_at("data", data, size))


def buffer_read(handle: Any, offset: int, data: Any, size: int) -> None:
    view = buffers[handle].view("buffer", offset, size)
    view.read(out=bytes_at("data", data, size))


def buffer_clear(handle: Any, offset: int, size: int) -> None:
    buffers[handle].view("buffer", offset, size).clear()


def buffer_copy(source: Any, source_offset: int, target: Any, target_offset: int, size: int) -> None:
    source_view = buffers[source].view("source", source_offset, size)
    target_view = buffers[target].view("target", target_offset, size)
    target_view.copy_from(source_view)


def buffer_get_info(handle: Any, info_out: Any) -> None:
    buffer = buffers[handle]
    info = {"size": buffer.size, "handle": ffi.cast("void *", buffer.whole.handle)}
    require_pointer("info", info_out)
    info_out[0] = info


def buffer_free(handle: Any) -> None:
    buffers.pop(handle).close()
