"""The one guarded path to submit work, and the flow control around it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ..._util.blocks import cut
from ..._util.sizes import ceil_div, round_up
from ..._util.threads import CORES
from ...errors import InputError, OutOfMemoryError, StateError
from ...native import callbacks, ffi, lib
from ...native.callbacks import Mailbox
from ...native.together import together
from . import lifetime
from .context import Context
from .passes import Encoder, add_counted_pass
from .pool import Pool
from .receipts import Receipts
from .resources import Block
from .texels import Region

T = TypeVar("T")
_NULL = ffi.NULL

# Puts commands into an encoder, having made sure with `Queue.require` of every block that they use.
Recorder = Callable[[Encoder], None]

# The library keeps a copy of each write until it has been submitted and has run.
MAX_UNSENT_BYTES = 16 * 2**20
WRITE_OVERHEAD_BYTES = 4096
# One core makes that copy at a third of the speed of the bus. A thread pays from this many bytes on.
MAX_WRITERS, MIN_WRITER_BYTES = 4, 2 * 2**20
# A driver whose queue is full blocks in submit, out of reach of the timeout and of Ctrl-C. So the host waits
# after this many compute passes.
MAX_IN_FLIGHT = 128


class Queue:
    """Everything that can use a device holds its queue, so the device ends when the queue is dropped."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.pool = Pool(context, weakref.WeakMethod(self.wait))
        self._is_hardware = context.info.is_hardware
        self.submissions = 0
        self.unsent = 0  # Bytes that have been written and not yet submitted
        self._checkpoint: Mailbox | None = None
        self._in_flight = 0
        lifetime.register(context, self)
        self.receipts = self.when_ready(Receipts, context)

    @property
    def is_proven(self) -> bool:
        """Has a receipt come back for all that has been submitted or written?"""
        return self.receipts.proven == self.receipts.expected and not self.unsent

    def require(self, block: Block) -> Any:
        """The handle of a block that is safe to use here. Submitting any other aborts the process."""
        if block.context is not self.context:
            raise InputError(f"The {block.noun} belongs to another device.")
        if block.handle is None:
            raise StateError(f"The {block.noun} is closed.")
        return block.handle

    def require_open(self, blocks: Iterable[Block]) -> None:
        """`require` blocks that have passed it before."""
        for block in blocks:
            if block.handle is None:
                self.require(block)

    def when_ready(self, action: Callable[..., T], *arguments: Any) -> T:
        """Call ``action`` under the lock, at a moment when it cannot block on running work.

        Software drivers block without limit in a second submit, or in creating a pipeline.
        """
        context = self.context
        if self._in_flight >= MAX_IN_FLIGHT:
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
        copy: Recorder | None = None,
        then: Callable[[int], None] | None = None,
        encoder: Encoder | None = None,
        is_ready: bool = False,
    ) -> None:
        """Submit what ``record`` and ``copy`` add to a new encoder, or submit and release one from `encode`.

        ``then`` comes after that, under the same hold of the lock, and is given the count that the
        submission's receipt must show. ``is_ready`` says that the caller is within `when_ready`.
        """
        if (self._in_flight >= MAX_IN_FLIGHT or not self._is_hardware or lifetime.abandoned) and not is_ready:
            return self.when_ready(self.submit, record, copy, then, encoder, True)
        context, receipts, commands = self.context, self.receipts, None
        with context.lock:
            try:
                context.enter()
                if context.before_change:
                    context.before_change()
                encoder = encoder or self.encode(record, copy)
                if receipts.owes_flag:
                    receipts.flag_uploads()
                    self._check_writes()
                commands = context.calls.wgpuCommandEncoderFinish(encoder.handle, _NULL)
                if context.errors or context.losses:
                    context.check()
                expected = receipts.submit(commands, encoder.passes, encoder.has_copy)
                self.note_submission(encoder.passes + encoder.timed_passes)
                if then:
                    then(expected)
            finally:
                if commands:
                    lib.wgpuCommandBufferRelease(commands)
                if encoder:
                    lib.wgpuCommandEncoderRelease(encoder.handle)
            context.check()

    def encode(self, record: Recorder | None, copy: Recorder | None = None) -> Encoder:
        """A new encoder with some work, and a readback's copy. The caller holds the lock, and releases it."""
        context, encoder = self.context, Encoder()
        encoder.counting = self.receipts.counting
        # This call also reveals a lost device.
        encoder.handle = context.calls.wgpuDeviceCreateCommandEncoder(context.device, _NULL)
        try:
            if record:
                record(encoder)
            if copy:
                copy(encoder)
            if not encoder.is_counted:
                add_counted_pass(encoder)
            # Before finishing, as commands that are never submitted leak.
            if context.errors or context.losses:
                context.check()
        except BaseException:
            lib.wgpuCommandEncoderRelease(encoder.handle)
            raise
        return encoder

    def note_submission(self, passes: int) -> None:
        self.unsent = 0
        self._in_flight += passes
        self.submissions += 1

    def write(self, block: Block, offset: int, data: Any) -> None:
        """Queue a copy of contiguous whole words. It lands before whatever is submitted next."""
        context = self.context
        with context.lock:
            context.enter()
            if context.before_change:
                context.before_change()
            self.write_unannounced(block, offset, data)

    def write_unannounced(self, block: Block, offset: int, data: Any) -> None:
        """`write`, without `Context.before_change`. The caller holds the lock."""
        context, pointer = self.context, ffi.from_buffer(data)
        size = len(pointer)
        self.unsent += size + WRITE_OVERHEAD_BYTES
        self.receipts.owes_flag = self.receipts.flags_uploads
        if size >= 2 * MIN_WRITER_BYTES and not context.is_adopted:  # Threads would mix their scopes.
            _write_in_threads(context.queue, self.require(block), offset, pointer)
        else:
            context.calls.wgpuQueueWriteBuffer(context.queue, self.require(block), offset, pointer, size)
        if context.errors or context.losses:
            self._check_writes()

    def write_texture(self, block: Block, region: Region, data: Any) -> None:
        """Like `write`, for contiguous texels."""
        context, pointer = self.context, ffi.from_buffer(data)
        with context.lock:
            context.enter()
            if context.before_change:
                context.before_change()
            self.unsent += region.padded_bytes + WRITE_OVERHEAD_BYTES
            self.receipts.owes_flag = self.receipts.flags_uploads
            target, layout = region.texture_info(self.require(block)), (0, region.row_bytes, region.rows)
            context.calls.wgpuQueueWriteTexture(
                context.queue, target, pointer, len(pointer), [layout], [region.extent]
            )
            self._check_writes()

    def _check_writes(self) -> None:
        try:
            self.context.check()
        except OutOfMemoryError as error:  # wgpu loses the device on this, but calls no callback.
            self.context.mark_lost(str(error))
            self.context.require_usable()

    def send_writes(self) -> None:
        """Keep the library's copies of written data from piling up."""
        if self.unsent >= MAX_UNSENT_BYTES:
            self.submit()
            self.throttle()

    def throttle(self) -> None:
        """Backpressure: wait for the work that was submitted before the last call of this.

        Long jobs call this between submissions. The GPU always has the next piece, the timeout applies
        to each piece and not to the whole, and an interrupt leaves little work behind.
        """
        if self._checkpoint:
            self.context.wait_for(self._checkpoint)
        self._checkpoint, self._in_flight = self._mark(), 0

    def wait(self) -> None:
        """Until the driver is done with the work. That does not prove that it ran: see `readback.finish`."""
        if self.unsent:
            self.submit()
        self.context.wait_for(self._mark())

    def _mark(self) -> Mailbox:
        mailbox = Mailbox()
        with self.context.lock:
            self.context.enter()
            lib.wgpuQueueOnSubmittedWorkDone(self.context.queue, mailbox.info(callbacks.on_work_done))
        return mailbox


def _write_in_threads(queue: Any, buffer: Any, offset: int, pointer: Any) -> None:
    size = len(pointer)
    chunk = round_up(ceil_div(size, min(MAX_WRITERS, CORES, size // MIN_WRITER_BYTES)), 4)
    calls = [
        (queue, buffer, offset + part.start, pointer + part.start, len(part)) for part in cut(size, chunk)
    ]
    together(lib.wgpuQueueWriteBuffer, calls)
