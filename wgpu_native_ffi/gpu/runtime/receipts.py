"""Proves that submitted work has run.

A finished map proves nothing: on Metal, wgpu carries on after a command buffer has failed, and the staging
buffer still holds the last result. So each compute pass ends with a dispatch that adds 1 to a counter on the
GPU, and the host counts along. A readback brings a copy of the counter with it, which is its *receipt*. If
any pass since the device was opened has not run, the two counts differ for good, and the device is given up.

A submission's uploads travel in a command buffer of their own. On a back end where that can fail alone, the
last write in it sets the *upload flag*. The next counting dispatch adds the flag to the count and clears it.

The receipt also has the number of indirect dispatches that were too large to run. A small dispatch before
each one checks its size, and counts it if it is skipped: see `prepare_count_check` in commands.py.

Its last word grows with each call of `take`, `bincount` or `compress` that has gone out of range.

Callers hold the device's lock. The host's count must change if and only if the commands are submitted, even
after Ctrl-C, or else a sound device would be given up.
"""

from __future__ import annotations

import os
from typing import Any

from ..._util.shipped import read_wgsl
from ...errors import InputError, ValidationError
from ...native import ffi, lib
from ...native.recording import NULL_ARGUMENT, dispatch, handle_argument, set_bind_group, set_pipeline
from .context import Context
from .pipelines import BindingSlot, create_bind_group, create_module, create_pipeline
from .resources import GENERAL_USAGE, WORD_BYTES, Block, Span

# On these back ends a failed command buffer loses the device, so nothing after it runs. They do without the
# upload flag, which costs 3% of a query.
ALL_OR_NOTHING_BACKENDS = ("vulkan", "d3d12")

# The counter is four u32 words, as shaders/runtime/receipt.wgsl declares it. These are their positions.
_COUNT_WORD = 0
_UPLOAD_FLAG_WORD = 1
_SKIPPED_WORD = 2
_BAD_INDICES_WORD = 3
_COUNTER_BYTES = 4 * WORD_BYTES

_U32_MASK = 0xFFFFFFFF  # The GPU's count wraps around, and the host's does not.
_WORD_POINTER = ffi.typeof("uint32_t *")
_UPLOAD_FLAG_VALUE = ffi.new(_WORD_POINTER, 1)


class Receipts:
    """Keeps a device's counter and the host's count, submits commands, and checks their receipts."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._command_buffers = ffi.new("WGPUCommandBuffer[1]")  # Every submission reuses this array.

        # The count once all that is submitted has run. It starts at random, so that no stale memory holds the
        # right count by chance.
        self.expected = int.from_bytes(os.urandom(WORD_BYTES))
        self.proven = -1  # The count of the last receipt that was checked.
        self.uses_upload_flag = context.info.backend not in ALL_OR_NOTHING_BACKENDS
        self.owes_upload_flag = False  # True if writes are waiting, and the flag must follow them.
        self.is_count_copied = True  # True if some staging buffer may hold the expected count already.
        self._reported_skips = 0  # The skipped indirect dispatches for which an error has been raised.
        self._reported_bad_indices = 0  # That word's value when an error was last raised for it.

        descriptor = ffi.new("WGPUBufferDescriptor *", {"usage": GENERAL_USAGE, "size": _COUNTER_BYTES})
        handle = context.calls.wgpuDeviceCreateBuffer(context.device, descriptor)
        self._counter_handle = context.own_checked(handle, lib.wgpuBufferRelease)
        self.counter = Span(Block(context, handle, _COUNTER_BYTES, GENERAL_USAGE), 0, _COUNTER_BYTES)
        first_count = self.expected.to_bytes(WORD_BYTES, "little")
        context.calls.wgpuQueueWriteBuffer(context.queue, handle, 0, first_count, WORD_BYTES)

        module = create_module(context, read_wgsl("runtime/receipt"))
        # The attribute keeps the pipeline alive, as the calls below hold only its raw handle.
        self._pipeline = create_pipeline(context, module, "receipt_main", {}, [BindingSlot.storage(0)])
        bind_group = create_bind_group(context, self._pipeline.groups[0], [self.counter])
        # The calls that record the counting dispatch at the end of a pass.
        self.counting_calls = (
            (set_pipeline, (handle_argument(self._pipeline.handle),)),
            (set_bind_group, (0, handle_argument(bind_group), NULL_ARGUMENT, NULL_ARGUMENT)),
            (dispatch, (1, 1, 1)),
        )

    def write_upload_flag(self) -> None:
        """Write the upload flag. If ``owes_upload_flag``, call this between the last write and `submit`.

        Like any write, this one can lose the device, so the caller must check before it submits.
        """
        context = self._context
        offset = _UPLOAD_FLAG_WORD * WORD_BYTES
        context.calls.wgpuQueueWriteBuffer(
            context.queue, self._counter_handle, offset, _UPLOAD_FLAG_VALUE, WORD_BYTES
        )

    def submit(self, command_buffer: Any, counted_passes: int, copies_counter: bool) -> int:
        """Submit a command buffer, and return the count that its receipt must show.

        ``copies_counter`` says whether the commands copy the counter to a staging buffer.
        """
        self._command_buffers[0] = command_buffer
        expected = self.expected + counted_passes
        if self.owes_upload_flag:
            expected += 1

        # No call may come between these stores and the submission, or Ctrl-C could separate the host's count
        # from the GPU's.
        self.expected = expected
        self.owes_upload_flag = False
        self.is_count_copied = copies_counter
        lib.wgpuQueueSubmit(self._context.queue, 1, self._command_buffers)
        return expected

    def record_copy(self, encoder_handle: Any, staging_handle: Any) -> None:
        """Record a copy of the counter to the start of a staging buffer."""
        lib.wgpuCommandEncoderCopyBufferToBuffer(
            encoder_handle, self._counter_handle, 0, staging_handle, 0, _COUNTER_BYTES
        )

    def require(self, mapped: Any, expected: int) -> None:
        """Check the receipt at the start of a mapped staging buffer.

        If its count is not ``expected``, give the device up and raise `DeviceLostError`. If it shows
        skipped dispatches that are not reported yet, raise `ValidationError`, and for bad indices
        `InputError`. The device then goes on.
        """
        words = ffi.cast(_WORD_POINTER, mapped)
        if words[_COUNT_WORD] != expected & _U32_MASK:
            self._context.mark_lost(
                "Work that was submitted to it has not run, though the driver reported no error. The GPU may "
                "have run out of memory, or a watchdog may have stopped the work."
            )
            self._context.require_usable()

        skips = words[_SKIPPED_WORD]
        if skips > self._reported_skips:
            new_skips = skips - self._reported_skips
            self._reported_skips = skips
            noun = "dispatches" if new_skips > 1 else "dispatch"
            limit = self._context.limits["max_compute_workgroups_per_dimension"]
            raise ValidationError(
                f"{new_skips:,} indirect {noun} did not run: a workgroup count "
                f"was over max_compute_workgroups_per_dimension, {limit:,}."
            )
        bad_indices = words[_BAD_INDICES_WORD] & ~1  # The lowest bit is a report that is still to be counted.
        if bad_indices > self._reported_bad_indices:
            self._reported_bad_indices = bad_indices
            raise InputError(
                "An earlier operation on this device went out of range, so its result is incomplete. Either "
                "take had an index outside x, bincount had a value outside its bins, or compress kept more "
                "values than out holds."
            )
        self.proven = expected
