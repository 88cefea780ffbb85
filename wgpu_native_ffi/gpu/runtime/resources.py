"""Defines native buffers and textures and the parts of them that can be bound, and creates them.

A *block* is one native buffer or texture, and a *span* is some bytes of a block. A *staging* buffer is one
that the host can map, through which results are read back.

The context owns each native handle. pool.py keeps the accounts, frees the blocks, and holds the device's lock
around the functions here. A block's handle is None once the block is freed, so check the handle under that
lock before each use.
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

from ...errors import OutOfMemoryError, ValidationError
from ...native import ffi, lib
from .context import Context

WORD_BYTES = 4  # WebGPU writes, copies and clears only whole words, at offsets that are multiples of this.
# A staging buffer starts with this much room for its receipt, which counts in neither its size nor the
# budget.
RECEIPT_BYTES = 16

_COPY_USAGE = lib.WGPUBufferUsage_CopySrc | lib.WGPUBufferUsage_CopyDst
# The usage of an ordinary buffer, which can be bound and copied.
GENERAL_USAGE = lib.WGPUBufferUsage_Storage | lib.WGPUBufferUsage_Uniform | _COPY_USAGE
# The usage of the block for a command list's small values. It differs from `GENERAL_USAGE`, so that the pool
# never gives idle scratch memory for that block.
VALUES_USAGE = GENERAL_USAGE & ~lib.WGPUBufferUsage_CopySrc
# The usage of a staging buffer.
STAGING_USAGE = lib.WGPUBufferUsage_MapRead | lib.WGPUBufferUsage_CopyDst
# The usage of a buffer that receives timestamps.
QUERY_RESULTS_USAGE = lib.WGPUBufferUsage_QueryResolve | _COPY_USAGE

# The usages that a user may ask for, by WebGPU's names. Every buffer has the first four anyway.
BUFFER_USAGES = {
    "storage": lib.WGPUBufferUsage_Storage,
    "uniform": lib.WGPUBufferUsage_Uniform,
    "copy-src": lib.WGPUBufferUsage_CopySrc,
    "copy-dst": lib.WGPUBufferUsage_CopyDst,
    "vertex": lib.WGPUBufferUsage_Vertex,
    "index": lib.WGPUBufferUsage_Index,
    "indirect": lib.WGPUBufferUsage_Indirect,
}
# Every texture has the first four anyway, except for "storage-binding" where its format does not allow that.
TEXTURE_USAGES = {
    "texture-binding": lib.WGPUTextureUsage_TextureBinding,
    "storage-binding": lib.WGPUTextureUsage_StorageBinding,
    "copy-src": lib.WGPUTextureUsage_CopySrc,
    "copy-dst": lib.WGPUTextureUsage_CopyDst,
    "render-attachment": lib.WGPUTextureUsage_RenderAttachment,
}
# The usages that `Block.require_usage` checks, by their names in the C header.
_USAGES_BY_C_NAME = {
    "Storage": lib.WGPUBufferUsage_Storage,
    "Uniform": lib.WGPUBufferUsage_Uniform,
    "CopySrc": lib.WGPUBufferUsage_CopySrc,
    "CopyDst": lib.WGPUBufferUsage_CopyDst,
}

# `find_largest_buffer_size` stops when its answer is right to within the larger of these two.
_SIZE_TOLERANCE_DIVISOR = 32  # One part in 32, or about 3%.
_SIZE_TOLERANCE_BYTES = 256


class Allocation:
    """A block's native memory and its share of the budget.

    This is a separate object so that the pool can still free both after the block is garbage-collected.
    """

    handle: Any = None  # The key under which the context owns the memory, or None once that is released.
    size = 0  # The bytes of the budget that the memory takes, which is 0 for a host application's buffer.


class Block:
    """One ``WGPUBuffer`` or, if ``usage`` is 0, one ``WGPUTexture``. Its ``handle`` is None once freed."""

    __slots__ = (
        "__weakref__",
        "acquisitions",
        "allocation",
        "context",
        "handle",
        "label",
        "map_callback",
        "size",
        "usage",
    )

    def __init__(self, context: Context, handle: Any, size: int, usage: int) -> None:
        self.context = context
        self.handle = handle
        self.size = size
        self.usage = usage
        self.allocation = Allocation()
        self.label: str | None = None
        # How often the block has been taken from the pool's idle blocks. From this, code that acquires it
        # again can tell whether anyone else has had it in between.
        self.acquisitions = 0
        # A staging buffer keeps the mailbox and the callback info of its maps here, to use them again.
        self.map_callback: Any = None

    @property
    def description(self) -> str:
        """What an error message calls the block, such as "buffer 'weights'"."""
        kind = "buffer" if self.usage else "texture"
        return f"{kind} {self.label!r}" if self.label else kind

    def require_usage(self, name: str) -> None:
        """Raise unless the buffer has this usage, such as "CopySrc". Only a wrapped buffer can lack one."""
        if not self.usage & _USAGES_BY_C_NAME[name]:
            raise ValidationError(
                f"The {self.description} was not created with WGPUBufferUsage_{name}, which this needs."
            )


class Span(NamedTuple):
    """A range of bytes in a block."""

    block: Block
    offset: int
    nbytes: int

    def part(self, offset: int, nbytes: int) -> Span:
        """Return the span of ``nbytes`` that starts ``offset`` bytes after this one. It may reach outside."""
        return Span(self.block, self.offset + offset, nbytes)


class TextureView(NamedTuple):
    """Some mip levels of a texture, as a binding sees them."""

    block: Block
    dimension: int  # A ``WGPUTextureViewDimension``.
    first_level: int
    level_count: int
    is_filterable: bool  # True if a sampler may interpolate texels of this format.


class NativeSampler(NamedTuple):
    """A ``WGPUSampler``, which lasts as long as its device."""

    handle: Any
    is_filtering: bool  # True if the sampler interpolates between texels.


# What one binding of a dispatch is given. Bytes are a *small value*, for which bind_groups.py finds memory.
Resource: TypeAlias = Span | bytes | TextureView | NativeSampler
BLOCK_RESOURCE_TYPES = (Span, TextureView)  # The resources that have a ``block``.


def try_create(
    context: Context, size: int, usage: int, texture_descriptor: Any = None, label: str | None = None
) -> Any:
    """Create a buffer, or a texture if its descriptor is given, and return its handle.

    Return None if the driver has no room.
    """
    if usage == STAGING_USAGE:
        size += RECEIPT_BYTES
    buffer_descriptor = ffi.new("WGPUBufferDescriptor *", {"usage": usage, "size": size})
    if label:
        # The descriptor only points to the text, so this variable keeps the text alive during the call.
        label_text = ffi.from_buffer(label.encode())
        descriptor = texture_descriptor if texture_descriptor else buffer_descriptor
        descriptor.label = (label_text, len(label_text))

    try:
        if texture_descriptor:
            texture = context.calls.wgpuDeviceCreateTexture(context.device, texture_descriptor)
            return context.own_checked(texture, _destroy_texture)
        buffer = context.calls.wgpuDeviceCreateBuffer(context.device, buffer_descriptor)
        return context.own_checked(buffer, _destroy_buffer)
    except OutOfMemoryError:
        return None


def find_largest_buffer_size(context: Context, refused_size: int, usage: int) -> int:
    """Return nearly the size of the largest buffer that the driver gives, by bisection with real buffers."""
    granted_size = 0
    while refused_size - granted_size > max(granted_size // _SIZE_TOLERANCE_DIVISOR, _SIZE_TOLERANCE_BYTES):
        midpoint = (granted_size + refused_size) // 2
        size = midpoint // WORD_BYTES * WORD_BYTES
        handle = try_create(context, size, usage)
        context.release(handle)
        if handle:
            granted_size = size
        else:
            refused_size = size
    return granted_size


def _destroy_buffer(handle: Any) -> None:
    # A release alone would leave the memory allocated for as long as any bind group names the buffer.
    lib.wgpuBufferDestroy(handle)
    lib.wgpuBufferRelease(handle)


def _destroy_texture(handle: Any) -> None:
    lib.wgpuTextureDestroy(handle)
    lib.wgpuTextureRelease(handle)
