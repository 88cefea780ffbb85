"""Steps that are checked and bound once, and submitted together any number of times."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.checks import whole_number
from .._util.closing import Closing, Unique
from ..errors import InputError, ValidationError
from .buffer import Buffer, check_copy, new_buffer, require_open, words_of
from .dtypes import checked_out
from .kernel import Kernel, new_dispatch
from .runtime import transfers
from .runtime.commands import MAX_SUBMITTED_PARTS, CommandList, Dispatch
from .runtime.queue import Queue
from .runtime.resources import Span
from .runtime.timing import Timing
from .signature import Counts
from .texture import Texture


class Sequence(Closing):
    """Many dispatches, copies and clears in one submission. Get one from `Device.sequence`.

    Each step sees what the steps before it wrote. The sequence keeps its buffers and textures alive.
    """

    def __init__(self, queue: Queue) -> None:
        self._queue, self._commands = queue, CommandList(queue)
        self._kept: list[dict[int, object]] = []  # For each step, what it keeps alive

    def __len__(self) -> int:
        return len(self._kept)

    def add(
        self,
        kernel: Kernel,
        /,
        *arguments: Any,
        groups: Counts | Buffer | None = None,
        threads: Counts | None = None,
        **named: Any,
    ) -> Step:
        """Like `Kernel.__call__`, but it appends the dispatch.

        Small values are copied now; buffers and textures are read when it runs.

        :param kernel: one of this device.
        :returns: the step, whose arguments can be updated.
        """
        self._commands.require_open()
        if not isinstance(kernel, Kernel) or kernel._queue is not self._queue:
            raise InputError(f"{kernel!r} is not a kernel of this device.")
        resources, grid, key = kernel._signature.resolve(arguments, named, groups, threads)
        dispatch = new_dispatch(kernel, resources, grid)
        step = Step(self._commands, kernel, dispatch, key, _owners(kernel, arguments, named, groups))
        dispatch.may_change = weakref.ref(step)  # Once the Step is dropped, nothing can update it.
        self._kept.append(step._kept)
        self._commands.add(dispatch)
        return step

    def copy(self, source: Buffer, target: Buffer) -> None:
        """Append a copy.

        :param source: the buffer to read.
        :param target: one with the same dtype and count of elements.
        :raises ValidationError: unless both start and end at multiples of 4 bytes.
        """
        spans = self._words(source), self._words(target)
        check_copy(source, target)
        kept: dict[int, object] = {0: source, 1: target}
        if spans[0].block is spans[1].block:  # WebGPU copies only between two buffers.
            spans[1].block.require_usage("CopyDst")  # Checked first, so that a refusal appends neither copy.
            kept[2] = between = new_buffer(source.device, spans[0].nbytes, np.uint8)
            self._commands.add_copy(spans[0], between._span)
            spans = between._span, spans[1]
        self._commands.add_copy(*spans)
        self._kept.append(kept)

    def clear(self, buffer: Buffer) -> None:
        """Append a step that sets bytes to zero.

        :param buffer: which.
        :raises ValidationError: unless it starts and ends at multiples of 4 bytes.
        """
        self._commands.add_clear(self._words(buffer))
        self._kept.append({0: buffer})

    def _words(self, buffer: Buffer) -> Span:
        self._commands.require_open()
        if not isinstance(buffer, Buffer):
            raise InputError(f"A sequence copies and clears Buffers, not {type(buffer).__name__}.")
        self._queue.require(buffer._span.block)
        if (words := words_of(buffer)) is None:
            raise ValidationError(f"In a sequence, {buffer!r} must start and end at a multiple of 4 bytes.")
        return words

    def run(self, *, repeat: int = 1, timed: bool = False) -> Timing:
        """Submit all the steps, and return without waiting.

        :param repeat: how many times over.
        :param timed: whether to time them on the GPU, if the device has timestamp queries.
        :returns: an object with ``record_seconds``, and with ``gpu_seconds`` or None there.
        :raises StateError: if one of its buffers has been closed.
        """
        return self._commands.run(
            repeat if type(repeat) is int and repeat > 0 else whole_number("repeat", repeat), timed
        )

    def run_and_read(self, buffer: Buffer) -> NDArray[Any]:
        """``run()`` and then ``buffer.read()``. A small result comes back in the same submission.

        :param buffer: the one to read.
        :returns: its contents.
        """
        if not isinstance(buffer, Buffer):
            raise InputError(f"run_and_read takes a Buffer, not {type(buffer).__name__}.")
        require_open(buffer)
        self._queue.require(buffer._span.block)
        out = checked_out(None, buffer.shape, buffer.dtype)
        if len(self._commands.steps) <= MAX_SUBMITTED_PARTS:
            return transfers.read(self._queue, buffer._span, out, self._commands.record)
        self.run()
        return transfers.read(self._queue, buffer._span, out)

    def profile(self) -> list[tuple[str, float | None]]:
        """Run once, and time each dispatch.

        :returns: each one's kernel name and seconds on the GPU, or None if the driver has measured none.
        :raises StateError: if the device has no timestamp queries.
        """
        return self._commands.profile()

    def close(self) -> None:
        """Let go of the kernels, buffers and textures. Work that is already submitted goes on."""
        self._commands.close()
        while self._kept:
            self._kept.pop().clear()


class Step(Unique):
    """One dispatch of a `Sequence`, from `Sequence.add`."""

    def __init__(
        self, commands: CommandList, kernel: Kernel, dispatch: Dispatch, key: object, kept: dict[int, object]
    ) -> None:
        self._commands, self._kernel, self._dispatch, self._kept = commands, kernel, dispatch, kept
        self._key = key

    def update(
        self,
        /,
        *arguments: Any,
        groups: Counts | Buffer | None = None,
        threads: Counts | None = None,
        **named: Any,
    ) -> None:
        """Like `Kernel.__call__`, but it changes only the arguments that are given, for the runs from now on.

        A struct is given whole. New values and workgroup counts rebuild nothing on the GPU. Another buffer,
        texture or sampler, or an array of another length, has the sequence's next run bind again.
        """
        commands, dispatch, signature = self._commands, self._dispatch, self._kernel._signature
        context = commands.queue.context
        if commands.is_closed or context.refusal:
            commands.require_open()
        with context.lock:
            resources, grid, key = signature.resolve(arguments, named, groups, threads, dispatch)
            if key == self._key:
                commands.set_values(dispatch, resources, grid)
                return
        changed = new_dispatch(self._kernel, resources, grid)
        owners = _owners(self._kernel, arguments, named, threads if groups is None else groups)
        self._key = None
        commands.replace(dispatch, changed)
        self._kept.update(owners)
        self._key = key


def _owners(
    kernel: Kernel, arguments: tuple[Any, ...], named: dict[str, Any], groups: object
) -> dict[int, object]:
    """For each argument that is given, by its parameter's position: itself if it owns GPU memory."""
    given = [*kernel._signature.arguments_by_parameter(arguments, named), groups]
    return {
        i: each if isinstance(each, Buffer | Texture) else None
        for i, each in enumerate(given)
        if each is not None
    }
