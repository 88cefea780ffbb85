"""Runs an operation's dispatches at once, or adds them to a `Sequence`, and reuses them for a repeated call.

An operation is written as a *planner*: a function ``planner(plan, out, *arguments)`` that adds steps to a
`OperationPlan`, and takes its scratch memory from that plan. `run` calls the planner and decides what becomes
of the steps. So the same code serves a direct call and a sequence.

A direct call borrows its scratch memory from the pool, and gives it back once the steps are submitted. The
device then caches the bound steps. The cache keeps no Buffer alive and holds no memory. A later call with the
same arguments runs the cached steps, provided that it can borrow the same scratch memory again. Any
other call first drops the cached steps whose buffers have been freed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .._util.sizes import round_up
from ..errors import ValidationError
from ..gpu.buffer import VEC4_BYTES, Buffer, as_whole_words
from ..gpu.device import Device
from ..gpu.internal import (
    Block,
    CommandList,
    Pool,
    Span,
    append_to_sequence,
    call_cache_of,
    plan_cache_of,
    queue_of,
    scratch_blocks_of,
    span_of,
)
from ..gpu.sequence import Sequence
from .engine import ComputeTuning
from .gpu import Gpu
from .steps import Steps, submit_all_but_last

# A plan with more submissions than this is not cached. It takes far longer to run than to make.
MAX_CACHED_SUBMISSIONS = 16

Planner = Callable[..., None]


class OperationPlan(Steps):
    """The steps of one call, with the scratch memory that they use."""

    def __init__(self, gpu: Gpu) -> None:
        super().__init__(gpu)
        self.scratch_blocks: list[Block] = []  # Every block that the plan has taken from the pool
        self._spare_blocks: list[Block] = []  # Those that the steps still to be added may use again

    @contextmanager
    def scratch(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Iterator[Buffer]:
        """Provide a buffer with arbitrary contents, for the steps that are added within the ``with``.

        Its memory is padded to whole vec4s. Later steps may reuse that memory, which is safe as steps run in
        order.
        """
        shape = (shape,) if isinstance(shape, int) else shape
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        block = self._take_block(round_up(nbytes, VEC4_BYTES))
        yield Buffer(self.gpu.device, Span(block, 0, nbytes), shape, np.dtype(dtype), None)
        self._spare_blocks.append(block)

    def _take_block(self, nbytes: int) -> Block:
        """Return the smallest spare block that is large enough, or else borrow one."""
        large_enough = [block for block in self._spare_blocks if block.size >= nbytes]
        if large_enough:
            block = min(large_enough, key=lambda block: block.size)
            self._spare_blocks.remove(block)
        else:
            block = self._new_block(nbytes)
            self.scratch_blocks.append(block)
        return block

    def _new_block(self, nbytes: int) -> Block:
        return self.gpu.pool.acquire(nbytes, exact=True)

    def clear_buffer(self, buffer: Buffer) -> None:
        """Add a step that fills a buffer with zeros."""
        self.clear(_whole_words(buffer))

    def copy_buffer(self, source: Buffer, target: Buffer) -> None:
        """Add a step that copies a buffer into another of the same size."""
        self.copy(_whole_words(source), _whole_words(target))

    def flush(self) -> None:
        """Submit the steps so far, and give the spare blocks back. Call this before a write or a read."""
        if self.command_lists[0].steps:
            self.run()
            self.restart()
        while self._spare_blocks:
            block = self._spare_blocks.pop()
            self.scratch_blocks.remove(block)
            self.gpu.pool.release(block)

    def release(self) -> None:
        """Give all the scratch memory back to the pool."""
        self.gpu.pool.release_scratch(self.scratch_blocks)


class _SequencePlan(OperationPlan):
    """A plan whose steps go to a sequence. The operations in one sequence share their scratch memory."""

    def __init__(self, gpu: Gpu, shared_blocks: list[Block]) -> None:
        super().__init__(gpu)
        self._spare_blocks = shared_blocks[:]

    def _new_block(self, nbytes: int) -> Block:
        # The sequence frees a block by dropping it. A cached plan may still refer to one that has been idle.
        return self.gpu.pool.allocate(nbytes)


class _CachedPlan(NamedTuple):
    """What is kept of a `OperationPlan`. It must not refer to the device, whose cache holds it."""

    command_lists: list[CommandList]
    scratch: tuple[Span, ...]
    argument_blocks: list[Block]
    # The arguments' native buffers, whose ids are in the cache's key. A freed block lets go of its handle,
    # and another object could then get the same id. Holding the handles here prevents that.
    handles: list[Any]

    def can_run_again(self, live_handle_ids: set[int]) -> bool:
        """Tell whether all its native buffers still exist, if only in the pool."""
        has_scratch = all(span.block.handle is not None for span in self.scratch)
        return has_scratch and all(
            block.handle is not None or id(handle) in live_handle_ids
            for block, handle in zip(self.argument_blocks, self.handles, strict=True)
        )


def run(
    device: Device,
    tuning: ComputeTuning,
    planner: Planner,
    out: Any,
    *arguments: Any,
    sequence: Sequence | None = None,
) -> None:
    """Submit the steps of ``planner(plan, out, *arguments)``, or add them to ``sequence``.

    Each argument is an open Buffer of this device, a hashable option, or an array. A call with an array is
    not cached, and cannot be added to a sequence.
    """
    arguments = (out, *arguments)
    blocks = [span_of(argument).block for argument in arguments if type(argument) is Buffer]
    if type(out) is Buffer and blocks[0] in blocks[1:]:  # The result shares a native buffer with an input.
        arguments = (out, planner, *arguments[1:])
        planner = _plan_through_scratch

    run_job = queue_of(device).pool.run_job
    try:
        if sequence is not None:
            run_job(_add_to_sequence, Gpu(device, tuning), planner, arguments, sequence)
        elif any([isinstance(argument, np.ndarray) for argument in arguments]):
            run_job(_run_once, Gpu(device, tuning), planner, arguments)
        else:
            run_job(_run_cached, device, tuning, planner, arguments, blocks)
    except KeyboardInterrupt:
        # A block that was borrowed but not given back is freed only once nothing cached refers to it.
        plan_cache_of(device).clear()
        call_cache_of(device).clear()
        raise


def _plan_through_scratch(plan: OperationPlan, out: Buffer, planner: Planner, *arguments: Any) -> None:
    """Compute into scratch memory and copy, as one buffer cannot be bound both read-only and writable."""
    with plan.scratch(out.shape, out.dtype) as result:
        planner(plan, result, *arguments)
        plan.copy_buffer(result, out)


def _add_to_sequence(gpu: Gpu, planner: Planner, arguments: tuple[Any, ...], sequence: Sequence) -> None:
    shared_blocks = scratch_blocks_of(sequence)
    plan = _SequencePlan(gpu, shared_blocks)
    try:
        planner(plan, *arguments)
    except BaseException:
        plan.release()
        raise
    steps = [step for commands in plan.command_lists for step in commands.steps]
    append_to_sequence(sequence, steps, arguments)
    shared_blocks += plan.scratch_blocks


def _run_once(gpu: Gpu, planner: Planner, arguments: tuple[Any, ...]) -> OperationPlan:
    plan = OperationPlan(gpu)
    try:
        planner(plan, *arguments)
        if plan.command_lists[0].steps:
            plan.run()
    finally:
        plan.release()
    return plan


def _run_cached(
    device: Device, tuning: ComputeTuning, planner: Planner, arguments: tuple[Any, ...], blocks: list[Block]
) -> None:
    """Run the cached steps of this call, or else plan and cache them. ``blocks`` are those of its Buffers."""
    key = (planner, tuning.submission_work, tuning.may_use_fxc, *map(_describe, arguments))
    cache = plan_cache_of(device)
    pool = queue_of(device).pool

    cached = cache.take(key)  # No other thread can use the steps until they are put back.
    if cached and pool.reacquire(cached.scratch):
        cache.put(key, _run_again(pool, cached, blocks))
        return

    gpu = Gpu(device, tuning)
    handles = [block.handle for block in blocks]
    live_handle_ids = gpu.live_handle_ids()
    cache.drop_if(lambda other: not other.can_run_again(live_handle_ids))
    plan = _run_once(gpu, planner, arguments)
    if len(plan.command_lists) <= MAX_CACHED_SUBMISSIONS:
        scratch = tuple(Span(block, 0, block.size) for block in plan.scratch_blocks)
        cache.put(key, _CachedPlan(plan.command_lists, scratch, blocks, handles))


def _describe(argument: Any) -> object:
    """Return an argument's part of the cache's key.

    A Buffer is identified by its native buffer. A closed result's native buffer is handed on to the next
    result of that size, so a loop that closes its results finds its plan again.
    """
    if type(argument) is not Buffer:
        return argument
    block, offset, _ = span_of(argument)
    # The last two decide whether the steps may write to the padding after the Buffer's data.
    return (
        id(block.handle),
        offset,
        argument.shape,
        argument.dtype,
        argument.is_view,
        as_whole_words(argument) is None,
    )


def _run_again(pool: Pool, cached: _CachedPlan, blocks: list[Block]) -> _CachedPlan:
    """Submit cached steps, whose scratch memory has been borrowed again, and then give that back.

    Return the plan to cache, which has ``blocks`` as its arguments' blocks.
    """
    try:
        if blocks != cached.argument_blocks:
            successors = dict(zip(cached.argument_blocks, blocks, strict=True))
            for commands in cached.command_lists:
                commands.replace_blocks(successors)
            cached = cached._replace(argument_blocks=blocks)
        submit_all_but_last(cached.command_lists)
        cached.command_lists[-1].submit()
    finally:
        pool.release_scratch([span.block for span in cached.scratch])
    return cached


def _whole_words(buffer: Buffer) -> Span:
    span = as_whole_words(buffer)
    if span is None:
        raise ValidationError(f"{buffer!r} must start and end at a multiple of 4 bytes to hold this result.")
    return span
