"""The one guarded path to submit work, and the flow control around it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ...blocks import cut
from ...errors import InputError, OutOfMemoryError, StateError
from ...native import callbacks, ffi, lib
from ...native.callbacks import Mailbox
from ...native.together import together
from ...sizes import ceil_div, round_up
from ...threads import CORES
from . import ahead, lifetime
from .context import Context
from .passes import Encoder, add_counted_pass
from .pool import Pool
from .receipts import Receipts
from .spans import Block, Span

T = TypeVar("T")
_NULL = ffi.NULL

# Puts commands into an encoder, and returns every block that they use.
Recorder = Callable[[Encoder], Iterable[Block]]

# The library keeps a copy of each write until it has been submitted and has run.
MAX_UNSENT_BYTES = 16 * 2**20
WRITE_OVERHEAD_BYTES = 4096
# One core makes that copy at a third of the speed of the bus. A thread pays from this many bytes on.
MAX_WRITERS, MIN_WRITER_BYTES = 4, 2 * 2**20
# A driver whose queue is full blocks in submit, out of reach of the timeout and of Ctrl-C.
MAX_IN_FLIGHT = 128


class Queue:
    """Everything that can use a device holds its queue, so the device ends when the queue is dropped."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.pool = Pool(context, weakref.WeakMethod(self.wait))
        self._is_hardware = context.info.is_hardware
        # A host may submit, or destroy the device, unseen. A software driver would block in `ahead.send`.
        self.may_finish_ahead = self._is_hardware and not context.is_adopted
        self.submissions = 0
        self._unsent = 0
        self._checkpoint: Mailbox | None = None
        self._in_flight = 0
        self.layouts: dict[Any, tuple[Any, Any]] = {}  # Kept by binding.py
        lifetime.register(context, self)
        self.receipts = self.when_ready(Receipts, context)

    @property
    def is_proven(self) -> bool:
        """Has a receipt come back for all that has been submitted or written?"""
        return self.receipts.proven == self.receipts.expected and not self._unsent

    def require(self, block: Block) -> Any:
        """The handle of a block that is safe to use here. Submitting any other aborts the process."""
        if block.context is not self.context:
            raise InputError("The buffer belongs to another device.")
        if block.handle is None:
            raise StateError("The buffer is closed.")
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
        if lifetime.abandoned:
            lifetime.sweep()
        while True:
            with context.lock:
                context.enter()
                if self._is_hardware or context.poll():
                    return action(*arguments)
            context.drain()

    def encoder(self, record: Recorder | None = None, encoder: Encoder | None = None) -> Encoder:
        """An encoder, new or given, with what ``record`` adds. The caller holds the lock."""
        context = self.context
        if encoder is None:  # Making one is also what reveals a lost device.
            handle = context.calls.wgpuDeviceCreateCommandEncoder(context.device, _NULL)
            encoder = Encoder(context.own(handle, lib.wgpuCommandEncoderRelease), self.receipts)
        try:
            if record and (used := record(encoder)):
                self.require_open(used)
            if not encoder.is_counted:
                add_counted_pass(encoder)
            context.check()  # Before finishing, as commands that are never submitted leak.
        except BaseException:
            context.release(encoder.handle)
            raise
        return encoder

    def submit(
        self,
        record: Recorder | None = None,
        begin: Callable[[], Encoder] | None = None,
        then: Callable[[int], None] | None = None,
    ) -> None:
        """Submit what ``record`` adds to the `encoder` that ``begin`` gives, or to a new one.

        All three are called under one hold of the lock. ``then`` comes after submitting, and is given the
        count that the submission's receipt must show.
        """
        if self._in_flight >= MAX_IN_FLIGHT:
            self.throttle()
        self.when_ready(self._submit, record, begin, then)

    def _submit(
        self, record: Recorder | None, begin: Callable[[], Encoder] | None, then: Callable[[int], None] | None
    ) -> None:
        context = self.context
        encoder = self.encoder(record, begin() if begin else None)
        commands = None
        try:
            if context.ahead:
                ahead.send(context)
            if self.receipts.owes_flag:
                self.receipts.flag_uploads()
                self._check_writes()
            commands = context.calls.wgpuCommandEncoderFinish(encoder.handle, _NULL)
            context.check()
            expected = self.receipts.submit(commands, encoder.passes, encoder.has_copy)
            self._note_submission()
        finally:
            if commands:
                lib.wgpuCommandBufferRelease(commands)
            context.release(encoder.handle)
        if then:
            then(expected)
        context.check()

    def _note_submission(self) -> None:
        self._unsent, self._in_flight, self.submissions = 0, self._in_flight + 1, self.submissions + 1

    def finish_ahead(
        self, owner: object, staging: Span, record: Recorder, begin: Callable[[], Encoder]
    ) -> None:
        """Like `submit`, but the commands wait for `submit_ahead`. The caller holds the lock."""
        context = self.context
        encoder = self.encoder(record, begin())
        try:
            ahead.send(context)
            commands = lib.wgpuCommandEncoderFinish(encoder.handle, _NULL)
            context.check()
            context.ahead = ahead.Ahead(commands, encoder.passes, self.receipts, owner, staging)
        finally:
            context.release(encoder.handle)

    def submit_ahead(self, owner: object, then: Callable[[Block, int], None]) -> bool:
        """If the commands of ``owner`` still wait, submit them. ``then`` also gets their staging block."""
        context = self.context
        if self._in_flight >= MAX_IN_FLIGHT:
            self.throttle()
        with context.lock:
            context.enter()
            waiting = context.ahead
            if not (waiting and waiting.owner is owner and self.pool.reacquire((waiting.staging,))):
                return False
            expected = ahead.send(context, self._unsent > 0)  # Any write but the owner's has sent them.
            context.check()
            self._note_submission()
            then(waiting.staging.block, expected)
            context.check()
            return True

    def write(self, block: Block, offset: int, data: Any, owner: object = None) -> None:
        """Queue a copy of contiguous whole words. It lands before whatever is submitted next.

        ``owner`` names the commands that it is meant for, if those may have been finished ahead.
        """
        context = self.context
        pointer = ffi.from_buffer(data)
        size = len(pointer)
        with context.lock:
            context.enter()
            if context.ahead and context.ahead.owner is not owner:
                ahead.send(context)
            self._unsent += size + WRITE_OVERHEAD_BYTES
            self.receipts.owes_flag = self.receipts.flags_uploads
            if size >= 2 * MIN_WRITER_BYTES and not context.is_adopted:  # Threads would mix their scopes.
                _write_in_shares(context.queue, self.require(block), offset, pointer)
            else:
                context.calls.wgpuQueueWriteBuffer(context.queue, self.require(block), offset, pointer, size)
            self._check_writes()

    def _check_writes(self) -> None:
        try:
            self.context.check()
        except OutOfMemoryError as error:  # Unannounced, this loses the device.
            self.context.mark_lost(str(error))
            self.context.require_usable()

    def send_writes(self) -> None:
        """Keep the library's copies of written data from piling up."""
        if self._unsent >= MAX_UNSENT_BYTES:
            self.submit()
            self.throttle()

    def throttle(self) -> None:
        """Wait for the work that was submitted before the last call of this.

        Long jobs call this between submissions. The GPU always has the next piece, the timeout applies
        to each piece and not to the whole, and an interrupt leaves little work behind.
        """
        if self._checkpoint:
            self.context.wait_for(self._checkpoint)
        self._checkpoint, self._in_flight = self._mark(), 0

    def wait(self) -> None:
        """Until the driver is done with the work. That does not prove that it ran: see `transfer.finish`."""
        if self._unsent:
            self.submit()
        self.context.wait_for(self._mark())

    def _mark(self) -> Mailbox:
        mailbox = Mailbox()
        with self.context.lock:
            self.context.enter()
            lib.wgpuQueueOnSubmittedWorkDone(self.context.queue, mailbox.info(callbacks.on_work_done))
        return mailbox


def _write_in_shares(queue: Any, buffer: Any, offset: int, pointer: Any) -> None:
    size = len(pointer)
    share = round_up(ceil_div(size, min(MAX_WRITERS, CORES, size // MIN_WRITER_BYTES)), 4)
    shares = [
        (queue, buffer, offset + part.start, pointer + part.start, len(part)) for part in cut(size, share)
    ]
    together(lib.wgpuQueueWriteBuffer, shares)
