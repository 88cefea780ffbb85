"""Keeps lists of dispatches, copies and clears, which are bound once and submitted any number of times.

A *step* is one dispatch, copy or clear. *Binding* a list makes its bind groups and turns its steps into a
*program*. A program is a list of *parts*: a `Pass` for each run of consecutive dispatches, and a `Command`
for each copy or clear. A part holds the native calls that record it, with their arguments ready.

A *small value* is a resource that is given as bytes, such as a scalar. It is kept in GPU memory (see
bind_groups.py), unless the pipeline takes it as *immediate data*, which is recorded with the dispatch.

The device's lock guards a list's steps, its program and its bind groups. A change that needs a new program
discards the old one before it touches the step, so an interrupt never leaves a program that is out of date.

A program holds raw handles, which dangle once their block is freed, and submitting a freed block aborts the
process. So all recording goes through `CommandList.prepare_program`, which checks every block first.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from functools import partial
from itertools import groupby
from typing import Any

from ..._util.blocks import split_ranges
from ..._util.checks import checked_int
from ..._util.shipped import read_wgsl
from ...errors import StateError
from ...native import ffi, lib
from ...native.recording import new_byte_buffer
from . import copying
from .bind_groups import BindGroups
from .context import Context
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
from .pipelines import BindingSlot, Pipeline, compile_pipeline
from .queue import Queue
from .resources import BLOCK_RESOURCE_TYPES, WORD_BYTES, Block, Resource, Span
from .timing import Timestamps, Timing

# Repeats that come to more steps than this go in several submissions, because wgpu-native holds a whole
# command buffer in host memory.
MAX_SUBMITTED_STEPS = 2**16
# The most parts in one submission. On Metal a pass takes up to three of the queue's 4,096 command buffers,
# and the device is lost when one submission needs more (gfx-rs/wgpu issue 8047).
MAX_SUBMITTED_PARTS = 256

COUNTS_BYTES = 12  # The size of an indirect dispatch's three u32 workgroup counts.
_CHECKED_COUNTS_BYTES = 16  # The size of the buffer to which they are copied: a vec3u, with its padding.
_CHECKED_COUNTS_USAGE = lib.WGPUBufferUsage_Storage | lib.WGPUBufferUsage_Indirect


def _never_changes() -> bool:
    """Serve as the ``may_change`` of a dispatch whose small values are constant."""
    return False


class Dispatch:
    """A step that runs a pipeline on some resources, with one resource for each of the pipeline's slots."""

    __slots__ = ("grid", "immediates", "may_change", "pipeline", "resources")

    def __init__(self, pipeline: Pipeline, resources: list[Resource], grid: Grid) -> None:
        self.pipeline = pipeline
        self.resources = resources
        self.grid = grid
        # Returns something true if the step may get other small values later. Otherwise they can share GPU
        # memory with equal values of other steps. It is a callable so that it can be a weak reference.
        self.may_change: Callable[[], object] = _never_changes
        # Once the step is bound, this is the host memory from which its immediate data is recorded, if any.
        self.immediates: Any = None

    @property
    def blocks(self) -> list[Block]:
        """The blocks that the dispatch binds, or reads its workgroup counts from."""
        inputs = (*self.resources, self.grid)
        return [resource.block for resource in inputs if isinstance(resource, BLOCK_RESOURCE_TYPES)]


