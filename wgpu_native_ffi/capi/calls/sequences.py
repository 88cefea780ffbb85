"""Sequences of dispatches, copies and clears."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, Any

from ...errors import InputError
from ..handles import HandleTable
from ..pointers import bytes_at, given
from .buffers import buffers, copy_ends
from .devices import gpu
from .kernels import Caller, kernels

if TYPE_CHECKING:
    from ...gpu.device import Device
    from ...gpu.sequence import Step


class NumberedSteps:
    """A `Sequence`, and those of its steps whose numbers the caller has asked for."""

    def __init__(self, device: Device) -> None:
        self.device, self.sequence = device, device.sequence()
        self.steps: dict[int, tuple[Step, Caller]] = {}
        self.numbers = itertools.count()

    def close(self) -> None:
        self.sequence.close()


sequences: HandleTable[NumberedSteps] = HandleTable("wn_sequence")


def sequence_create(device: Any, out: Any) -> None:
    owner = gpu(device)
    given("sequence", out)
    out[0] = sequences.add(NumberedSteps(owner))


def sequence_add(handle: Any, kernel: Any, arguments: Any, count: int, grid: Any, out: Any) -> None:
    held, caller = sequences[handle], kernels[kernel]
    by_position, by_name = caller.call(arguments, count, given("grid", grid))
    step = held.sequence.add(caller.kernel, *by_position, **by_name)
    if out:
        out[0] = number = next(held.numbers)
        held.steps[number] = step, caller


def sequence_copy(handle: Any, *arguments: Any) -> None:
    sequences[handle].sequence.copy(*copy_ends(*arguments))


def sequence_clear(handle: Any, buffer: Any, offset: int, size: int) -> None:
    sequences[handle].sequence.clear(buffers[buffer].part("buffer", offset, size))


def sequence_update(handle: Any, number: int, arguments: Any, count: int, grid: Any) -> None:
    if (found := sequences[handle].steps.get(number)) is None:
        raise InputError(f"step is {number:,}, which wn_sequence_add has not given out for this sequence.")
    step, caller = found
    by_position, by_name = caller.call(arguments, count, grid)
    step.update(*by_position, **by_name)


def sequence_run(handle: Any, repeat: int, gpu_seconds: Any) -> None:
    held = sequences[handle]
    timing = held.sequence.run(repeat=repeat, timed=bool(gpu_seconds))
    if gpu_seconds:
        held.device.wait()
        gpu_seconds[0] = math.nan if (seconds := timing.gpu_seconds) is None else seconds


def sequence_run_and_read(handle: Any, buffer: Any, offset: int, data: Any, size: int) -> None:
    sequence, part = sequences[handle].sequence, buffers[buffer].part("buffer", offset, size)
    out = bytes_at("data", data, size)
    out[:] = sequence.run_and_read(part)


def sequence_free(handle: Any) -> None:
    sequences.pop(handle).close()
