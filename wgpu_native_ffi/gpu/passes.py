"""Putting a sequence's bound steps into a command encoder."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ..native import ffi, lib
from ..native.recording import NONE, argument, dispatch, set_bind_group, set_pipeline

NO_TIMESTAMP = lib.WGPU_QUERY_SET_INDEX_UNDEFINED
_NULL = ffi.NULL


class Command(NamedTuple):
    """A copy or a clear, which goes between compute passes."""

    function: Callable[..., None]
    arguments: tuple[Any, ...]

    def record(self, encoder: Any, repeat: int = 1) -> None:
        for _ in range(repeat):
            self.function(encoder, *self.arguments)


class Pass:
    """Dispatches that follow one another."""

    def __init__(self) -> None:
        self.dispatches: list[tuple[Any, ...]] = []
        self._arguments: dict[Any, Any] = {}  # One object for each handle, so that `is` compares them

    def add(self, pipeline: Any, group: Any, grid: tuple[int, ...]) -> None:
        handles = [self._arguments.setdefault(each, argument(each)) for each in (pipeline, group)]
        self.dispatches.append((*handles, *grid))

    def record(self, encoder: Any, repeat: int = 1, descriptor: Any = _NULL, only: int | None = None) -> None:
        dispatches = self.dispatches if only is None else [self.dispatches[only]]
        current_pipeline = current_group = None
        handle = lib.wgpuCommandEncoderBeginComputePass(encoder, descriptor)
        try:
            compute = argument(handle)
            for pipeline, group, x, y, z in dispatches * repeat:
                if pipeline is not current_pipeline:
                    set_pipeline(compute, current_pipeline := pipeline)
                if group is not current_group:
                    set_bind_group(compute, 0, current_group := group, NONE, NONE)
                dispatch(compute, x, y, z)
            lib.wgpuComputePassEncoderEnd(handle)
        finally:
            lib.wgpuComputePassEncoderRelease(handle)

    def record_timed(
        self, encoder: Any, repeat: int, marks: tuple[Any, int, int], only: int | None = None
    ) -> None:
        """``marks`` is a query set, and where in it the start and the end go."""
        writes = ffi.new("WGPUPassTimestampWrites *", (_NULL, *marks))
        self.record(
            encoder, repeat, ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes}), only
        )


Program = list[Pass | Command]


def record_whole_timed(program: Program, encoder: Any, queries: Any, repeat: int) -> None:
    """Timestamp 0 is before the first dispatch, and 1 after the last."""
    program, repeat = (program, repeat) if len(program) == 1 else (program * repeat, 1)
    passes = [i for i, part in enumerate(program) if isinstance(part, Pass)]
    for i, part in enumerate(program):
        if isinstance(part, Pass) and i in (passes[0], passes[-1]):
            start, end = 0 if i == passes[0] else NO_TIMESTAMP, 1 if i == passes[-1] else NO_TIMESTAMP
            part.record_timed(encoder, repeat, (queries, start, end))
        else:
            part.record(encoder, repeat)


def record_each_timed(program: Program, encoder: Any, queries: Any) -> None:
    """Timestamps 2i and 2i + 1 are around dispatch i."""
    index = 0
    for part in program:
        if isinstance(part, Command):
            part.record(encoder)
            continue
        for only in range(len(part.dispatches)):
            part.record_timed(encoder, 1, (queries, index, index + 1), only)
            index += 2
