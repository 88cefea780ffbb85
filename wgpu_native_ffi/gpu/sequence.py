"""Check and bind a list of steps once, and submit them together any number of times.

A `CommandList` holds the steps, but it does not keep a Buffer or Texture from being freed. So a `Sequence`
also holds a reference to every one that its steps use, until it is closed or the argument is replaced.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._util.checks import checked_int
from .._util.closing import Closing, Uncopyable
from ..errors import InputError, ValidationError
from .buffer import Buffer, as_whole_words, check_copy, new_buffer, require_open
from .dtypes import prepare_out
from .kernel import Kernel, new_dispatch
from .runtime import transfers
from .runtime.commands import MAX_SUBMITTED_PARTS, CommandList, Dispatch
from .runtime.passes import Command
from .runtime.queue import Queue
from .runtime.resources import Block, Span
from .runtime.timing import Timing
from .signature import Counts
from .texture import Texture

# The buffers and textures that one step keeps alive, by the position of their argument.
_References: TypeAlias = dict[int, object]


class Sequence(Closing):
    """A list of dispatches, copies and clears that are submitted together. Get one from `Device.sequence`.

    Each step sees what the steps before it wrote. The sequence keeps its buffers and textures alive.
    """

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._commands = CommandList(queue)
        self._references: list[_References] = []  # There is one entry for each step.
        self._scratch_blocks: list[Block] = []  # The operations of compute/ share these.

    def __len__(self) -> int:
        return len(self._references)

    def add(
        self,
        kernel: Kernel,
        /,
        *arguments: Any,
        groups: Counts | Buffer | None = None,
        threads: Counts | None = None,
        **named: Any,
    ) -> Step:
        """Like `Kernel.__call__`, but append the dispatch to the sequence instead of submitting it.

        Small values are copied at once. Buffers and textures are read when the sequence runs.

        :param kernel: the kernel to run, which must belong to the same device.
        :returns: the step, whose arguments can be updated later.
        """
        self._commands.require_open()
        if not isinstance(kernel, Kernel) or kernel._queue is not self._queue:
            raise InputError(f"{kernel!r} is not a kernel of this device.")

        resources, grid, key = kernel._signature.resolve(arguments, named, groups, threads)
        dispatch = new_dispatch(kernel, resources, grid)
        references = _collect_references(kernel, arguments, named, groups)
        step = Step(self._commands, kernel, dispatch, key, references)
        # Only the Step can update the dispatch. So `may_change()` gives the Step, which is true, for as long
        # as the caller holds it, and None after that.
        dispatch.may_change = weakref.ref(step)

        self._references.append(references)
        self._commands.add(dispatch)
        return step

    def copy(self, source: Buffer, target: Buffer) -> None:
        """Append a step that copies one buffer into another.

        :param source: the buffer to read.
        :param target: the buffer to write, with the same dtype and number of elements.
        :raises ValidationError: unless both buffers start and end at multiples of 4 bytes.
        """
        source_span = self._require_whole_words(source)
        target_span = self._require_whole_words(target)
        check_copy(source, target)

        references: _References = {0: source, 1: target}
        if source_span.block is target_span.block:  # WebGPU copies only between two different buffers.
            # The second copy's usage is checked first, so that a refusal appends neither copy.
            target_span.block.require_usage("CopyDst")
            temporary = new_buffer(source.device, source_span.nbytes, np.uint8)
            references[2] = temporary
            self._commands.add_copy(source_span, temporary._span)
            source_span = temporary._span
        self._commands.add_copy(source_span, target_span)
        self._references.append(references)

    def clear(self, buffer: Buffer) -> None:
        """Append a step that sets every byte of a buffer to zero.

        :param buffer: the buffer to clear.
        :raises ValidationError: unless the buffer starts and ends at multiples of 4 bytes.
        """
        self._commands.add_clear(self._require_whole_words(buffer))
        self._references.append({0: buffer})

    def _require_whole_words(self, buffer: Buffer) -> Span:
        """Return a buffer's span as whole words, or raise if this sequence cannot copy or clear it."""
        self._commands.require_open()
        if not isinstance(buffer, Buffer):
            raise InputError(f"A sequence copies and clears Buffers, not {type(buffer).__name__}.")
        self._queue.require(buffer._span.block)
        words = as_whole_words(buffer)
        if words is None:
            raise ValidationError(f"In a sequence, {buffer!r} must start and end at a multiple of 4 bytes.")
        return words

    def run(self, *, repeat: int = 1, timed: bool = False) -> Timing:
        """Submit all the steps. This does not wait, unless they are too many for two submissions.

        :param repeat: how many times to run the whole sequence.
        :param timed: whether to time the steps on the GPU, if the device has timestamp queries.
        :returns: an object with ``record_seconds``, the host's time to record and submit the steps, and
            ``gpu_seconds``, their time on the GPU or None if that was not measured.
        :raises StateError: if one of the sequence's buffers has been closed.
        """
        if type(repeat) is not int or repeat <= 0:  # This test spares the usual case a call.
            repeat = checked_int("repeat", repeat)
        return self._commands.run(repeat, timed)

    def run_and_read(self, buffer: Buffer) -> NDArray[Any]:
        """Run the sequence once, and then read a buffer. A small result comes back in the same submission.

        :param buffer: the buffer to read.
        :returns: the buffer's contents after the run.
        """
        if not isinstance(buffer, Buffer):
            raise InputError(f"run_and_read takes a Buffer, not {type(buffer).__name__}.")
        require_open(buffer)
        self._queue.require(buffer._span.block)

        out = prepare_out(None, buffer.shape, buffer.dtype)
        if len(self._commands.steps) <= MAX_SUBMITTED_PARTS:  # The steps fit in one submission.
            return transfers.read(self._queue, buffer._span, out, self._commands.record)
        self.run()
        return transfers.read(self._queue, buffer._span, out)

    def profile(self) -> list[tuple[str, float | None]]:
        """Run the sequence once, and time each dispatch.

        :returns: a pair for each dispatch: its kernel's label, and its seconds on the GPU or None if the
            driver has not measured them.
        :raises StateError: if the device has no timestamp queries.
        """
        return self._commands.profile()

    def close(self) -> None:
        """Drop the sequence's kernels, buffers and textures. Work that is already submitted goes on."""
        self._commands.close()
        self._scratch_blocks.clear()
        while self._references:
            self._references.pop().clear()  # A Step that the caller still holds shares this dict.


