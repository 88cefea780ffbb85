"""The C API's sequences: dispatches, copies and clears that are recorded once and run many times."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, Any

from ...errors import InputError
from ..handles import HandleTable
from ..pointers import bytes_at, require_pointer
from .buffers import buffers
from .devices import require_gpu
from .kernels import KernelCaller, kernels

if TYPE_CHECKING:
    from ...gpu.device import Device
    from ...gpu.sequence import Step


class NumberedSequence:
    """The object behind a wn_sequence: a `Sequence`, and the steps that the host can update by number.

    A step gets a number only if the host asks for one. Its `KernelCaller` is kept to convert the updates.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.sequence = device.sequence()
        self.steps: dict[int, tuple[Step, KernelCaller]] = {}
        self.step_numbers = itertools.count()

    def close(self) -> None:
        self.sequence.close()


sequences: HandleTable[NumberedSequence] = HandleTable("wn_sequence")


def sequence_create(device_handle: Any, sequence_out: Any) -> None:
    device = require_gpu(device_handle)
    require_pointer("sequence", sequence_out)
    sequence_out[0] = sequences.add(NumberedSequence(device))


def sequence_add(handle: Any, kernel: Any, arguments: Any, count: int, grid: Any, step_out: Any) -> None:
    numbered = sequences[handle]
    caller = kernels[kernel]
    require_pointer("grid", grid)
    positional, keywords = caller.convert_arguments(arguments, count, grid)
    step = numbered.sequence.add(caller.kernel, *positional, **keywords)

    if step_out:
        step_number = next(numbered.step_numbers)
        step_out[0] = step_number
        numbered.steps[step_number] = (step, caller)


def sequence_copy(
    handle: Any, source: Any, source_offset: int, target: Any, target_offset: int, size: int
) -> None:
    sequence = sequences[handle].sequence
    source_view = buffers[source].view("source", source_offset, size)
    target_view = buffers[target].view("target", target_offset, size)
    sequence.copy(source_view, target_view)


def sequence_clear(handle: Any, buffer: Any, offset: int, size: int) -> None:
    sequence = sequences[handle].sequence
    sequence.clear(buffers[buffer].view("buffer", offset, size))


def sequence_update(handle: Any, step_number: int, arguments: Any, count: int, grid: Any) -> None:
    entry = sequences[handle].steps.get(step_number)
    if entry is None:
        raise InputError(
            f"step is {step_number:,}, which wn_sequence_add has not given out for this sequence."
        )
    step, caller = entry
    positional, keywords = caller.convert_arguments(arguments, count, grid)
    step.update(*positional, **keywords)


def sequence_run(handle: Any, repeat: int, gpu_seconds_out: Any) -> None:
    numbered = sequences[handle]
    timing = numbered.sequence.run(repeat=repeat, timed=bool(gpu_seconds_out))
    if gpu_seconds_out:
        numbered.device.wait()
        seconds = timing.gpu_seconds
        gpu_seconds_out[0] = math.nan if seconds is None else seconds


def sequence_run_and_read(handle: Any, buffer: Any, offset: int, data: Any, size: int) -> None:
    sequence = sequences[handle].sequence
    view = buffers[buffer].view("buffer", offset, size)
    destination = bytes_at("data", data, size)
    destination[:] = sequence.run_and_read(view)


def sequence_free(handle: Any) -> None:
    sequences.pop(handle).close()
