"""The dispatch that comes before each indirect one.

WebGPU silently skips an indirect dispatch with too many workgroups. This one counts those in the receipt,
so that the next readback raises. It also copies the counts to a buffer of its own, so the caller's buffer
needs no Indirect usage, and the kernel may write to it.
"""

from __future__ import annotations

from ..._util.shipped import read_wgsl
from ...native import ffi, lib
from .pipelines import Pipeline, Slot, compile_pipeline
from .queue import Queue
from .resources import Block, Resource, Span

COUNTS_BYTES = 12
_USAGE = lib.WGPUBufferUsage_Storage | lib.WGPUBufferUsage_Indirect


def check_counts(queue: Queue, counts: Span) -> tuple[Pipeline, list[Resource], Span]:
    """That dispatch's pipeline and resources, and where it leaves the counts. The caller holds the lock."""
    context = queue.context
    skip = counts.offset % context.limits["min_storage_buffer_offset_alignment"]
    if "indirect" not in context.cache:
        descriptor = ffi.new("WGPUBufferDescriptor *", {"usage": _USAGE, "size": 16})
        handle = context.create(
            context.calls.wgpuDeviceCreateBuffer(context.device, descriptor), lib.wgpuBufferRelease
        )
        context.cache["indirect"] = Span(Block(context, handle, 16, _USAGE), 0, 16)
    if ("indirect", skip) not in context.cache:
        constants = {"FIRST": skip // 4, "MAX_GROUPS": context.limits["max_compute_workgroups_per_dimension"]}
        slots = [Slot.storage(0, is_writable=False), Slot.storage(1), Slot.storage(2)]
        context.cache["indirect", skip] = compile_pipeline(
            context, read_wgsl("runtime/indirect"), "indirect_main", constants, slots
        )
    checked = context.cache["indirect"]
    resources: list[Resource] = [counts.part(-skip, skip + COUNTS_BYTES), checked, queue.receipts.counter]
    return context.cache["indirect", skip], resources, checked
