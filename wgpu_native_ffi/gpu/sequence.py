"""Steps that are checked and bound once, and submitted together any number of times."""

from __future__ import annotations

import time
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from ..checks import whole_number
from ..closing import Closing
from ..errors import InputError, StateError
from ..native import lib
from ..sizes import round_up
from .binding import Argument, Groups, Pipeline, bind, check_aliasing, grid_of, resolve
from .buffer import Buffer
from .runtime.context import Context
from .runtime.passes import Command, Encoder, Pass, Program, record_each_timed, record_whole_timed
from .runtime.pool import Pool
from .runtime.queue import Queue
from .runtime.spans import Block, Span
from .runtime.timing import MAX_TIMESTAMPS, Timestamps, Timing
from .runtime.transfer import SMALL_BYTES, Readback, finish_ahead, read

if TYPE_CHECKING:
    from .kernel import Kernel

# The library holds a command buffer in host memory, so more repeats than this go in several.
MAX_SUBMITTED_STEPS = 2**16


class _Dispatch(NamedTuple):
    kernel: Pipeline
    resources: tuple[Span | bytes, ...]
    groups: tuple[int, ...]


class _Bound:
    """What a sequence holds natively. Small values share a block, which waits in the pool between runs."""

    def __init__(self, context: Context, pool: Pool) -> None:
        self._context, self._pool = context, pool
        self.groups: dict[tuple[Any, tuple[Span | bytes, ...]], Any] = {}
        self.values: Block | None = None
        self.ahead: Encoder | None = None  # It holds the steps.

    def release(self) -> None:
        ahead, self.ahead = self.ahead, None
        if ahead:
            self._context.release(ahead.handle)
        while self.groups:
            self._context.release(self.groups.popitem()[1])
        values, self.values = self.values, None
        if values:
            self._pool.release(values)


