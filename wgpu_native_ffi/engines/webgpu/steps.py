"""Work as a series of submissions, each short enough for a GPU watchdog."""

from __future__ import annotations

import struct

from ...blocks import cut
from ...gpu.binding import Argument
from ...gpu.device import Device
from ...gpu.kernel import Kernel
from ...gpu.runtime.spans import Span
from ...gpu.runtime.transfer import Readback
from .tuning import Hardware

# The share of a submission that may be wasted
SHORT = 1 / 8


def words(*values: int | float) -> bytes:
    """A parameter struct: u32 for each int, f32 for each float."""
    return struct.pack("".join("f" if isinstance(value, float) else "I" for value in values), *values)


class Steps:
    def __init__(self, device: Device, hardware: Hardware) -> None:
        self.device, self.hardware = device, hardware
        # Each dispatch's parameters take a slot of GPU memory while their sequence is submitted.
        self._most_steps = max(min(device.queue.pool.available // (8 * 256), 256), 1)
        self._work = 0
        self.sequences = [device.sequence()]

    def add(self, kernel: Kernel, *arguments: Argument, groups: tuple[int, ...], work: int) -> None:
        full = (
            self._work + work > self.hardware.submission_work or len(self.sequences[-1]) >= self._most_steps
        )
        if self._work and full:
            self.sequences.append(self.device.sequence())
            self._work = 0
        self.sequences[-1].add(kernel, *arguments, groups=groups)
        self._work += work

    def clear(self, span: Span) -> None:
        self.sequences[-1].add_clear(span)

    def copy(self, source: Span, target: Span) -> None:
        self.sequences[-1].add_copy(source, target)

    def run(self) -> None:
        self._run_all_but_last()
        self.sequences[-1].submit()

    def repeat(self, times: int) -> None:
        most = max(self.hardware.submission_work // self._work, 1) if len(self.sequences) == 1 else 1
        for part in cut(times, most):
            self._run_all_but_last()
            self.sequences[-1].run(repeat=len(part))
            self.device.queue.throttle()

    def run_and_read(self, span: Span) -> Readback:
        if len(self.sequences) > 1:
            self._run_all_but_last()
        return self.sequences[-1].submit_and_read(span)

    def record_ahead(self, result: Span | None) -> None:
        """With the span of its ``result``, short work is finished too, at the risk of running for nothing."""
        if len(self.sequences) == 1:  # Beside more work than that, recording does not count.
            self.sequences[0].record_ahead(
                result if self._work <= SHORT * self.hardware.submission_work else None
            )

    def _run_all_but_last(self) -> None:
        for sequence in self.sequences[:-1]:
            sequence.submit()
            self.device.queue.throttle()
