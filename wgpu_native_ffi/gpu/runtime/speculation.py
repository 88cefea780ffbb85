"""Recording the next run of a command list and its readback while the GPU is busy with this one.

The commands can be finished too, which is a fifth of a short search. But finished commands that are never
submitted leak, and submitting them after one of their buffers has been destroyed aborts. So a device has at
most one such set, its work must be harmless, and `Context.before_change` submits it for nothing as soon as
anything else happens on the device.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from ...native import ffi, lib
from .commands import CommandList
from .context import Context
from .passes import Encoder, Program
from .receipts import Receipts
from .resources import STAGING, Block, Span
from .transfers import SMALL_BYTES, Readback, record_copy

# The result takes a second staging buffer, which is not worth it beside the time to read more than this.
MAX_RESULT_BYTES = 2**20


def may_finish(context: Context) -> bool:
    """A host may submit, or destroy the device, unseen. A software driver would block in `_Finished`."""
    return context.info.is_hardware and not context.is_adopted


class _Finished:
    """A command buffer. It holds neither the queue nor any Buffer, so it keeps none of them alive."""

    def __init__(self, context: Context, receipts: Receipts, commands: Any, passes: int) -> None:
        self._context, self._receipts, self._commands, self.passes = context, receipts, commands, passes

    def __call__(self, was_checked: bool = False) -> int:
        """Submit it, and return the count that its receipt must show.

        Submitting on a lost device would abort. ``was_checked`` says that a write has just shown it alive.
        """
        context = self._context
        if self._receipts.owes_flag:
            self._receipts.flag_uploads()
            was_checked = False
        if not was_checked:  # Making an encoder reveals a loss.
            lib.wgpuCommandEncoderRelease(lib.wgpuDeviceCreateCommandEncoder(context.device, ffi.NULL))
        is_lost = context.is_lost()
        waiting, context.before_change = context.before_change, None
        if waiting is None:  # A signal handler has closed the device.
            return 0
        try:
            return 0 if is_lost else self._receipts.submit(self._commands, self.passes, True)
        finally:
            lib.wgpuCommandBufferRelease(self._commands)


class _Recorded:
    """An encoder that is not finished, which can simply be dropped."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.encoder: Encoder | None = None

    def keep(self, encoder: Encoder) -> None:
        self._context.own(encoder.handle, lib.wgpuCommandEncoderRelease)
        self.encoder = encoder

    def drop(self) -> None:
        encoder, self.encoder = self.encoder, None
        if encoder:
            self._context.release(encoder.handle)


class Speculation:
    """The next run of ``commands``, with the readback of ``span``."""

    def __init__(self, commands: CommandList, span: Span) -> None:
        self._commands, self.span, self._queue = commands, span, commands.queue
        self._context = context = commands.queue.context
        self._program: Program | None = None
        self._staging: Block | None = None
        self._finished: _Finished | None = None
        self._recorded = _Recorded(context)
        context.watch(self, _Recorded.drop, self._recorded)

    def prepare(self, finish: bool) -> None:
        """With ``finish``, the commands may come to run although no one asks for them."""
        queue, context = self._queue, self._context
        with context.lock:
            context.enter()
            self._recorded.drop()
            self._finished = None
            if self.span.nbytes > min(MAX_RESULT_BYTES, (queue.pool.available - SMALL_BYTES) // 2):
                return
            self._staging = staging = queue.pool.acquire(self.span.nbytes, STAGING)
            try:
                self._program = self._commands.prepared()
                copy = partial(record_copy, queue, self.span, staging, True)
                self._recorded.keep(encoder := queue.encode(self._commands.record, copy))
                if finish and may_finish(context):
                    self._finish(encoder)
            finally:
                queue.pool.release(staging)

    def _finish(self, encoder: Encoder) -> None:
        context = self._context
        try:
            if context.before_change:
                context.before_change()
            commands = lib.wgpuCommandEncoderFinish(encoder.handle, ffi.NULL)
            context.check()
            self._finished = context.before_change = _Finished(
                context, self._queue.receipts, commands, encoder.passes
            )
        finally:
            self._recorded.drop()

    def write(self, block: Block, data: Any) -> None:
        """Write the commands' input, which leaves them waiting."""
        context = self._context
        with context.lock:
            if self._finished and context.before_change is self._finished:
                context.enter()
                self._queue.write_unannounced(block, 0, data)
            else:
                self._queue.write(block, 0, data)

    def submit(self) -> Readback | None:
        """None, with nothing submitted, unless the commands of `prepare` are still valid."""
        return self._queue.when_ready(self._submit) if self._finished or self._recorded.encoder else None

    def _submit(self) -> Readback | None:
        queue, context, staging = self._queue, self._context, self._staging
        finished, self._finished = self._finished, None
        if not (finished and context.before_change is finished) and not self._is_encoder_valid():
            return None
        if not (staging and queue.pool.reacquire((Span(staging, 0, 0),))):
            self._recorded.drop()
            return None
        readback = Readback(queue, staging, self.span.nbytes)
        try:
            if encoder := self._recorded.encoder:
                lib.wgpuCommandEncoderAddRef(encoder.handle)  # For the queue to release
                self._recorded.drop()
                queue.submit(then=readback.map, encoder=encoder, is_ready=True)
            elif finished:
                expected = finished(queue.unsent > 0)  # Any write but ours would have submitted them.
                context.check()
                queue.note_submission(finished.passes)
                readback.map(expected)
                context.check()
        except BaseException:
            readback.close()
            raise
        return readback

    def _is_encoder_valid(self) -> bool:
        context = self._context
        if context.before_change:
            context.before_change()
        if self._recorded.encoder and self._commands.prepared() is self._program:
            self._queue.require(self.span.block)
            return True
        self._recorded.drop()
        return False