class Sequence(Closing):
    """Many dispatches in one compute pass and one submission. Get one from `Device.sequence`.

    Each step sees what the steps before it wrote. The sequence keeps its buffers alive.
    """

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._closed = False
        self.token = object()  # It owns what is finished ahead, which so keeps no buffer alive.
        self._steps: list[_Dispatch | Command] = []
        self._blocks: set[Block] = set()
        self._keep: list[object] = []
        self._program: Program | None = None  # Made by the first run
        self._bound = _Bound(queue.context, queue.pool)
        queue.context.watch(self, _Bound.release, self._bound)

    def __len__(self) -> int:
        return len(self._steps)

    def add(self, kernel: Kernel, *arguments: Argument, groups: Groups) -> None:
        """Append a dispatch. Small values are copied now; buffers are read when it runs."""
        self._require_open()
        if getattr(kernel, "queue", None) is not self._queue or not hasattr(kernel, "pipeline"):
            raise InputError(f"{kernel!r} is not a kernel of this device.")
        resources = resolve(self._queue, kernel.pipeline, arguments)
        self.add_resolved(kernel.pipeline, resources, grid_of(self._queue, groups), (kernel, arguments))

    def add_resolved(
        self,
        kernel: Pipeline,
        resources: tuple[Span | bytes, ...],
        grid: tuple[int, ...],
        keep: object = None,
    ) -> None:
        check_aliasing(kernel, resources)
        self._keep.append(keep)
        self._append(_Dispatch(kernel, resources, grid), resources)

    def add_copy(self, source: Span, target: Span) -> None:
        """Append a copy of whole words between two blocks."""
        source.block.require_usage("CopySrc")
        target.block.require_usage("CopyDst")
        ends = (self._queue.require(source.block), source.offset, self._queue.require(target.block))
        command = Command(lib.wgpuCommandEncoderCopyBufferToBuffer, (*ends, target.offset, source.nbytes))
        self._append(command, (source, target))

    def add_clear(self, span: Span) -> None:
        """Append a clear of whole words."""
        span.block.require_usage("CopyDst")
        arguments = (self._queue.require(span.block), span.offset, span.nbytes)
        if span.nbytes:  # An empty clear aborts the process.
            self._append(Command(lib.wgpuCommandEncoderClearBuffer, arguments), (span,))

    def _append(self, step: _Dispatch | Command, resources: tuple[Span | bytes, ...]) -> None:
        blocks = [each.block for each in resources if isinstance(each, Span)]
        with self._queue.context.lock:
            self._require_open()
            self._blocks.update(blocks)
            self._steps.append(step)
            self._program = None

    def run(self, *, repeat: int = 1, timed: bool = False) -> Timing:
        """Submit all the steps, ``repeat`` times over, and return without waiting.

        With ``timed``, the result also has the GPU's time, if the device has timestamp queries.
        """
        repeat = whole_number("repeat", repeat)
        start = time.perf_counter()
        self._require_open()
        timed = timed and bool(self._dispatches()) and "timestamp-query" in self._queue.context.features
        timestamps: list[Timestamps] = []
        most = max(MAX_SUBMITTED_STEPS // len(self), 1) if self._steps else max(repeat, 1)
        for done in range(0, repeat, most):
            count = min(most, repeat - done)
            if done:
                self._queue.throttle()
            if timed:
                timestamps.append(Timestamps(self._queue, 2, partial(self._record_timed, count)))
            else:
                self._queue.submit(partial(self._record, repeat=count))
        return Timing(time.perf_counter() - start, timestamps)

    def run_and_read(self, buffer: Buffer) -> NDArray[Any]:
        """``run()`` and then ``buffer.read()``. A small result comes back in the same submission."""
        if not isinstance(buffer, Buffer):
            raise InputError(f"run_and_read takes a Buffer, not {type(buffer).__name__}.")
        buffer.require_open()
        self._queue.require(buffer.span.block)
        return read(self._queue, buffer.span, buffer.shape, buffer.dtype, self._record)

    def submit(self) -> None:
        """Submit all the steps once, and time nothing."""
        self._queue.submit(self._record)

    def submit_and_read(self, span: Span) -> Readback:
        """Submit all the steps and a readback as one, which saves a submission."""
        return Readback(self._queue, span, begin=self._recorded, owner=self.token)

    def record_ahead(self, span: Span | None = None) -> None:
        """Record the next `submit_and_read` now, as when the GPU is busy and the host has nothing to do.

        Given its ``span``, the commands are finished too. They may then run although no one asks for them.
        """
        with self._queue.context.lock:
            self._queue.context.enter()
            if (
                span
                and self._queue.may_finish_ahead
                and self._queue.pool.available > 2 * span.nbytes + SMALL_BYTES
            ):
                finish_ahead(self._queue, span, self._recorded, self.token)
            else:
                self._bound.ahead = self._recorded()

    def _recorded(self) -> Encoder:
        self._prepared()  # If it has to bind again, that drops what was recorded ahead.
        encoder, self._bound.ahead = self._bound.ahead, None
        return encoder or self._queue.encoder(self._record)

    def profile(self) -> list[tuple[str, float]]:
        """Run once, and return each dispatch's kernel name and seconds on the GPU."""
        self._require_open()
        names = [step.kernel.name for step in self._dispatches()]
        if "timestamp-query" not in self._queue.context.features:
            raise StateError('Profiling needs a device with the feature "timestamp-query".')
        whole_number("The number of dispatches to profile", len(names), 1, MAX_TIMESTAMPS // 2)

        def record(encoder: Encoder, queries: Any) -> set[Block]:
            record_each_timed(self._prepared(), encoder, queries)
            return self._blocks

        return list(zip(names, Timestamps(self._queue, 2 * len(names), record).intervals, strict=True))

    def _dispatches(self) -> list[_Dispatch]:
        return [step for step in self._steps if isinstance(step, _Dispatch)]

    def _record(self, encoder: Encoder, repeat: int = 1) -> set[Block]:
        program = self._prepared()
        if len(program) == 1:  # Repeats stay within one pass.
            program[0].record(encoder, repeat)
        else:
            for part in program * repeat:
                part.record(encoder)
        return self._blocks

    def _record_timed(self, repeat: int, encoder: Encoder, queries: Any) -> set[Block]:
        record_whole_timed(self._prepared(), encoder, queries, repeat)
        return self._blocks

    def _prepared(self) -> Program:
        self._queue.require_open(self._blocks)  # Commands hold raw handles, which dangle once it is closed.
        values = self._bound.values
        if self._program is None or (values and values.handle is None):  # The pool may have evicted it.
            self._require_open()
            self._program = None
            self._bound.release()
            self._program = self._bind(self._upload_values())
        return self._program

    def _upload_values(self) -> dict[bytes, Span]:
        limits = self._queue.context.limits
        alignment = max(limits[f"min_{space}_buffer_offset_alignment"] for space in ("uniform", "storage"))
        values = {each: None for step in self._dispatches() for each in step.resources if type(each) is bytes}
        if not values:
            return {}
        padded = [value.ljust(round_up(len(value), alignment), b"\0") for value in values]
        self._bound.values = block = self._queue.pool.acquire(sum(map(len, padded)))
        self._queue.pool.release(block, shared=False)
        self._queue.write(block, 0, b"".join(padded))
        spans, offset = {}, 0
        for value, slot in zip(values, padded, strict=True):
            spans[value] = Span(block, offset, len(value))
            offset += len(slot)
        return spans

    def _bind(self, values: dict[bytes, Span]) -> Program:
        def bound(step: _Dispatch) -> tuple[Any, Any, tuple[int, ...]]:
            key = (step.kernel.layout, step.resources)
            if key not in self._bound.groups:
                spans = [each if isinstance(each, Span) else values[each] for each in step.resources]
                self._bound.groups[key] = bind(self._queue, step.kernel, spans)
            return step.kernel.handle, self._bound.groups[key], step.groups

        program: Program = []
        for kind, run in groupby(self._steps, type):
            steps: list[Any] = list(run)
            program += steps if kind is Command else [Pass([bound(step) for step in steps])]
        return program

    def _require_open(self) -> None:
        self._queue.context.require_usable()
        if self._closed:
            raise StateError("The sequence is closed.")

    def close(self) -> None:
        """Let go of the kernels and buffers. Work that is already submitted goes on."""
        with self._queue.context.lock:
            self._closed = True
            self._steps, self._keep, self._program = [], [], None
            self._bound.release()
