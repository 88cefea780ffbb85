"""Collects dispatches of the shipped shaders into submissions, each short enough for a GPU's watchdog.

The dispatches are bound once and can run many times. Those of their parameters that change between runs
follow a named *variable*, which `Steps.update` sets.

Commands are *finished* once ``wgpuCommandEncoderFinish`` has made them ready to submit. They have not run
yet, but they can no longer be dropped.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._util.blocks import split_ranges
from ..gpu.internal import (
    Argument,
    CommandList,
    Readback,
    Span,
    Speculation,
    ValueEditor,
    new_shipped_dispatch,
    start_readback,
)
from . import shaders
from .gpu import Gpu
from .shaders import Settings

Grid = tuple[int, ...]  # The number of workgroups along each axis.
# A variable's name, and a function that takes its value and returns the parameters that change with it.
Variable = tuple[str, Callable[[Any], dict[str, int]]]

# Work is counted in multiply-adds. Reading a value from memory, as an exact score does, costs this many.
READ_COST = 16
# `Steps.prerecord` finishes commands only if their work is at most this fraction of a submission's, because
# that work is wasted if nothing asks for the result.
MAX_SPECULATED_WORK = 1 / 8
# Pass this for a binding that the variant declares but does not read.
UNUSED_BINDING = bytes(16)

# Each dispatch's parameters take a slot of this many bytes of GPU memory while its command list is submitted.
PARAMETER_SLOT_BYTES = 256
# A command list is full once it has this many steps, however little work they are. `CommandList.record` takes
# no more than this: see MAX_SUBMITTED_PARTS in gpu/runtime/commands.py.
MAX_STEPS_PER_LIST = 256


class Steps:
    """A sequence of dispatches, clears and copies, split into command lists of one submission each.

    It keeps alive the Buffers that its dispatches use.
    """

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self._queue = gpu.queue
        # The parameters of one command list may take an eighth of the available memory.
        affordable_steps = gpu.pool.available // (8 * PARAMETER_SLOT_BYTES)
        self._max_steps = max(min(affordable_steps, MAX_STEPS_PER_LIST), 1)

        self.command_lists = [CommandList(gpu.queue)]
        self._last_list_work = 0
        self._keep_alive: list[object] = []
        self._speculation: Speculation | None = None  # The next `run_and_read`, recorded ahead of time.
        self._variables: list[tuple[Variable, ValueEditor]] = []
        self._variable_values: dict[str, object] = {}

    def add(
        self,
        shader: str,
        settings: Settings,
        grid: Grid,
        work: int,
        params: Any,
        variable: Variable | None = None,
        /,
        **bindings: Argument,
    ) -> None:
        """Append a dispatch of a shader's variant. Start a new command list if the last one is full.

        :param work: the dispatch's cost, in multiply-adds.
        :param params: the value of the shader's binding ``params``, which is packed as the shader declares.
            It is None for a shader without that binding.
        :param variable: the variable that some of the ``params`` follow, if any.
        :param bindings: the shader's other bindings, by their names in the shader.
        """
        has_too_much_work = self._last_list_work + work > self.gpu.submission_work
        is_full = has_too_much_work or len(self.command_lists[-1].steps) >= self._max_steps
        if is_full and self._last_list_work > 0:
            self.command_lists.append(CommandList(self._queue))
            self._last_list_work = 0

        self._keep_alive.append(bindings)
        kernel = shaders.kernel(self.gpu, shader, settings)
        arguments = bindings if params is None else dict(bindings, params=params)
        dispatch = new_shipped_dispatch(kernel, arguments, grid)
        commands = self.command_lists[-1]
        commands.add(dispatch)
        self._last_list_work += work
        if variable:
            self._variables.append((variable, ValueEditor(commands, dispatch, kernel, "params")))

    def restart(self) -> None:
        """Drop all the steps, so that others can be added."""
        self.command_lists = [CommandList(self._queue)]
        self._last_list_work = 0
        self._keep_alive = []
        self._variables = []

    def update(self, name: str, value: object) -> None:
        """Set a variable, and so the parameters that follow it. Nothing is bound or recorded again."""
        if self._variable_values.get(name) == value:
            return
        # Forget the old value first, so that if this update is interrupted, the next one is not skipped.
        self._variable_values.pop(name, None)
        with self._queue.context.lock:
            self._write_parameters(name, value)
        self._variable_values[name] = value

    def _write_parameters(self, name: str, value: object) -> None:
        """Write the parameters that follow the variable ``name``. The caller holds the device's lock."""
        for (variable_name, parameters_for), editor in self._variables:
            if variable_name == name:
                editor.set(parameters_for(value))
        # `prepare_program` uploads the new values. Call it now, because submitting commands that `prerecord`
        # has finished does not call it.
        for commands in self.command_lists:
            commands.prepare_program()

    def clear(self, span: Span) -> None:
        """Append a step that fills ``span`` with zeros."""
        self.command_lists[-1].add_clear(span)

    def copy(self, source: Span, target: Span) -> None:
        """Append a step that copies ``source`` to ``target``."""
        self.command_lists[-1].add_copy(source, target)

    def run(self) -> None:
        """Submit all the steps, without waiting for the last submission to finish."""
        submit_all_but_last(self.command_lists)
        self.command_lists[-1].submit()

    def repeat(self, times: int) -> None:
        """Submit all the steps ``times`` times over. Short runs share a submission."""
        runs_per_submission = 1
        if len(self.command_lists) == 1:
            runs_per_submission = max(self.gpu.submission_work // self._last_list_work, 1)
        for runs in split_ranges(times, runs_per_submission):
            submit_all_but_last(self.command_lists)
            self.command_lists[-1].run(len(runs))
            self._queue.throttle()

    def write_input(self, span: Span, data: Any) -> None:
        """Write ``data`` at the start of the span's block, and leave the commands of `prerecord` waiting.

        An ordinary write would first submit any commands that were finished ahead of time.
        """
        if self._speculation:
            self._speculation.write(span.block, data)
        else:
            self._queue.write(span.block, 0, data)

    def run_and_read(self, span: Span) -> Readback:
        """Submit all the steps, and start to read ``span`` back. Use the commands of `prerecord` if valid."""
        if self._speculation and self._speculation.span == span:
            readback = self._speculation.submit()
            if readback:
                return readback
        submit_all_but_last(self.command_lists)
        return start_readback(self._queue, span, self.command_lists[-1].record)

    def prerecord(self, result: Span, is_likely: bool) -> None:
        """Record the commands of the next ``run_and_read(result)`` ahead of time.

        If that call ``is_likely`` to come and its work is short, the commands are finished too. That saves
        more time, but finished commands cannot be dropped, so they run even if the call does not come.
        """
        if len(self.command_lists) > 1:  # Beside several submissions' work, the time to record is negligible.
            return
        if not self._speculation:
            self._speculation = Speculation(self.command_lists[0], result)
        is_short = self._last_list_work <= MAX_SPECULATED_WORK * self.gpu.submission_work
        self._speculation.prepare(is_likely and is_short)


def submit_all_but_last(command_lists: list[CommandList]) -> None:
    """Submit each list but the last, and keep few submissions in flight."""
    for commands in command_lists[:-1]:
        commands.submit()
        commands.queue.throttle()
