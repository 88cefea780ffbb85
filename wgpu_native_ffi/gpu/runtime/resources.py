"""Native buffers and textures, the parts of them that can be bound, and the calls that make them.

pool.py keeps the accounts, and holds the device's lock around these calls.
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

from ...errors import OutOfMemoryError, ValidationError
from ...native import ffi, lib
from .context import Context

_COPIES = lib.WGPUBufferUsage_CopySrc | lib.WGPUBufferUsage_CopyDst
GENERAL = lib.WGPUBufferUsage_Storage | lib.WGPUBufferUsage_Uniform | _COPIES
# For a command list's small values. It differs from GENERAL, so the pool never hands it idle scratch.
VALUES = GENERAL & ~lib.WGPUBufferUsage_CopySrc
STAGING = lib.WGPUBufferUsage_MapRead | lib.WGPUBufferUsage_CopyDst
# A staging buffer starts with its receipt, which counts in neither its size nor the budget.
RECEIPT_BYTES = 16
QUERY_RESULTS = lib.WGPUBufferUsage_QueryResolve | _COPIES
# What a caller may ask for, by WebGPU's names. Every buffer and texture has the first ones anyway.
BUFFER_USAGES = {
    name: getattr(lib, f"WGPUBufferUsage_{name.title().replace('-', '')}")
    for name in ("storage", "uniform", "copy-src", "copy-dst", "vertex", "index", "indirect")
}
TEXTURE_USAGES = {
    name: getattr(lib, f"WGPUTextureUsage_{name.title().replace('-', '')}")
    for name in ("texture-binding", "storage-binding", "copy-src", "copy-dst", "render-attachment")
}
_USAGES = {
    name: getattr(lib, f"WGPUBufferUsage_{name}") for name in ("Storage", "Uniform", "CopySrc", "CopyDst")
}


class Allocation:
    """A block's native memory and its part of the budget, which are released even if the block is dropped."""

    handle: Any = None
    size = 0


class Block:
    """One ``WGPUBuffer`` or, if ``usage`` is 0, one ``WGPUTexture``. Its handle is None once freed."""

    __slots__ = (
        "__weakref__",
        "acquisitions",
        "allocation",
        "context",
        "handle",
        "label",
        "mapping",
        "size",
        "usage",
    )

    def __init__(self, context: Context, handle: Any, size: int, usage: int) -> None:
        self.context, self.handle, self.size, self.usage = context, handle, size, usage
        self.allocation = Allocation()
        self.label: str | None = None
        self.acquisitions = 0  # From the pool. It tells a user whether another has had the block meanwhile.
        self.mapping: Any = None  # For a staging buffer: its mailbox and callback info

    @property
    def noun(self) -> str:
        """What an error calls it."""
        kind = "buffer" if self.usage else "texture"
        return f"{kind} {self.label!r}" if self.label else kind

    def require_usage(self, name: str) -> None:
        """Only a host's buffer can lack one."""
        if not self.usage & _USAGES[name]:
            raise ValidationError(
                f"The {self.noun} was not created with WGPUBufferUsage_{name}, which this needs."
            )


class Span(NamedTuple):
    """Some bytes of a block."""

    block: Block
    offset: int
    nbytes: int

    def part(self, offset: int, nbytes: int) -> Span:
        return Span(self.block, self.offset + offset, nbytes)


class TextureView(NamedTuple):
    """Some mip levels of a texture. ``dimension`` is a ``WGPUTextureViewDimension``."""

    block: Block
    dimension: int
    first_level: int
    levels: int
    is_filterable: bool


class NativeSampler(NamedTuple):
    """A ``WGPUSampler``, which lasts as long as its device."""

    handle: Any
    is_filtering: bool


# What one binding of a dispatch is given. Bytes are a small value, which the runtime finds memory for.
Resource: TypeAlias = Span | bytes | TextureView | NativeSampler
IN_BLOCKS = Span, TextureView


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
