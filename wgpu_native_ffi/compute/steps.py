"""Work as a series of submissions, each short enough for a GPU watchdog."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._util.blocks import cut
from ..gpu.internal import (
    Argument,
    CommandList,
    Readback,
    Span,
    Speculation,
    ValueEditor,
    dispatch_of,
    start_readback,
)
from . import shaders
from .gpu import Gpu
from .shaders import Settings

Grid = tuple[int, ...]
# A name for `Steps.update`, and the parameters of a dispatch that follow from its value
Variable = tuple[str, Callable[[Any], dict[str, int]]]

# Work is counted in multiply-adds. Reading a value from memory, as an exact score does, costs this many.
READ_COST = 16
# The fraction of a submission that speculation may waste
MAX_SPECULATED_WORK = 1 / 8
# For a binding that the variant declares but does not read
UNUSED = bytes(16)


class Steps:
    """It keeps the Buffers that its dispatches use alive."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self._queue = gpu, gpu.queue
        # Each dispatch's parameters take a slot of GPU memory while their command list is submitted.
        self._max_steps = max(min(gpu.pool.available // (8 * 256), 256), 1)
        self._work = 0
        self._kept: list[object] = []
        self._speculation: Speculation | None = None
        self.lists = [CommandList(gpu.queue)]
        self._variables: list[tuple[Variable, ValueEditor]] = []
        self._values: dict[str, object] = {}

    def add(
        self,
        shader: str,
        settings: Settings,
        groups: Grid,
        work: int,
        params: Any,
        variable: Variable | None = None,
        /,
        **bindings: Argument,
    ) -> None:
        """Bindings go by the shader's names, and ``params`` is packed as the shader declares them."""
        is_full = self._work + work > self.gpu.submission_work or len(self.lists[-1].steps) >= self._max_steps
        if self._work and is_full:
            self.lists.append(CommandList(self._queue))
            self._work = 0
        self._kept.append(bindings)
        kernel = shaders.kernel(self.gpu, shader, settings)
        self.lists[-1].add(dispatch := dispatch_of(kernel, dict(bindings, params=params), groups))
        self._work += work
        if variable:
            self._variables.append((variable, ValueEditor(self.lists[-1], dispatch, kernel, "params")))

    def update(self, name: str, value: object) -> None:
        """Change the parameters that follow a variable. Nothing is bound or recorded again."""
        if self._values.get(name) == value:
            return
        self._values.pop(name, None)
        with self._queue.context.lock:
            self._set(name, value)
        self._values[name] = value

    def _set(self, name: str, value: object) -> None:
        for (own, fields), editor in self._variables:
            if own == name:
                editor.set(fields(value))
        for commands in self.lists:  # This writes the values now, as commands that are finished would not.
            commands.prepared()

    def clear(self, span: Span) -> None:
        self.lists[-1].add_clear(span)

    def copy(self, source: Span, target: Span) -> None:
        self.lists[-1].add_copy(source, target)

    def run(self) -> None:
        self._run_all_but_last()
        self.lists[-1].submit()

    def repeat(self, times: int) -> None:
        together = max(self.gpu.submission_work // self._work, 1) if len(self.lists) == 1 else 1
        for part in cut(times, together):
            self._run_all_but_last()
            self.lists[-1].run(len(part))
            self._queue.throttle()

    def write_input(self, span: Span, data: Any) -> None:
        """A write that leaves pre-recorded commands waiting."""
        if self._speculation:
            self._speculation.write(span.block, data)
        else:
            self._queue.write(span.block, 0, data)

    def run_and_read(self, span: Span) -> Readback:
        if self._speculation and self._speculation.span == span and (readback := self._speculation.submit()):
            return readback
        self._run_all_but_last()
        return start_readback(self._queue, span, self.lists[-1].record)

    def prerecord(self, result: Span, is_likely: bool) -> None:
        """Record the next `run_and_read` now. Short work that ``is_likely`` to come is finished too."""
        if len(self.lists) == 1:  # Beside more work than that, recording does not count.
            self._speculation = self._speculation or Speculation(self.lists[0], result)
            is_short = self._work <= MAX_SPECULATED_WORK * self.gpu.submission_work
            self._speculation.prepare(is_likely and is_short)

    def _run_all_but_last(self) -> None:
        for commands in self.lists[:-1]:
            self._queue.submit(commands.record)
            self._queue.throttle()
