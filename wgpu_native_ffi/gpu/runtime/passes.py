"""Putting bound steps into a command encoder."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

from ...native import ffi, lib
from ...native.recording import (
    NONE,
    UINTPTR,
    argument,
    dispatch,
    dispatch_indirect,
    pointer,
    set_bind_group,
    set_immediates,
    set_pipeline,
    size_t,
    uint64,
)
from .resources import Block, Span

Grid: TypeAlias = tuple[int, ...] | Span

NO_TIMESTAMP = lib.WGPU_QUERY_SET_INDEX_UNDEFINED
_NULL, _cast = ffi.NULL, ffi.cast


class Encoder:
    """A ``WGPUCommandEncoder``, and how many ``passes`` in it count themselves. See receipts.py."""

    handle: Any
    counting: tuple[tuple[Any, tuple[Any, ...]], ...]  # The calls that end such a pass
    passes = 0
    timed_passes = 0  # These do not count themselves.
    is_counted = False  # Does such a pass follow all the work so far?
    has_copy = False  # Of the counter, to a staging buffer


class Command(NamedTuple):
    """A copy or a clear, which goes between compute passes."""

    function: Callable[..., None]
    arguments: tuple[Any, ...]
    blocks: tuple[Block, ...]

    def record(self, encoder: Encoder, repeat: int = 1) -> None:
        encoder.is_counted = False
        for _ in range(repeat):
            self.function(encoder.handle, *self.arguments)


class BoundDispatch(NamedTuple):
    """``groups`` are bind groups, and ``grid`` is three workgroup counts or the span that holds them."""

    pipeline: Any
    groups: list[Any]
    grid: Grid
    immediates: Any = None  # From `recording.new_memory`, so that they can change


class Pass:
    """Steps that follow one another. Each is a dispatch, after the check of its counts if it is indirect."""

    def __init__(self, steps: list[list[BoundDispatch]]) -> None:
        self.steps = steps
        self._first = self._calls({})

    def _calls(self, state: dict[int | None, Any]) -> list[tuple[Any, tuple[Any, ...]]]:
        """The native calls, less those that would set a pipeline or bind group that ``state`` has."""
        calls: list[tuple[Any, tuple[Any, ...]]] = []
        for pipeline, groups, grid, immediates in chain.from_iterable(self.steps):
            if pipeline != state.get(None):
                calls.append((set_pipeline, (argument(pipeline),)))
                state[None] = pipeline
            for number, group in enumerate(groups):
                if group != state.get(number):
                    calls.append((set_bind_group, (number, argument(group), NONE, NONE)))
                    state[number] = group
            if immediates is not None:
                calls.append((set_immediates, (0, immediates, size_t(len(immediates)))))
            if isinstance(grid, Span):
                calls.append((dispatch_indirect, (argument(grid.block.handle), uint64(grid.offset))))
            else:
                calls.append((dispatch, grid))
        return calls

    @cached_property
    def _again(self) -> list[tuple[Any, tuple[Any, ...]]]:
        state: dict[int | None, Any] = {}
        self._calls(state)
        return self._calls(state)

    def record(self, encoder: Encoder, repeat: int = 1, descriptor: Any = _NULL) -> None:
        """A pass with a ``descriptor`` is being timed, so it is not counted."""
        encoder.is_counted = is_counted = descriptor is _NULL
        encoder.passes += is_counted
        handle = lib.wgpuCommandEncoderBeginComputePass(encoder.handle, descriptor)
        try:
            compute = pointer(int(_cast(UINTPTR, handle)))  # `argument`, without the cost of a call
            for function, arguments in self._first:
                function(compute, *arguments)
            if repeat > 1:
                again = [(function, (compute, *arguments)) for function, arguments in self._again]
                for function, arguments in again * (repeat - 1):
                    function(*arguments)
            for function, arguments in encoder.counting if is_counted else ():
                function(compute, *arguments)
            lib.wgpuComputePassEncoderEnd(handle)
        finally:
            lib.wgpuComputePassEncoderRelease(handle)

    def record_timed(self, encoder: Encoder, repeat: int, marks: tuple[Any, int, int]) -> None:
        """``marks`` is a query set, and where in it the start and the end go."""
        encoder.timed_passes += 1
        writes = ffi.new("WGPUPassTimestampWrites *", (_NULL, *marks))
        self.record(encoder, repeat, ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes}))


Program = list[Pass | Command]
# An empty pass, for a submission whose work does not end with a counted one
add_counted_pass = Pass([]).record


def record_whole_timed(parts: Program, repeat: int, encoder: Encoder, queries: Any, first: int) -> None:
    """Write timestamp ``first`` before the first dispatch, and the next one after the last."""
    passes = [i for i, part in enumerate(parts) if isinstance(part, Pass)]
    for i, part in enumerate(parts):
        if isinstance(part, Pass) and i in (passes[0], passes[-1]):
            start = first if i == passes[0] else NO_TIMESTAMP
            end = first + 1 if i == passes[-1] else NO_TIMESTAMP
            part.record_timed(encoder, repeat, (queries, start, end))
        else:
            part.record(encoder, repeat)


def record_each_timed(program: Program, positions: range, encoder: Encoder, queries: Any, first: int) -> None:
    """Record the steps at these positions, with two timestamps around each dispatch from ``first`` on."""
    steps = [step for part in program for step in (part.steps if isinstance(part, Pass) else [part])]
    for step in steps[positions.start : positions.stop]:
        if isinstance(step, Command):
            step.record(encoder)
        else:
            Pass([step]).record_timed(encoder, 1, (queries, first, first + 1))
            first += 2
