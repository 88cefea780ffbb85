"""The one guarded path to write and to submit work, with the flow control around it.

wgpu-native aborts the process if a submission has an invalid command buffer, a freed block or another
device's block, or if the device is lost. So every block passes `Queue.require` as it is recorded, and
`Queue.submit` checks for errors after finishing the commands and before submitting them. All of that happens
under one hold of the device's lock, so that no other thread can free a block in between. Of the runtime's
other modules only speculation.py finishes commands, under rules of its own.

Writes wait in wgpu-native until the next submission. On some back ends they can fail on their own, so there
they end with a write of the *upload flag*, by which the receipt covers them too (see receipts.py).

A driver can also block inside a submission, out of reach of the timeout and of Ctrl-C. The flow control keeps
that from happening: the CPU waits by polling, without the lock, before it gets too far ahead of the GPU.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ..._util.blocks import split_ranges
from ..._util.sizes import ceil_div, round_up
from ..._util.threads import CORES
from ...errors import InputError, OutOfMemoryError, StateError
from ...native import callbacks, ffi, lib
from ...native.callbacks import Mailbox
from ...native.together import call_in_parallel
from . import lifetime
from .context import Context
from .passes import Encoder, add_counted_pass
from .pool import Pool
from .receipts import Receipts
from .resources import WORD_BYTES, Block
from .texels import Region

T = TypeVar("T")
_NULL = ffi.NULL

# A function that puts commands into an encoder. It must check every block that they use with `Queue.require`.
Recorder = Callable[[Encoder], None]

# Writes are submitted once this many bytes are waiting, because wgpu-native keeps a copy of each write until
# it has been submitted and has run. With half as many, a large upload takes a quarter longer.
MAX_UNSENT_BYTES = 32 * 2**20
WRITE_OVERHEAD_BYTES = 4096  # Each write counts as this much larger, so that small ones cannot pile up.

# The most threads that share a large write. One core makes wgpu-native's copy at a third of the bus's speed.
MAX_WRITERS = 4
MIN_WRITER_BYTES = 2 * 2**20  # A thread is worth starting only for a share of at least this size.

# The CPU waits after submitting this many compute passes, because a driver whose queue is full blocks.
MAX_IN_FLIGHT = 128


class Queue:
    """Writes and submits work to one device, and holds the device's pool and receipts.

    Everything that can use a device holds its queue, so the device ends when the queue is garbage-collected.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        self.pool = Pool(context, weakref.WeakMethod(self.wait))
        self._is_hardware = context.info.is_hardware
        self.submissions = 0  # The number of submissions so far.
        self.unsent_bytes = 0  # What has been written since the last submission, with each write's overhead.
        # This mailbox gets an event when the work from before the last `throttle` is done.
        self._checkpoint: Mailbox | None = None
        self._passes_since_checkpoint = 0
        lifetime.register(context, self)
        self.receipts = self.when_ready(Receipts, context)

    @property
    def is_proven(self) -> bool:
        """True if a receipt has come back for everything that has been submitted or written."""
        return self.receipts.proven == self.receipts.expected and not self.unsent_bytes

    def require(self, block: Block) -> Any:
        """Return a block's handle. Raise if it is freed or another device's, as submitting it would abort."""
        if block.context is not self.context:
            raise InputError(f"The {block.description} belongs to another device.")
        if block.handle is None:
            raise StateError(f"The {block.description} is closed.")
        return block.handle

    def require_open(self, blocks: Iterable[Block]) -> None:
        """Raise if any of the blocks has been freed. They must have passed `require` before."""
        for block in blocks:
            if block.handle is None:
                self.require(block)

    # Submitting

    def when_ready(self, action: Callable[..., T], *arguments: Any) -> T:
        """Call ``action`` under the lock, at a moment when it cannot block on running work.

        A software driver that is busy blocks without limit in a second submission, or in creating a pipeline.
        So on such a driver this waits until the device is idle.
        """
        context = self.context
        if self._passes_since_checkpoint >= MAX_IN_FLIGHT:
            self.throttle()
        if lifetime.abandoned:
            lifetime.sweep()

        while True:
            with context.lock:
                context.enter()
                if self._is_hardware or context.poll():
                    return action(*arguments)
            context.drain(with_compiles=False)

    def submit(
        self,
        record: Recorder | None = None,
        record_readback: Recorder | None = None,
        on_submitted: Callable[[int], None] | None = None,
        encoder: Encoder | None = None,
        is_ready: bool = False,
    ) -> None:
        """Submit the waiting writes and some commands, without waiting for them to run.

        :param record: records the work.
        :param record_readback: records a readback's copy, after the work.
        :param on_submitted: is called after the submission, under the same hold of the lock, with the count
            that the submission's receipt must show.
        :param encoder: one from `encode`, to submit in place of the two recorders. It is released here.
        :param is_ready: True if the caller is already within `when_ready`.
        """
        # If `when_ready` has anything to do, start again from within it. Usually it has not.
        if not is_ready and (
            self._passes_since_checkpoint >= MAX_IN_FLIGHT or not self._is_hardware or lifetime.abandoned
        ):
            is_ready = True
            return self.when_ready(self.submit, record, record_readback, on_submitted, encoder, is_ready)

        context = self.context
        receipts = self.receipts
        command_buffer = None
        with context.lock:
            try:
                context.enter()
                if context.before_change:
                    context.before_change()
                if encoder is None:
                    encoder = self.encode(record, record_readback)
                if receipts.owes_upload_flag:
                    receipts.write_upload_flag()
                    self._check_writes()

                # Most faults in the commands are reported only now, and submitting such commands aborts.
                command_buffer = context.calls.wgpuCommandEncoderFinish(encoder.handle, _NULL)
                if context.errors or context.losses:
                    context.check()

                expected_count = receipts.submit(
                    command_buffer, encoder.counted_passes, encoder.copies_counter
                )
                self.note_submission(encoder.counted_passes + encoder.timed_passes)
                if on_submitted:
                    on_submitted(expected_count)
            finally:
                if command_buffer:
                    lib.wgpuCommandBufferRelease(command_buffer)
                if encoder:
                    lib.wgpuCommandEncoderRelease(encoder.handle)
            context.check()

    def encode(self, record: Recorder | None, record_readback: Recorder | None = None) -> Encoder:
        """Return a new, unfinished encoder with the work and then a readback's copy recorded in it.

        The caller holds the lock, and must release the encoder's handle.
        """
        context = self.context
        encoder = Encoder()
        encoder.counting_calls = self.receipts.counting_calls
        # Creating an encoder is also what makes wgpu-native report a lost device.
        encoder.handle = context.calls.wgpuDeviceCreateCommandEncoder(context.device, _NULL)
        try:
            if record:
                record(encoder)
            if record_readback:
                record_readback(encoder)
            if not encoder.is_counted:
                add_counted_pass(encoder)
            # Raise now, because commands that are finished and then never submitted leak.
            if context.errors or context.losses:
                context.check()
        except BaseException:
            lib.wgpuCommandEncoderRelease(encoder.handle)
            raise
        return encoder

    def note_submission(self, passes: int) -> None:
        """Update the flow control after a submission of this many passes, which took the writes along."""
        self.unsent_bytes = 0
        self._passes_since_checkpoint += passes
        self.submissions += 1

    # Writing

    def write(self, block: Block, offset: int, data: Any) -> None:
        """Queue a write of contiguous whole words to a buffer. It lands before whatever is submitted next."""
        context = self.context
        with context.lock:
            context.enter()
            if context.before_change:
                context.before_change()
            self.write_unannounced(block, offset, data)

    def write_unannounced(self, block: Block, offset: int, data: Any) -> None:
        """Queue a write as `write` does, but skip `Context.before_change`. The caller holds the lock.

        That hook submits the commands that speculation.py has finished ahead of time. Skipping it lets the
        write land before them.
        """
        context = self.context
        source = ffi.from_buffer(data)
        size = len(source)
        self.unsent_bytes += size + WRITE_OVERHEAD_BYTES
        self.receipts.owes_upload_flag = self.receipts.uses_upload_flag

        # On an adopted device every call needs error scopes, and several threads would mix theirs up.
        if size >= 2 * MIN_WRITER_BYTES and not context.is_adopted:
            _write_in_threads(context.queue, self.require(block), offset, source)
        else:
            context.calls.wgpuQueueWriteBuffer(context.queue, self.require(block), offset, source, size)
        if context.errors or context.losses:
            self._check_writes()

    def write_texture(self, block: Block, region: Region, data: Any) -> None:
        """Queue a write of contiguous texels to a region. It lands before whatever is submitted next."""
        context = self.context
        source = ffi.from_buffer(data)
        with context.lock:
            context.enter()
            if context.before_change:
                context.before_change()
            self.unsent_bytes += region.padded_bytes + WRITE_OVERHEAD_BYTES
            self.receipts.owes_upload_flag = self.receipts.uses_upload_flag

            target = region.new_copy_info(self.require(block))
            source_layout = (0, region.row_bytes, region.rows)  # The offset, bytesPerRow and rowsPerImage.
            context.calls.wgpuQueueWriteTexture(
                context.queue, target, source, len(source), [source_layout], [region.extent]
            )
            self._check_writes()

    def _check_writes(self) -> None:
        """Raise the error of a write. If the write ran out of memory, raise `DeviceLostError` instead."""
        try:
            self.context.check()
        except OutOfMemoryError as error:  # wgpu has lost the device, but calls no callback to say so.
            self.context.mark_lost(str(error))
            self.context.require_usable()

    # Flow control

    def send_writes_if_large(self) -> None:
        """Submit the waiting writes if they are large, so that wgpu-native's copies do not pile up."""
        if self.unsent_bytes >= MAX_UNSENT_BYTES:
            self.submit()
            self.throttle()

    def throttle(self) -> None:
        """Wait for the work that was submitted before the previous call of this method.

        Long jobs call this between submissions. The GPU then always has the next piece, the timeout applies
        to each piece and not to the whole, and an interrupt leaves little work behind.
        """
        if self._checkpoint:
            self.context.wait_for(self._checkpoint)
        self._checkpoint = self._new_checkpoint()
        self._passes_since_checkpoint = 0

    def wait(self) -> None:
        """Submit the waiting writes, and wait until the driver is done with all the work.

        That does not prove that the work has run. `transfers.wait_and_verify` does.
        """
        if self.unsent_bytes:
            self.submit()
        self.context.wait_for(self._new_checkpoint())

    def _new_checkpoint(self) -> Mailbox:
        """Return a mailbox that gets an event when the work submitted so far is done."""
        mailbox = Mailbox()
        with self.context.lock:
            self.context.enter()
            lib.wgpuQueueOnSubmittedWorkDone(
                self.context.queue, mailbox.callback_info(callbacks.on_work_done)
            )
        return mailbox


def _write_in_threads(queue_handle: Any, buffer_handle: Any, offset: int, source: Any) -> None:
    """Split a write into nearly equal shares of whole words, and make each on a thread of its own."""
    size = len(source)
    writers = min(MAX_WRITERS, CORES, size // MIN_WRITER_BYTES)
    share_bytes = round_up(ceil_div(size, writers), WORD_BYTES)
    argument_lists = [
        (queue_handle, buffer_handle, offset + share.start, source + share.start, len(share))
        for share in split_ranges(size, share_bytes)
    ]
    call_in_parallel(lib.wgpuQueueWriteBuffer, argument_lists)
