"""Records bound steps into a command encoder.

A `Pass` or a `Command` works out its native calls once, so that recording it again is only a loop over them.
The calls hold raw handles. The caller holds the device's lock, and has checked that no block is freed.

A pass is *counted* if it ends with the dispatch that adds 1 to the receipt's counter (see receipts.py). Every
pass is counted, except one that writes timestamps. The `Encoder` tallies the counted passes, because the host
must add exactly that number to its own count.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

from ...native import ffi, lib
from ...native.recording import (
    NULL_ARGUMENT,
    UINTPTR,
    dispatch,
    dispatch_indirect,
    handle_argument,
    pointer,
    set_bind_group,
    set_immediates,
    set_pipeline,
    size_t,
    uint64,
)
from .resources import Block, Span

# A dispatch's three workgroup counts or, for an indirect dispatch, the span that holds them on the GPU.
Grid: TypeAlias = tuple[int, ...] | Span
# A function of a compute pass, and its arguments after the first, which is the pass itself.
PassCall: TypeAlias = tuple[Any, tuple[Any, ...]]

NO_TIMESTAMP = lib.WGPU_QUERY_SET_INDEX_UNDEFINED

# These aliases save an attribute lookup each time a pass is recorded.
_NULL = ffi.NULL
_cast = ffi.cast


class Encoder:
    """A ``WGPUCommandEncoder``, with what the receipts need to know about the commands in it."""

    handle: Any
    counting_calls: tuple[PassCall, ...]  # The calls with which a counted pass ends.
    counted_passes = 0
    timed_passes = 0  # These passes are not counted. Only the queue's flow control needs their number.
    is_counted = False  # True if the receipt covers all the work so far, so that no further pass is needed.
    copies_counter = False  # True if the commands copy the receipt's counter to a staging buffer.


class Command(NamedTuple):
    """A copy or a clear, which goes between compute passes."""

    function: Callable[..., None]
    arguments: tuple[Any, ...]  # The function's arguments after the first, which is the encoder.
    blocks: tuple[Block, ...]  # The blocks whose handles are among the arguments.

    def record(self, encoder: Encoder, repeat: int = 1) -> None:
        encoder.is_counted = False
        for _ in range(repeat):
            self.function(encoder.handle, *self.arguments)


class BoundDispatch(NamedTuple):
    """A dispatch whose pipeline and bind groups are native handles."""

    pipeline: Any
    bind_groups: list[Any]
    grid: Grid
    # The immediate data, in memory from `new_byte_buffer`, so that it can change without binding again.
    immediates: Any = None


class Pass:
    """A compute pass of consecutive steps.

    Each step is a list that ends with its dispatch. For an indirect dispatch, the check of its counts comes
    first.
    """

    def __init__(self, steps: list[list[BoundDispatch]]) -> None:
        self.steps = steps
        self._first_calls = self._list_calls({})  # The calls that record the steps at the start of a pass.

    def _list_calls(self, state: dict[int | str, Any]) -> list[PassCall]:
        """Return the calls that record the steps, leaving out those that would set what is already set.

        ``state`` holds what the pass has set so far, and is updated. Its keys are "pipeline" and the numbers
        of the bind groups.
        """
        calls: list[PassCall] = []
        for pipeline, bind_groups, grid, immediates in chain.from_iterable(self.steps):
            if pipeline != state.get("pipeline"):
                calls.append((set_pipeline, (handle_argument(pipeline),)))
                state["pipeline"] = pipeline
            for number, bind_group in enumerate(bind_groups):
                if bind_group != state.get(number):
                    calls.append(
                        (set_bind_group, (number, handle_argument(bind_group), NULL_ARGUMENT, NULL_ARGUMENT))
                    )
                    state[number] = bind_group
            if immediates is not None:
                calls.append((set_immediates, (0, immediates, size_t(len(immediates)))))

            if isinstance(grid, Span):
                calls.append((dispatch_indirect, (handle_argument(grid.block.handle), uint64(grid.offset))))
            else:
                calls.append((dispatch, grid))
        return calls

    @cached_property
    def _repeat_calls(self) -> list[PassCall]:
        """The calls that record the steps once more in the same pass, from the state that they have left."""
        state: dict[int | str, Any] = {}
        self._list_calls(state)
        return self._list_calls(state)

    def record(self, encoder: Encoder, repeat: int = 1, descriptor: Any = _NULL) -> None:
        """Record one compute pass that runs the steps ``repeat`` times over.

        Only `record_timed` gives a ``descriptor``. Such a pass is being timed, so it is not counted.
        """
        is_counted = descriptor is _NULL
        encoder.is_counted = is_counted
        if is_counted:
            encoder.counted_passes += 1

        handle = lib.wgpuCommandEncoderBeginComputePass(encoder.handle, descriptor)
        try:
            # This is ``handle_argument(handle)``, written out to save a call.
            compute_pass = pointer(int(_cast(UINTPTR, handle)))
            for function, arguments in self._first_calls:
                function(compute_pass, *arguments)
            if repeat > 1:
                one_repeat = [
                    (function, (compute_pass, *arguments)) for function, arguments in self._repeat_calls
                ]
                for function, arguments in one_repeat * (repeat - 1):
                    function(*arguments)
            if is_counted:
                for function, arguments in encoder.counting_calls:
                    function(compute_pass, *arguments)
            lib.wgpuComputePassEncoderEnd(handle)
        finally:
            lib.wgpuComputePassEncoderRelease(handle)

    def record_timed(
        self, encoder: Encoder, repeat: int, query_set: Any, start_query: int, end_query: int
    ) -> None:
        """Record the pass, with timestamps for its start and its end at these positions in the query set.

        Either position may be `NO_TIMESTAMP`.
        """
        encoder.timed_passes += 1
        writes = ffi.new("WGPUPassTimestampWrites *", (_NULL, query_set, start_query, end_query))
        descriptor = ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes})
        self.record(encoder, repeat, descriptor)


Program = list[Pass | Command]

# ``add_counted_pass(encoder)`` records a counted pass with no steps. A submission needs one if its work does
# not already end with a counted pass.
add_counted_pass = Pass([]).record


def record_whole_timed(
    parts: Program, repeat: int, encoder: Encoder, query_set: Any, first_query: int
) -> None:
    """Record the parts, with timestamp ``first_query`` before the first pass and the next after the last."""
    pass_positions = [i for i, part in enumerate(parts) if isinstance(part, Pass)]
    for i, part in enumerate(parts):
        if isinstance(part, Pass) and i in (pass_positions[0], pass_positions[-1]):
            start_query = first_query if i == pass_positions[0] else NO_TIMESTAMP
            end_query = first_query + 1 if i == pass_positions[-1] else NO_TIMESTAMP
            part.record_timed(encoder, repeat, query_set, start_query, end_query)
        else:
            part.record(encoder, repeat)


def record_each_timed(
    program: Program, positions: range, encoder: Encoder, query_set: Any, first_query: int
) -> None:
    """Record the program's steps at these positions, with each dispatch in a timed pass of its own.

    Each dispatch takes two timestamps, which are numbered from ``first_query`` on.
    """
    steps: list[Command | list[BoundDispatch]] = []
    for part in program:
        if isinstance(part, Pass):
            steps += part.steps
        else:
            steps.append(part)

    query = first_query
    for step in steps[positions.start : positions.stop]:
        if isinstance(step, Command):
            step.record(encoder)
        else:
            Pass([step]).record_timed(encoder, 1, query_set, query, query + 1)
            query += 2