class CommandList:
    """A list of steps that run in order, so that each step sees what the steps before it wrote.

    The list does not keep any Buffer or Texture from being freed. Running it after that raises `StateError`.
    But the block of a pooled Buffer that is dropped goes on to another, so whoever runs the list must hold
    its Buffers.
    """

    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self.is_closed = False
        self.steps: list[Dispatch | Command] = []
        self._blocks: set[Block] = set()  # Every block that the steps used when they were last bound.
        self._program: Program | None = None  # None until the first run, and again after a step changes.
        self._bind_groups = BindGroups(queue.context, queue.pool)
        queue.context.watch(self, BindGroups.release, self._bind_groups)

    # Adding and changing steps

    def add(self, *steps: Dispatch | Command) -> None:
        """Append steps. The next run binds the list again."""
        with self.queue.context.lock:
            self.require_open()
            self._program = None
            self._bind_groups.is_stale = True
            self.steps += steps

    def add_copy(self, source: Span, target: Span) -> None:
        """Append a copy of whole words between two blocks. A kernel does most of a large one."""
        source.block.require_usage("CopySrc")
        target.block.require_usage("CopyDst")
        source_handle = self.queue.require(source.block)
        target_handle = self.queue.require(target.block)

        pieces = copying.split_for_kernel(self.queue.context, source, target)
        steps: list[Dispatch | Command] = [self._new_copy_dispatch(source, target, piece) for piece in pieces]
        done = sum(map(len, pieces))
        if not pieces or done < source.nbytes:
            rest = source.nbytes - done
            arguments = (source_handle, source.offset + done, target_handle, target.offset + done, rest)
            command = Command(
                lib.wgpuCommandEncoderCopyBufferToBuffer, arguments, (source.block, target.block)
            )
            # The command goes first, as a submission that ends with one needs another pass for its receipt.
            steps.insert(0, command)
        self.add(*steps)

    def _new_copy_dispatch(self, source: Span, target: Span, piece: range) -> Dispatch:
        pipeline = self.queue.when_ready(copying.get_copy_pipeline, self.queue.context)
        spans: list[Resource] = [source.part(piece.start, len(piece)), target.part(piece.start, len(piece))]
        return Dispatch(pipeline, spans, (len(piece) // copying.GROUP_BYTES, 1, 1))

    def add_clear(self, span: Span) -> None:
        """Append a step that sets whole words to zero."""
        span.block.require_usage("CopyDst")
        arguments = (self.queue.require(span.block), span.offset, span.nbytes)
        if span.nbytes:  # An empty clear aborts the process.
            self.add(Command(lib.wgpuCommandEncoderClearBuffer, arguments, (span.block,)))

    def set_values(
        self, step: Dispatch, resources: list[Resource], grid: Grid, encoder: Encoder | None = None
    ) -> None:
        """Change a step's workgroup counts and the contents of its small values. The caller holds the lock.

        No bind group changes, so the step's other resources, and the span of an indirect grid, must stay the
        same. Given an ``encoder``, this also records the whole list into it.
        """
        if grid != step.grid:
            self._program = None
            step.grid = grid

        if step.immediates is not None:
            position: Any = step.pipeline.immediate_position
            # Assigning to ``raw`` overwrites the bytes in place, so the program needs no change.
            # One statement, so that Ctrl-C cannot come between the two stores.
            step.immediates.raw = step.resources[position] = resources[position]

        if resources != step.resources:
            self._bind_groups.changed_steps[step] = None
            step.resources = resources

        if encoder:  # This repeats `record`, to save a call on every kernel launch.
            for part in self.prepare_program():
                part.record(encoder)

    def replace(self, step: Dispatch, other: Dispatch) -> None:
        """Give ``step`` the pipeline, resources and grid of ``other``. The next run binds the list again."""
        with self.queue.context.lock:
            self._program = None
            self._bind_groups.is_stale = True
            step.immediates = None
            # One statement, so that Ctrl-C cannot leave a pipeline with another pipeline's resources.
            step.pipeline, step.resources, step.grid = other.pipeline, other.resources, other.grid

    def replace_blocks(self, successors: Mapping[Block, Block]) -> None:
        """Make the steps use other blocks, each of which has the same native buffer as the one it replaces.

        `Pool.recycle` makes such successors. The bind groups and the program hold only native handles, so
        they stay valid. A list that Ctrl-C interrupts here must be dropped.
        """

        def replace(resource: Resource) -> Resource:
            if type(resource) is Span and resource.block in successors:
                return resource._replace(block=successors[resource.block])
            return resource

        with self.queue.context.lock:
            for position, step in enumerate(self.steps):
                if isinstance(step, Dispatch):
                    step.resources = [*map(replace, step.resources)]
                else:
                    blocks = tuple(successors.get(block, block) for block in step.blocks)
                    self.steps[position] = step._replace(blocks=blocks)
            self._blocks = {successors.get(block, block) for block in self._blocks}

    # Running

    def submit(self) -> None:
        """Run the steps once, in one submission, without waiting for them."""
        self.queue.submit(self.record)

    def run(self, repeat: int, timed: bool = False) -> Timing:
        """Run the steps ``repeat`` times over, in as many submissions as that needs.

        With ``timed``, the GPU's time is measured too, if the device has timestamp queries.
        """
        start = time.perf_counter()
        queue = self.queue
        timestamps: list[Timestamps] = []
        if repeat == 1 and not timed and len(self.steps) <= MAX_SUBMITTED_PARTS:
            queue.submit(self.record)
            return Timing(time.perf_counter() - start, timestamps)

        program = queue.when_ready(self.prepare_program)
        timed = timed and "timestamp-query" in queue.context.features
        # A position counts parts through all the repeats, so position i means program[i % len(program)].
        for positions in split_ranges(len(program) * repeat, self._parts_per_submission(len(program))):
            if positions.start > 0:
                queue.throttle()
            # Only a pass can write timestamps.
            if timed and any(isinstance(program[i % len(program)], Pass) for i in positions):
                timestamps.append(Timestamps(queue, 2, partial(self._record_parts_timed, positions)))
            else:
                queue.submit(partial(self._record_parts, positions))
        return Timing(time.perf_counter() - start, timestamps)

    def _parts_per_submission(self, part_count: int) -> int:
        """Return how many parts to submit at once, for a program that has ``part_count`` parts.

        That is a whole number of repeats, unless one repeat alone has too many parts.
        """
        step_count = max(len(self.steps), 1)
        repeats = max(MAX_SUBMITTED_STEPS // step_count, 1)
        if part_count <= 1:  # The repeats of a single pass stay within that pass.
            return repeats
        if part_count > MAX_SUBMITTED_PARTS:
            return MAX_SUBMITTED_PARTS
        return min(repeats, MAX_SUBMITTED_PARTS // part_count) * part_count

    def profile(self) -> list[tuple[str, float | None]]:
        """Run the steps once, and return each dispatch's kernel name and its seconds on the GPU.

        Copies are left out, even those that a kernel does.
        """
        self.require_open()
        if "timestamp-query" not in self.queue.context.features:
            raise StateError('Profiling needs a device with the feature "timestamp-query".')
        pipelines = [step.pipeline for step in self._dispatches()]
        copy_pipeline: Any = self.queue.context.cache.get(copying.PIPELINE_KEY)
        checked_int("The number of dispatches to profile", len(pipelines) - pipelines.count(copy_pipeline), 1)

        submissions = []
        for positions in split_ranges(len(self.steps), MAX_SUBMITTED_PARTS):
            record = partial(self._record_steps_timed, positions)
            dispatch_count = len([i for i in positions if isinstance(self.steps[i], Dispatch)])
            if dispatch_count:
                submissions.append(Timestamps(self.queue, 2 * dispatch_count, record))
            else:
                self.queue.submit(partial(record, query_set=None, first_query=0))

        seconds = [interval for timestamps in submissions for interval in timestamps.intervals]
        timed = zip(pipelines, seconds, strict=True)
        return [(pipeline.name, interval) for pipeline, interval in timed if pipeline is not copy_pipeline]

    def _dispatches(self) -> list[Dispatch]:
        return [step for step in self.steps if isinstance(step, Dispatch)]

    # Recording. The queue calls these methods with the lock held.

    def record(self, encoder: Encoder) -> None:
        """Record all the steps. There must be no more than `MAX_SUBMITTED_PARTS`."""
        for part in self.prepare_program():
            part.record(encoder)

    def _parts_at(self, positions: range) -> tuple[Program, int]:
        """Return the parts at these positions of the repeated program, and how often to record each part."""
        program = self.prepare_program()
        if len(program) == 1:  # The repeats of a single pass stay within that pass.
            return program, len(positions)
        return [program[i % len(program)] for i in positions], 1

    def _record_parts(self, positions: range, encoder: Encoder) -> None:
        parts, repeat = self._parts_at(positions)
        for part in parts:
            part.record(encoder, repeat)

    def _record_parts_timed(
        self, positions: range, encoder: Encoder, query_set: Any, first_query: int
    ) -> None:
        """Record the parts at these positions, with one pair of timestamps around them all."""
        parts, repeat = self._parts_at(positions)
        record_whole_timed(parts, repeat, encoder, query_set, first_query)

    def _record_steps_timed(
        self, positions: range, encoder: Encoder, query_set: Any, first_query: int
    ) -> None:
        """Record the steps at these positions, with a pair of timestamps around each dispatch."""
        record_each_timed(self.prepare_program(), positions, encoder, query_set, first_query)

    # Binding

    def prepare_program(self) -> Program:
        """Bind the steps if needed, check their blocks, upload changed values, and return the program.

        The program is a new object whenever the steps have been bound again, so its identity shows whether
        commands that were recorded earlier are still valid. The caller holds the lock.
        """
        bind_groups = self._bind_groups
        if bind_groups.values_block and bind_groups.values_block.handle is None:  # The pool has evicted it.
            self._program = None
            bind_groups.is_stale = True
        if self._program is None:
            self._program = self._bind()

        for block in self._blocks:
            if block.handle is None:
                self.queue.require(block)  # This raises the error for a closed block.
        if bind_groups.changed_steps:
            bind_groups.write_changes(self.queue)
        return self._program

    def _bind(self) -> Program:
        """Turn the steps into a program. Bind groups are made again only if they are stale."""
        self.require_open()
        if self._bind_groups.is_stale:
            self._blocks = {block for step in self.steps for block in step.blocks}
            self._bind_groups.reset(self.queue, self._dispatches())
        self.queue.require_open(self._blocks)

        program: Program = []
        for step_type, consecutive_steps in groupby(self.steps, type):
            steps: list[Any] = list(consecutive_steps)
            if step_type is Command:
                program += steps
            else:
                program.append(Pass([self._bind_dispatch(step) for step in steps]))
        return program

    def _bind_dispatch(self, step: Dispatch) -> list[BoundDispatch]:
        """Return the step's bound dispatch, preceded by the check of its counts if it is indirect."""
        pipeline = step.pipeline
        grid = step.grid
        dispatches = []
        if isinstance(grid, Span):
            check_pipeline, check_resources, grid = prepare_count_check(self.queue, grid)
            check_groups = self._bind_groups.get(check_pipeline, check_resources)
            dispatches.append(BoundDispatch(check_pipeline.handle, check_groups, (1, 1, 1)))

        if pipeline.immediate_position is not None:
            data: Any = step.resources[pipeline.immediate_position]
            step.immediates = new_byte_buffer(data, len(data))

        bind_groups = self._bind_groups.get(pipeline, step.resources, step)
        dispatches.append(BoundDispatch(pipeline.handle, bind_groups, grid, step.immediates))
        return dispatches

    # Closing

    def require_open(self) -> None:
        """Raise if the device is unusable or the list is closed."""
        self.queue.context.require_usable()
        if self.is_closed:
            raise StateError("The sequence is closed.")

    def close(self) -> None:
        """Drop the steps, and release their bind groups."""
        with self.queue.context.lock:
            # One statement, so that Ctrl-C cannot leave a closed list with a program that would still run.
            self.is_closed, self.steps, self._program = True, [], None
            self._blocks = set()
            self._bind_groups.release()


def prepare_count_check(queue: Queue, counts: Span) -> tuple[Pipeline, list[Resource], Span]:
    """Prepare the dispatch that checks an indirect dispatch's workgroup counts. The caller holds the lock.

    WebGPU silently skips an indirect dispatch with too many workgroups. The check counts such dispatches in
    the receipt, so that the next readback raises. It also copies the counts to a buffer of the device's, so
    the caller's buffer needs no Indirect usage, and the kernel may write to it.

    Return the check's pipeline, its resources, and the span that it copies the counts to.
    """
    context = queue.context
    # A binding starts at an aligned offset, so it takes in some bytes before the counts.
    leading_bytes = counts.offset % context.limits["min_storage_buffer_offset_alignment"]
    checked_counts = _get_checked_counts_span(context)
    pipeline = _get_check_pipeline(context, leading_bytes)

    source = counts.part(-leading_bytes, leading_bytes + COUNTS_BYTES)
    return pipeline, [source, checked_counts, queue.receipts.counter], checked_counts


def _get_checked_counts_span(context: Context) -> Span:
    """Return the buffer from which all of a device's indirect dispatches read. The first call creates it."""
    if "indirect" not in context.cache:
        size = _CHECKED_COUNTS_BYTES
        descriptor = ffi.new("WGPUBufferDescriptor *", {"usage": _CHECKED_COUNTS_USAGE, "size": size})
        handle = context.calls.wgpuDeviceCreateBuffer(context.device, descriptor)
        context.own_checked(handle, lib.wgpuBufferRelease)
        context.cache["indirect"] = Span(Block(context, handle, size, _CHECKED_COUNTS_USAGE), 0, size)
    span: Span = context.cache["indirect"]
    return span


def _get_check_pipeline(context: Context, leading_bytes: int) -> Pipeline:
    """Return the pipeline that checks counts at this offset in its binding. The first call compiles it."""
    key = ("indirect", leading_bytes)
    if key not in context.cache:
        constants = {
            "FIRST": leading_bytes // WORD_BYTES,
            "MAX_GROUPS": context.limits["max_compute_workgroups_per_dimension"],
        }
        slots = [BindingSlot.storage(0, is_writable=False), BindingSlot.storage(1), BindingSlot.storage(2)]
        wgsl = read_wgsl("runtime/indirect")
        context.cache[key] = compile_pipeline(context, wgsl, "indirect_main", constants, slots)
    pipeline: Pipeline = context.cache[key]
    return pipeline
