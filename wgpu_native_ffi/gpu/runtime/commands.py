"""Dispatches, copies and clears that are bound once, and submitted any number of times."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import Any

from ..._util.blocks import cut
from ..._util.checks import whole_number
from ..._util.shipped import read_wgsl
from ...errors import StateError
from ...native import ffi, lib
from ...native.recording import new_memory
from .bind_groups import BindGroups
from .passes import (
    BoundDispatch,
    Command,
    Encoder,
    Grid,
    Pass,
    Program,
    record_each_timed,
    record_whole_timed,
)
from .pipelines import Pipeline, Slot, compile_pipeline
from .queue import Queue
from .resources import IN_BLOCKS, Block, Resource, Span
from .timing import Timestamps, Timing

# The library holds a command buffer in host memory, so more repeats than this go in several.
MAX_SUBMITTED_STEPS = 2**16
# A part is a pass, a copy or a clear. On Metal a pass takes up to three of the queue's 4,096 command buffers,
# and the device is lost when one submission needs more (gfx-rs/wgpu issue 8047).
MAX_SUBMITTED_PARTS = 256

COUNTS_BYTES = 12
_USAGE = lib.WGPUBufferUsage_Storage | lib.WGPUBufferUsage_Indirect


def _never() -> bool:
    return False


class Dispatch:
    """One step. Equal small values of several steps share memory, unless ``may_change()`` is true."""

    __slots__ = ("grid", "immediates", "may_change", "pipeline", "resources")

    def __init__(self, pipeline: Pipeline, resources: list[Resource], grid: Grid) -> None:
        self.pipeline, self.resources, self.grid = pipeline, resources, grid
        self.may_change: Callable[[], object] = _never
        self.immediates: Any = None

    @property
    def blocks(self) -> list[Block]:
        return [each.block for each in (*self.resources, self.grid) if isinstance(each, IN_BLOCKS)]


class CommandList:
    """Each step sees what the steps before it wrote. It keeps no Buffer or Texture from being freed."""

    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self.is_closed = False
        self.steps: list[Dispatch | Command] = []
        self._blocks: set[Block] = set()
        self._program: Program | None = None  # Made by the first run
        self._groups = BindGroups(queue.context, queue.pool)
        queue.context.watch(self, BindGroups.release, self._groups)

    def add(self, step: Dispatch | Command) -> None:
        with self.queue.context.lock:
            self.require_open()
            self._program, self._groups.is_stale = None, True
            self.steps.append(step)

    def add_copy(self, source: Span, target: Span) -> None:
        """Append a copy of whole words between two blocks."""
        source.block.require_usage("CopySrc")
        target.block.require_usage("CopyDst")
        ends = (self.queue.require(source.block), source.offset, self.queue.require(target.block))
        arguments = (*ends, target.offset, source.nbytes)
        self.add(Command(lib.wgpuCommandEncoderCopyBufferToBuffer, arguments, (source.block, target.block)))

    def add_clear(self, span: Span) -> None:
        """Append a clear of whole words."""
        span.block.require_usage("CopyDst")
        arguments = (self.queue.require(span.block), span.offset, span.nbytes)
        if span.nbytes:  # An empty clear aborts the process.
            self.add(Command(lib.wgpuCommandEncoderClearBuffer, arguments, (span.block,)))

    def set_values(
        self, step: Dispatch, resources: list[Resource], grid: Grid, encoder: Encoder | None = None
    ) -> None:
        """Change a step's direct grid and the contents of its small values, and `record` if given an encoder.

        No bind group changes. The caller holds the lock.
        """
        if grid != step.grid:
            self._program, step.grid = None, grid
        if step.immediates is not None:
            at: Any = step.pipeline.immediate
            step.immediates.raw = step.resources[at] = resources[at]  # Ctrl-C cannot come between the two.
        if resources != step.resources:
            self._groups.changed[step], step.resources = None, resources
        if encoder:
            for part in self.prepared():
                part.record(encoder)

    def replace(self, step: Dispatch, other: Dispatch) -> None:
        """Change a step in any way. The next run binds again."""
        with self.queue.context.lock:
            self._program, self._groups.is_stale, step.immediates = None, True, None
            step.pipeline, step.resources, step.grid = other.pipeline, other.resources, other.grid

    def submit(self) -> None:
        self.queue.submit(self.record)

    def run(self, repeat: int, timed: bool = False) -> Timing:
        """Submit the steps ``repeat`` times over, timed if they can be."""
        start, queue = time.perf_counter(), self.queue
        timestamps: list[Timestamps] = []
        if repeat == 1 and not timed and len(self.steps) <= MAX_SUBMITTED_PARTS:
            queue.submit(self.record)
            return Timing(time.perf_counter() - start, timestamps)
        program = queue.when_ready(self.prepared)
        timed = timed and "timestamp-query" in queue.context.features
        for positions in cut(len(program) * repeat, self._parts_per_submission(len(program))):
            if positions.start:
                queue.throttle()
            if timed and any(isinstance(program[i % len(program)], Pass) for i in positions):
                timestamps.append(Timestamps(queue, 2, partial(self._record_timed, positions)))
            else:
                queue.submit(partial(self._record_parts, positions))
        return Timing(time.perf_counter() - start, timestamps)

    def _parts_per_submission(self, part_count: int) -> int:
        """Return a whole number of repeats, unless one repeat has too many parts."""
        repeats = max(MAX_SUBMITTED_STEPS // max(len(self.steps), 1), 1)
        if part_count <= 1:
            return repeats
        return min(repeats, MAX_SUBMITTED_PARTS // part_count) * part_count or MAX_SUBMITTED_PARTS

    def profile(self) -> list[tuple[str, float | None]]:
        """Run once, and return each dispatch's kernel name and seconds on the GPU."""
        self.require_open()
        if "timestamp-query" not in self.queue.context.features:
            raise StateError('Profiling needs a device with the feature "timestamp-query".')
        names = [step.pipeline.name for step in self._dispatches()]
        whole_number("The number of dispatches to profile", len(names), 1)
        timestamps = []
        for positions in cut(len(self.steps), MAX_SUBMITTED_PARTS):
            if count := sum(isinstance(self.steps[i], Dispatch) for i in positions):
                timestamps.append(Timestamps(self.queue, 2 * count, partial(self._record_each, positions)))
            else:
                self.queue.submit(partial(self._record_each, positions, queries=None, first=0))
        seconds = [interval for part in timestamps for interval in part.intervals]
        return list(zip(names, seconds, strict=True))

    def _dispatches(self) -> list[Dispatch]:
        return [step for step in self.steps if isinstance(step, Dispatch)]

    def record(self, encoder: Encoder) -> None:
        """Record all the steps. There must be no more than `MAX_SUBMITTED_PARTS`."""
        for part in self.prepared():
            part.record(encoder)

    def _parts_at(self, positions: range) -> tuple[Program, int]:
        """Return those parts of the endlessly repeated program, and how often to record each."""
        program = self.prepared()
        if len(program) == 1:  # Its repeats stay within one pass.
            return program, len(positions)
        return [program[i % len(program)] for i in positions], 1

    def _record_parts(self, positions: range, encoder: Encoder) -> None:
        parts, repeat = self._parts_at(positions)
        for part in parts:
            part.record(encoder, repeat)

    def _record_timed(self, positions: range, encoder: Encoder, queries: Any, first: int) -> None:
        record_whole_timed(*self._parts_at(positions), encoder, queries, first)

    def _record_each(self, positions: range, encoder: Encoder, queries: Any, first: int) -> None:
        record_each_timed(self.prepared(), positions, encoder, queries, first)

    def prepared(self) -> Program:
        """What to record. It is a new list whenever a step has changed. The caller holds the lock."""
        groups = self._groups
        if groups.values and groups.values.handle is None:  # The pool has evicted them.
            self._program, groups.is_stale = None, True
        if self._program is None:
            self._program = self._bind()
        for block in self._blocks:  # Commands hold raw handles, which dangle once a block is freed.
            if block.handle is None:
                self.queue.require(block)
        if groups.changed:
            groups.write_changes(self.queue)
        return self._program

    def _bind(self) -> Program:
        self.require_open()
        if self._groups.is_stale:
            self._blocks = {block for step in self.steps for block in step.blocks}
            self._groups.start(self.queue, self._dispatches())
        self.queue.require_open(self._blocks)
        program: Program = []
        for kind, run in groupby(self.steps, type):
            steps: list[Any] = list(run)
            program += steps if kind is Command else [Pass([self._bound(step) for step in steps])]
        return program

    def _bound(self, step: Dispatch) -> list[BoundDispatch]:
        pipeline, grid, before = step.pipeline, step.grid, []
        if isinstance(grid, Span):
            check, resources, grid = check_counts(self.queue, grid)
            before = [BoundDispatch(check.handle, self._groups.get(check, resources), (1, 1, 1))]
        if pipeline.immediate is not None:
            data: Any = step.resources[pipeline.immediate]
            step.immediates = new_memory(data, len(data))
        groups = self._groups.get(pipeline, step.resources, step)
        return [*before, BoundDispatch(pipeline.handle, groups, grid, step.immediates)]

    def require_open(self) -> None:
        self.queue.context.require_usable()
        if self.is_closed:
            raise StateError("The sequence is closed.")

    def close(self) -> None:
        with self.queue.context.lock:
            self.is_closed, self.steps, self._program = True, [], None
            self._groups.release()


