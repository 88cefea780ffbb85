"""Native buffers and textures, and the parts of them that can be bound. pool.py makes and frees them."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

from ...errors import ValidationError
from ...native import lib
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
