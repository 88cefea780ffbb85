"""Buffers, which in C are bytes with no shape or dtype."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..._util.checks import whole_number
from ..._util.closing import closed_on_failure
from ..._util.recent import remember
from ...errors import InputError
from ..handles import HandleTable
from ..pointers import MAX_BYTES, bytes_at, ffi, given
from .devices import adopted, gpu

if TYPE_CHECKING:
    from ...gpu.buffer import Buffer
    from ...gpu.device import Device

MAX_CACHED_VIEWS = 64


class ByteBuffer:
    """A `Buffer` of bytes. Its views are cached, since a kernel checks each new one."""

    def __init__(self, whole: Buffer) -> None:
        self.whole, self.size, self.key = whole, whole.nbytes, (whole.device, whole.handle)
        self._views = {(0, self.size): whole}

    def part(self, name: str, offset: int, size: int) -> Buffer:
        if (view := self._views.get((offset, size))) is None:
            if not 0 <= size <= self.size - offset:
                wanted = f"{size:,} bytes at offset" if size >= 0 else "offset"
                raise InputError(f"{name} has {self.size:,} bytes, which is too few for {wanted} {offset:,}.")
            view = remember(
                self._views, (offset, size), self.whole.view(offset, offset + size), MAX_CACHED_VIEWS
            )
        return view

    def close(self) -> None:
        if created.get(self.key) is self:
            del created[self.key]
        self.whole.close()


buffers: HandleTable[ByteBuffer] = HandleTable("wn_buffer")
created: dict[tuple[Device | str, Any], ByteBuffer] = {}  # By device and WGPUBuffer; no wrapped ones


def buffer_create(device: Any, data: Any, size: int, usage: int, out: Any) -> None:
    owner, contents = gpu(device), bytes_at("data", data, size) if data else None
    given("buffer", out), whole_number("size", size, 0, MAX_BYTES)
    with closed_on_failure(whole := owner.zeros(size, bytes, usage=_usage_names(usage))):
        if contents is not None:
            whole.write(contents)
    buffer = ByteBuffer(whole)
    created[buffer.key] = buffer
    out[0] = buffers.add(buffer)


def _usage_names(usage: int) -> list[str]:
    from ...gpu.internal import BUFFER_USAGES

    if usage & ~sum(BUFFER_USAGES.values()):
        raise InputError(
            f"usage is {usage:#x}, but only WGPUBufferUsage_Vertex, _Index and _Indirect can be added."
        )
    return [name for name, flag in BUFFER_USAGES.items() if usage & flag]


def require_native(name: str, pointer: Any) -> None:
    """wgpu-native would crash on one of our own handles."""
    if pointer in buffers:
        raise InputError(f"{name} is a wn_buffer, but must be a WGPUBuffer. wn_buffer_get_info gives that.")


def buffer_wrap(device: Any, handle: Any, size: int, out: Any) -> None:
    owner = gpu(device)
    given("buffer", out), whole_number("size", size, 0, MAX_BYTES)
    require_native("handle", given("handle", handle))
    out[0] = buffers.add(ByteBuffer(adopted("handle", owner).wrap_buffer(handle, size, bytes)))


def buffer_write(handle: Any, offset: int, data: Any, size: int) -> None:
    buffers[handle].part("buffer", offset, size).write(bytes_at("data", data, size))


def buffer_read(handle: Any, offset: int, data: Any, size: int) -> None:
    buffers[handle].part("buffer", offset, size).read(out=bytes_at("data", data, size))


def buffer_clear(handle: Any, offset: int, size: int) -> None:
    buffers[handle].part("buffer", offset, size).clear()


def copy_ends(source: Any, source_offset: int, target: Any, target_offset: int, size: int) -> list[Buffer]:
    ends = ("source", source, source_offset), ("target", target, target_offset)
    return [buffers[handle].part(name, offset, size) for name, handle, offset in ends]


def buffer_copy(*arguments: Any) -> None:
    source, target = copy_ends(*arguments)
    target.copy_from(source)


def buffer_get_info(handle: Any, out: Any) -> None:
    buffer = buffers[handle]
    given("info", out)[0] = buffer.size, ffi.cast("void *", buffer.whole.handle)


def buffer_free(handle: Any) -> None:
    buffers.pop(handle).close()