def check_counts(queue: Queue, counts: Span) -> tuple[Pipeline, list[Resource], Span]:
    """Return the dispatch that precedes an indirect one: its pipeline, its resources and its output.

    WebGPU silently skips an indirect dispatch with too many workgroups. This one counts those in the receipt,
    so that the next readback raises. It also copies the counts to a buffer of its own, so the caller's buffer
    needs no Indirect usage, and the kernel may write to it. The caller holds the lock.
    """
    context = queue.context
    skip = counts.offset % context.limits["min_storage_buffer_offset_alignment"]
    if "indirect" not in context.cache:
        descriptor = ffi.new("WGPUBufferDescriptor *", {"usage": _USAGE, "size": 16})
        handle = context.create(
            context.calls.wgpuDeviceCreateBuffer(context.device, descriptor), lib.wgpuBufferRelease
        )
        context.cache["indirect"] = Span(Block(context, handle, 16, _USAGE), 0, 16)
    if ("indirect", skip) not in context.cache:
        constants = {"FIRST": skip // 4, "MAX_GROUPS": context.limits["max_compute_workgroups_per_dimension"]}
        slots = [Slot.storage(0, is_writable=False), Slot.storage(1), Slot.storage(2)]
        context.cache["indirect", skip] = compile_pipeline(
            context, read_wgsl("runtime/indirect"), "indirect_main", constants, slots
        )
    checked = context.cache["indirect"]
    resources: list[Resource] = [counts.part(-skip, skip + COUNTS_BYTES), checked, queue.receipts.counter]
    return context.cache["indirect", skip], resources, checked
