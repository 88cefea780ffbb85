"""Asking the driver for memory. Callers hold the device's lock, and pool.py keeps the accounts."""

from __future__ import annotations

from typing import Any

from ...errors import OutOfMemoryError
from ...native import ffi, lib
from .context import Context
from .resources import RECEIPT_BYTES, STAGING


def try_create(context: Context, size: int, usage: int, texture: Any = None, label: str | None = None) -> Any:
    """A buffer, or a texture of that descriptor, that the context owns. None if the driver has no room."""
    whole = size + RECEIPT_BYTES * (usage == STAGING)
    descriptor = ffi.new("WGPUBufferDescriptor *", {"usage": usage, "size": whole})
    if label:
        text = ffi.from_buffer(label.encode())  # It must outlive the call.
        (texture or descriptor).label = text, len(text)
    try:
        if texture:
            return context.create(
                context.calls.wgpuDeviceCreateTexture(context.device, texture), _destroy_texture
            )
        return context.create(context.calls.wgpuDeviceCreateBuffer(context.device, descriptor), _destroy)
    except OutOfMemoryError:
        return None


def largest_given(context: Context, refused: int, usage: int) -> int:
    """The largest buffer that the driver would give, to within 3% or 256 bytes, by bisection."""
    given = 0
    while refused - given > max(given // 32, 256):
        size = (given + refused) // 8 * 4
        context.release(handle := try_create(context, size, usage))
        given, refused = (size, refused) if handle else (given, size)
    return given


def _destroy(handle: Any) -> None:
    lib.wgpuBufferDestroy(handle)  # A release alone leaves the memory to any bind group that names it.
    lib.wgpuBufferRelease(handle)


def _destroy_texture(handle: Any) -> None:
    lib.wgpuTextureDestroy(handle)
    lib.wgpuTextureRelease(handle)
