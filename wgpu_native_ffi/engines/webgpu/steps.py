"""Work as a series of submissions, each short enough for a GPU watchdog."""

from __future__ import annotations

import struct
from typing import Any

from ..._util.blocks import cut
from ...gpu.device import Device
from ...gpu.internal import (
    Argument,
    Block,
    CommandList,
    Readback,
    Span,
    Speculation,
    dispatch_of,
    queue_of,
    start_readback,
)
from ...gpu.kernel import Kernel
from .tuning import Hardware

# The share of a submission that may be wasted
SHORT = 1 / 8


def words(*values: int | float) -> bytes:
    """A parameter struct: u32 for each int, f32 for each float."""
    return struct.pack("".join("f" if isinstance(value, float) else "I" for value in values), *values)


class Steps:
    """It keeps the Buffers that its dispatches use alive."""

    def __init__(self, device: Device, hardware: Hardware) -> None:
        self.device, self.hardware, self._queue = device, hardware, queue_of(device)
        # Each dispatch's parameters take a slot of GPU memory while their command list is submitted.
        self._most_steps = max(min(self._queue.pool.available // (8 * 256), 256), 1)
        self._work = 0
        self._kept: list[object] = []
        self._speculation: Speculation | None = None
        self.lists = [CommandList(self._queue)]

    def add(self, kernel: Kernel, *arguments: Argument, groups: tuple[int, ...], work: int) -> None:
        full = (
            self._work + work > self.hardware.submission_work or len(self.lists[-1].steps) >= self._most_steps
        )
        if self._work and full:
            self.lists.append(CommandList(self._queue))
            self._work = 0
        self._kept.append(arguments)
        self.lists[-1].add(dispatch_of(kernel, arguments, groups))
        self._work += work

    def clear(self, span: Span) -> None:
        self.lists[-1].add_clear(span)

    def copy(self, source: Span, target: Span) -> None:
        self.lists[-1].add_copy(source, target)

    def run(self) -> None:
        self._run_all_but_last()
        self.lists[-1].submit()

    def repeat(self, times: int) -> None:
        most = max(self.hardware.submission_work // self._work, 1) if len(self.lists) == 1 else 1
        for part in cut(times, most):
            self._run_all_but_last()
            self.lists[-1].run(len(part))
            self._queue.throttle()

    def write_input(self, block: Block, data: Any) -> None:
        """A write that leaves pre-recorded commands waiting."""
        if self._speculation:
            self._speculation.write(block, data)
        else:
            self._queue.write(block, 0, data)

    def run_and_read(self, span: Span) -> Readback:
        if self._speculation and self._speculation.span == span:
            return self._speculation.submit()
        self._run_all_but_last()
        return start_readback(self._queue, span, self.lists[-1].record)

    def prerecord(self, result: Span, is_likely: bool) -> None:
        """Record the next `run_and_read` now. Short work that ``is_likely`` to come is finished too."""
        if len(self.lists) == 1:  # Beside more work than that, recording does not count.
            self._speculation = self._speculation or Speculation(self.lists[0], result)
            self._speculation.prepare(is_likely and self._work <= SHORT * self.hardware.submission_work)

    def _run_all_but_last(self) -> None:
        for commands in self.lists[:-1]:
            commands.submit()
            self._queue.throttle()
