"""Copies large spans with a kernel, because a driver's own copy command can be several times slower."""

from __future__ import annotations

from ..._util.blocks import split_ranges
from ..._util.shipped import read_wgsl
from .context import Context
from .pipelines import BindingSlot, Pipeline, compile_pipeline
from .resources import Span

# Below this size, the host's time to bind the kernel is more than the kernel saves.
MIN_KERNEL_COPY_BYTES = 16 * 2**20
MAX_PIECE_BYTES = 2**30  # One dispatch copies at most this much, as some drivers count bytes in an i32.

# These two are as in shaders/runtime/copy.wgsl.
THREADS = 256
GROUP_BYTES = THREADS * 32  # What one workgroup copies

PIPELINE_KEY = "copy"  # The key of the kernel's pipeline in `Context.cache`


def split_for_kernel(context: Context, source: Span, target: Span) -> list[range]:
    """Return the bytes that each dispatch is to copy. The copy command must do the bytes after them.

    The list is empty if the copy is small, if a span does not start where a binding can, or if the device was
    opened with limits that are too low.
    """
    if source.nbytes < MIN_KERNEL_COPY_BYTES:
        return []
    limits = context.limits
    alignment = limits["min_storage_buffer_offset_alignment"]
    if source.offset % alignment or target.offset % alignment:
        return []

    grid_bytes = limits["max_compute_workgroups_per_dimension"] * GROUP_BYTES
    max_bytes = min(limits["max_storage_buffer_binding_size"], grid_bytes, MAX_PIECE_BYTES)
    max_threads = min(limits["max_compute_invocations_per_workgroup"], limits["max_compute_workgroup_size_x"])
    can_bind = limits["max_storage_buffers_per_shader_stage"] >= 2 and alignment <= GROUP_BYTES
    if max_bytes < MIN_KERNEL_COPY_BYTES or max_threads < THREADS or not can_bind:
        return []
    return list(split_ranges(_round_to_groups(source.nbytes), _round_to_groups(max_bytes)))


def _round_to_groups(nbytes: int) -> int:
    return nbytes // GROUP_BYTES * GROUP_BYTES


def get_copy_pipeline(context: Context) -> Pipeline:
    """Return the kernel's pipeline, which the first call compiles. Call this within `Queue.when_ready`."""
    if PIPELINE_KEY not in context.cache:
        slots = [BindingSlot.storage(0, is_writable=False), BindingSlot.storage(1)]
        wgsl = read_wgsl("runtime/copy")
        context.cache[PIPELINE_KEY] = compile_pipeline(context, wgsl, "copy_main", {}, slots, trusted=True)
    pipeline: Pipeline = context.cache[PIPELINE_KEY]
    return pipeline
