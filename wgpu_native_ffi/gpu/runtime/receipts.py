"""Proof that submitted work has run.

A finished map proves nothing: on Metal, wgpu carries on after a command buffer has failed, and the staging
buffer still holds the last result. So each compute pass ends with a dispatch that adds 1 to a counter on the
GPU, and the host counts along. A readback brings the counter with it, as its receipt. If any pass since the
device was opened has not run, the two counts differ for good.

A submission's uploads travel in a command buffer of their own. Where that can fail alone, the last write in
it sets a flag that the next such dispatch adds to the counter.

The receipt also has the number of indirect dispatches that were too large to run. See `check_counts`.
"""

from __future__ import annotations

import os
from typing import Any

from ..._util.shipped import read_wgsl
from ...errors import ValidationError
from ...native import ffi, lib
from ...native.recording import NONE, argument, dispatch, set_bind_group, set_pipeline
from .context import Context
from .pipelines import Slot, create_bind_group, create_module, create_pipeline
from .resources import GENERAL, Block, Span

# On these a failed command buffer loses the device, so nothing after it runs. The flag costs 3% of a query.
ALL_OR_NOTHING = ("vulkan", "d3d12")

_WORD_POINTER = ffi.typeof("uint32_t *")
_COUNTER_BYTES = 12  # As shaders/runtime/receipt.wgsl declares it
_ONE = ffi.new(_WORD_POINTER, 1)


class Receipts:
    """Callers hold the device's lock. ``expected`` is the count once all that is submitted has run."""

    def __init__(self, context: Context) -> None:
        self._context, self._commands = context, ffi.new("WGPUCommandBuffer[1]")
        # From a random start, so that no memory holds the right count by chance.
        self.expected, self.proven = int.from_bytes(os.urandom(4)), -1
        self.flags_uploads = context.info.backend not in ALL_OR_NOTHING
        self.owes_flag = False
        self.is_copied = True  # May a staging buffer hold the expected count already?
        self._skipped = 0
        descriptor = ffi.new("WGPUBufferDescriptor *", {"usage": GENERAL, "size": _COUNTER_BYTES})
        handle = context.calls.wgpuDeviceCreateBuffer(context.device, descriptor)
        self._counter = context.create(handle, lib.wgpuBufferRelease)
        self.counter = Span(Block(context, handle, _COUNTER_BYTES, GENERAL), 0, _COUNTER_BYTES)
        context.calls.wgpuQueueWriteBuffer(context.queue, handle, 0, self.expected.to_bytes(4, "little"), 4)
        module, slots = create_module(context, read_wgsl("runtime/receipt")), [Slot.storage(0)]
        self._pipeline = pipeline = create_pipeline(context, module, "receipt_main", {}, slots)
        group = create_bind_group(context, pipeline.groups[0], [self.counter])
        self.counting = (
            (set_pipeline, (argument(pipeline.handle),)),
            (set_bind_group, (0, argument(group), NONE, NONE)),
            (dispatch, (1, 1, 1)),
        )

    def flag_uploads(self) -> None:
        """Call it after the last write before a `submit`, if ``owes_flag``. It can lose the device."""
        self._context.calls.wgpuQueueWriteBuffer(self._context.queue, self._counter, 4, _ONE, 4)

    def submit(self, commands: Any, passes: int, has_copy: bool) -> int:
        """Submit commands with so many ``passes``. Returns the count that their receipt must show."""
        self._commands[0] = commands
        # No call lies between these lines, so Ctrl-C cannot come between the two counts.
        expected = self.expected + passes + self.owes_flag
        self.expected, self.owes_flag, self.is_copied = expected, False, has_copy
        lib.wgpuQueueSubmit(self._context.queue, 1, self._commands)
        return expected

    def record_copy(self, encoder: Any, staging: Any) -> None:
        """Copy the counter to the start of a staging buffer."""
        lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, self._counter, 0, staging, 0, _COUNTER_BYTES)

    def require(self, mapped: Any, expected: int) -> None:
        """Raise, and give the device up, unless that mapped staging buffer starts with this count."""
        words = ffi.cast(_WORD_POINTER, mapped)
        if words[0] != expected & 0xFFFFFFFF:
            self._context.mark_lost(
                "Work that was submitted to it has not run, though the driver reported no error. The GPU may "
                "have run out of memory, or a watchdog may have stopped the work."
            )
            self._context.require_usable()
        if words[2] > self._skipped:  # Each is reported once, and the device goes on.
            count, self._skipped = words[2] - self._skipped, words[2]
            limit = self._context.limits["max_compute_workgroups_per_dimension"]
            raise ValidationError(
                f"{count:,} indirect dispatch{'es' * (count > 1)} did not run: a workgroup count "
                f"was over max_compute_workgroups_per_dimension, {limit:,}."
            )
        self.proven = expected
