"""Records the next run of a command list, and its readback, while the GPU is busy with the present run.

The next run's commands can be prepared to one of two stages:

- *Recorded*: they are in an encoder, which can simply be dropped if the run never comes.
- *Finished*: ``wgpuCommandEncoderFinish`` has been called too, which takes a fifth of a short search.

Finished commands are dangerous. They leak if they are never submitted, and submitting them after one of their
buffers has been destroyed aborts the process. So these rules hold:

- A device has at most one set of finished commands, and that set is its `Context.before_change`.
- Any other write or submission, and any free or close, first calls that hook. The hook submits the commands,
  and their result is ignored.
- The commands must therefore be harmless to run when no one has asked for them.

The device's lock guards all the state here.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from ...native import ffi, lib
from .commands import CommandList
from .context import Context
from .passes import Encoder, Program
from .receipts import Receipts
from .resources import STAGING_USAGE, Block, Span
from .transfers import SMALL_TRANSFER_BYTES, Readback, record_copy

# The largest result for which a run is prepared. That takes a second staging buffer, which is not worth it
# beside the time to read a larger result.
MAX_RESULT_BYTES = 2**20


def may_finish_early(context: Context) -> bool:
    """Return True if finished commands may be left waiting on this device.

    A host may submit work to an adopted device, or destroy it, without calling the hook. A software driver
    would block when the hook submits the commands.
    """
    return context.info.is_hardware and not context.is_adopted


class _FinishedCommands:
    """A command buffer that waits to be submitted. It serves as the `Context.before_change` hook.

    It holds neither the queue nor any Buffer, so it does not keep them or the device alive.
    """

    def __init__(
        self, context: Context, receipts: Receipts, command_buffer: Any, counted_passes: int
    ) -> None:
        self._context = context
        self._receipts = receipts
        self._command_buffer = command_buffer
        self.counted_passes = counted_passes

    def __call__(self, is_known_alive: bool = False) -> int:
        """Unset the hook, submit and release the commands, and return the count that their receipt must show.

        Submitting on a lost device would abort, so then nothing is submitted, and the result is 0.
        ``is_known_alive`` says that a write has just shown that the device is not lost.
        """
        context = self._context
        if self._receipts.owes_upload_flag:
            self._receipts.write_upload_flag()
            is_known_alive = False  # That write may have lost the device.
        if not is_known_alive:  # Creating an encoder makes wgpu-native report a lost device.
            lib.wgpuCommandEncoderRelease(lib.wgpuDeviceCreateCommandEncoder(context.device, ffi.NULL))
        is_lost = context.is_lost()

        # One statement, so that neither Ctrl-C nor a signal handler can come between reading and unsetting.
        hook, context.before_change = context.before_change, None
        if hook is None:  # A signal handler has closed the device meanwhile, which submitted the commands.
            return 0
        try:
            if is_lost:
                return 0
            return self._receipts.submit(self._command_buffer, self.counted_passes, copies_counter=True)
        finally:
            lib.wgpuCommandBufferRelease(self._command_buffer)


class _RecordedCommands:
    """Holds an unfinished encoder, if there is one.

    This is a separate object so that the encoder can be released after its `Speculation` is
    garbage-collected.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self.encoder: Encoder | None = None

    def keep(self, encoder: Encoder) -> None:
        """Hold the encoder, and have the context own its handle."""
        self._context.own(encoder.handle, lib.wgpuCommandEncoderRelease)
        self.encoder = encoder

    def drop(self) -> None:
        """Release the encoder, if there is one."""
        encoder = self.encoder
        self.encoder = None
        if encoder:
            self._context.release(encoder.handle)


