"""Native buffers, and stretches of them. pool.py makes and frees them."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...errors import ValidationError
from ...native import lib
from .context import Context

_COPIES = lib.WGPUBufferUsage_CopySrc | lib.WGPUBufferUsage_CopyDst
GENERAL = lib.WGPUBufferUsage_Storage | lib.WGPUBufferUsage_Uniform | _COPIES
STAGING = lib.WGPUBufferUsage_MapRead | lib.WGPUBufferUsage_CopyDst
# A staging buffer starts with room for its receipt, which counts in neither its size nor the budget.
RECEIPT_BYTES = 16
QUERY_RESULTS = lib.WGPUBufferUsage_QueryResolve | _COPIES
_USAGES = {
    name: getattr(lib, f"WGPUBufferUsage_{name}") for name in ("Storage", "Uniform", "CopySrc", "CopyDst")
}


class Allocation:
    """A block's native memory and its part of the budget, which are released even if the block is dropped."""

    handle: Any = None
    size = 0


class Block:
    """One ``WGPUBuffer``. Its handle is None once it has been freed."""

    __slots__ = ("__weakref__", "acquisitions", "allocation", "context", "handle", "mapping", "size", "usage")

    def __init__(self, context: Context, handle: Any, size: int, usage: int) -> None:
        self.context, self.handle, self.size, self.usage = context, handle, size, usage
        self.allocation = Allocation()
        self.acquisitions = 0  # From the pool. It tells a user whether another has had the block meanwhile.
        self.mapping: Any = None  # For a staging buffer: its mailbox and callback info

    def require_usage(self, name: str) -> None:
        """Only a host's buffer can lack one."""
        if not self.usage & _USAGES[name]:
            raise ValidationError(
                f"The buffer was not created with WGPUBufferUsage_{name}, which this needs."
            )


class Span(NamedTuple):
    """Some bytes of a block."""

    block: Block
    offset: int
    nbytes: int

    def part(self, offset: int, nbytes: int) -> Span:
        return Span(self.block, self.offset + offset, nbytes)