def append_to_sequence(sequence: Sequence, steps: Iterable[Dispatch | Command], keep_alive: object) -> None:
    """Append the commands of one of the package's operations, which count as a single step."""
    sequence._commands.require_open()
    sequence._references.append({0: keep_alive})
    sequence._commands.add(*steps)


class Step(Uncopyable):
    """One dispatch of a `Sequence`, whose arguments can be updated. `Sequence.add` returns it."""

    def __init__(
        self, commands: CommandList, kernel: Kernel, dispatch: Dispatch, key: object, references: _References
    ) -> None:
        self._commands = commands
        self._kernel = kernel
        self._dispatch = dispatch
        self._references = references
        self._key = key  # From `Signature.resolve`. Arguments with an equal key need no new bind groups.

    def update(
        self,
        /,
        *arguments: Any,
        groups: Counts | Buffer | None = None,
        threads: Counts | None = None,
        **named: Any,
    ) -> None:
        """Like `Kernel.__call__`, but change this step's arguments for later runs. Those left out are kept.

        A struct must be given whole. New values and workgroup counts rebuild nothing on the GPU. With another
        buffer, texture or sampler, or an array of another length, the sequence's next run binds again.
        """
        commands = self._commands
        dispatch = self._dispatch
        signature = self._kernel._signature
        context = commands.queue.context
        if commands.is_closed or context.unusable_error:  # This test spares the usual case a call.
            commands.require_open()

        with context.lock:
            resources, grid, key = signature.resolve(arguments, named, groups, threads, dispatch)
            if key == self._key:
                commands.set_values(dispatch, resources, grid)
                return

        replacement = new_dispatch(self._kernel, resources, grid)
        counts = threads if groups is None else groups  # Either kind of count replaces a Buffer of counts.
        references = _collect_references(self._kernel, arguments, named, counts)
        # No key equals None, so if Ctrl-C interrupts these lines, the next update replaces the step again.
        self._key = None
        commands.replace(dispatch, replacement)
        self._references.update(references)
        self._key = key


def _collect_references(
    kernel: Kernel, arguments: tuple[Any, ...], named: dict[str, Any], counts: object
) -> _References:
    """Return what a step must keep alive for a call. ``counts`` is treated as one more argument at the end.

    An argument that is left out has no entry. One without GPU memory has the entry None, so that an update
    drops the buffer that it replaces.
    """
    all_arguments = [*kernel._signature.arguments_by_parameter(arguments, named), counts]
    references: _References = {}
    for position, argument in enumerate(all_arguments):
        if argument is not None:
            references[position] = argument if isinstance(argument, Buffer | Texture) else None
    return references