class Speculation:
    """Prepares the next run of ``commands`` with a readback of ``span``, and submits it when it is wanted."""

    def __init__(self, commands: CommandList, span: Span) -> None:
        self.span = span
        self._commands = commands
        self._queue = commands.queue
        self._context = commands.queue.context
        self._program: Program | None = None  # The program from which the commands were recorded.
        self._staging: Block | None = None  # The commands copy the result here. It waits idle in the pool.
        self._finished: _FinishedCommands | None = None
        self._recorded = _RecordedCommands(self._context)
        self._context.watch(self, _RecordedCommands.drop, self._recorded)

    def prepare(self, finish: bool) -> None:
        """Record the next run, unless its result is too large or memory is short.

        With ``finish``, the commands are finished too where that is safe. They may then come to run although
        no one asks for them.
        """
        queue = self._queue
        context = self._context
        with context.lock:
            context.enter()
            self._recorded.drop()
            self._finished = None
            # The result may take half of the memory that is left beside one small transfer.
            spare_bytes = queue.pool.available - SMALL_TRANSFER_BYTES
            if self.span.nbytes > min(MAX_RESULT_BYTES, spare_bytes // 2):
                return

            staging = queue.pool.acquire(self.span.nbytes, STAGING_USAGE)
            self._staging = staging
            try:
                self._program = self._commands.prepare_program()
                follows_work = True
                record_readback = partial(record_copy, queue, self.span, staging, follows_work)
                encoder = queue.encode(self._commands.record, record_readback)
                self._recorded.keep(encoder)
                if finish and may_finish_early(context):
                    self._finish_commands(encoder)
            finally:
                queue.pool.release(staging)

    def _finish_commands(self, encoder: Encoder) -> None:
        """Finish the recorded commands, and make them the device's hook. The encoder is dropped."""
        context = self._context
        try:
            if context.before_change:  # A device has only one set of finished commands.
                context.before_change()
            command_buffer = lib.wgpuCommandEncoderFinish(encoder.handle, ffi.NULL)
            try:
                context.check()
            except BaseException:
                lib.wgpuCommandBufferRelease(command_buffer)
                raise

            receipts = self._queue.receipts
            finished = _FinishedCommands(context, receipts, command_buffer, encoder.counted_passes)
            self._finished = finished
            context.before_change = finished
        finally:
            self._recorded.drop()

    def write(self, block: Block, data: Any) -> None:
        """Write the next run's input to the start of a block, without setting off its finished commands."""
        context = self._context
        with context.lock:
            if self._finished and context.before_change is self._finished:
                context.enter()
                self._queue.write_unannounced(block, 0, data)
            else:
                self._queue.write(block, 0, data)

    def submit(self) -> Readback | None:
        """Submit the prepared run, and return its readback.

        Return None if no run is prepared or its commands are no longer valid. The caller must then submit the
        work in the usual way.
        """
        if not (self._finished or self._recorded.encoder):
            return None
        return self._queue.when_ready(self._submit_when_ready)

    def _submit_when_ready(self) -> Readback | None:
        """Do the work of `submit`, under the lock."""
        queue = self._queue
        context = self._context
        staging = self._staging
        finished = self._finished
        self._finished = None

        # Finished commands are valid for as long as they are the hook, since any change would have run them.
        are_finished_waiting = finished is not None and context.before_change is finished
        if not are_finished_waiting and not self._validate_recorded():
            return None
        # `reacquire` takes spans but looks only at their blocks, so an empty span will do.
        if not (staging and queue.pool.reacquire((Span(staging, 0, 0),))):
            self._recorded.drop()  # The staging buffer has been evicted, or is in use.
            return None

        readback = Readback(queue, staging, self.span.nbytes)
        try:
            encoder = self._recorded.encoder
            if encoder:
                lib.wgpuCommandEncoderAddRef(encoder.handle)  # `Queue.submit` releases this reference.
                self._recorded.drop()
                queue.submit(on_submitted=readback.map, encoder=encoder, is_ready=True)
            elif finished:
                # Unsent bytes are from `self.write`, as any other write would have submitted the commands.
                # That write would have raised if the device were lost.
                is_known_alive = queue.unsent_bytes > 0
                expected_count = finished(is_known_alive)
                context.check()
                queue.note_submission(finished.counted_passes)
                readback.map(expected_count)
                context.check()
        except BaseException:
            readback.close()
            raise
        return readback

    def _validate_recorded(self) -> bool:
        """Return True if there are recorded commands that still match the steps. Otherwise drop them.

        Any finished commands that wait on the device are submitted first. Raise `StateError` if the recorded
        commands use a block that has been freed.
        """
        context = self._context
        if context.before_change:
            context.before_change()
        if self._recorded.encoder and self._commands.prepare_program() is self._program:
            self._queue.require(self.span.block)
            return True
        self._recorded.drop()
        return False
