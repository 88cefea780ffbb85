"""Tests each new device with a kernel whose answer is known, and measures the device's speed with it.

The kernel is shaders/runtime/probe.wgsl. Each thread starts with its own run of consecutive integers, applies
``x = x * factor + offset`` to them for a number of turns, and writes their sum.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.shipped import read_wgsl
from ...errors import GpuError
from .commands import CommandList, Dispatch
from .pipelines import BindingSlot, compile_pipeline
from .queue import Queue
from .resources import WORD_BYTES, Span
from .transfers import read

# The probe's workgroup is as large as the largest shipped one, because Metal skips a workgroup that is too
# large and reports no error.
MAX_THREADS = 256
VALUES_PER_THREAD = 16  # Each thread of the shader works on four vec4f.
HEADER_WORDS = 3  # The shader's struct has the turns, the factor and the offset before the threads' sums.

# The operands of the multiply-add. With these, every value and every sum is exact in float32.
FACTOR = -1
OFFSET = 0.5
TURNS = 255  # Each turn takes x to OFFSET - x, and so does any odd number of turns.

# The timed dispatch grows until it is long enough by both of these measures, or can grow no more.
MIN_TIMED_SECONDS = 0.004
MIN_TIMED_ROUND_TRIPS = 4  # A round trip is the time to submit one workgroup and wait for it.

FIRST_GROUPS = 128  # The workgroups of the first timed dispatch.
GROUPS_GROWTH = 8  # Each later dispatch has this many times the workgroups of the one before.
MAX_GROUPS = 65_535  # WebGPU's default limit on the workgroups along one dimension.


@contextmanager
def run_small_kernel(
    queue: Queue, wgsl: str, entry_point: str, constants: Mapping[str, float], data: NDArray[Any]
) -> Iterator[Callable[[int], None]]:
    """Run one workgroup of a trusted kernel whose only binding is ``data``, and update that array in place.

    Yield a function that submits the kernel again, with the number of workgroups that it is given.
    """
    compile_trusted = partial(compile_pipeline, trusted=True)
    slots = [BindingSlot.storage(0)]
    pipeline = queue.when_ready(compile_trusted, queue.context, wgsl, entry_point, constants, slots)
    span = Span(queue.pool.allocate(data.nbytes), 0, data.nbytes)
    commands = CommandList(queue)
    try:
        dispatch = Dispatch(pipeline, [span], (1, 1, 1))
        commands.add(dispatch)
        queue.write(span.block, 0, data)
        read(queue, span, data, commands.record)

        def submit(groups: int) -> None:
            set_grid_and_record = partial(commands.set_values, dispatch, [span], (groups, 1, 1))
            queue.submit(set_grid_and_record)

        yield submit
    finally:
        queue.pool.free(span.block)


def probe(queue: Queue) -> float | None:
    """Raise `GpuError` unless the device computes the known answer.

    Return the device's float32 multiply-adds a second, or None for a software adapter, which is not timed.
    """
    threads = _choose_thread_count(queue.context.limits)
    words = np.zeros(HEADER_WORDS + threads, np.float32)
    words.view(np.uint32)[0] = TURNS
    words[1] = FACTOR
    words[2] = OFFSET

    final_values = OFFSET - np.arange(threads * VALUES_PER_THREAD)
    expected_sums = final_values.reshape(threads, -1).sum(axis=1)

    with run_small_kernel(
        queue, read_wgsl("runtime/probe"), "probe_main", {"THREADS": threads}, words
    ) as submit:
        sums = words[HEADER_WORDS:]
        wrong_threads = np.flatnonzero(sums != expected_sums)
        if len(wrong_threads):
            thread = wrong_threads[0]
            raise GpuError(f"It computed {sums[thread]} where {expected_sums[thread]} is right.")

        if not queue.context.info.is_hardware:
            return None
        return _groups_per_second(queue, submit) * threads * VALUES_PER_THREAD * TURNS


def _choose_thread_count(limits: Mapping[str, int]) -> int:
    """Return `MAX_THREADS`, or fewer if the device's limits on workgroups or on buffers are too low."""
    workgroup_limit = min(
        limits["max_compute_invocations_per_workgroup"], limits["max_compute_workgroup_size_x"]
    )
    binding_bytes = min(limits["max_storage_buffer_binding_size"], limits["max_buffer_size"])
    max_sums = binding_bytes // WORD_BYTES - HEADER_WORDS
    return max(min(MAX_THREADS, workgroup_limit, max_sums), 1)


def _groups_per_second(queue: Queue, submit: Callable[[int], None]) -> float:
    """Time ever larger dispatches until one is long enough, and return its workgroups a second."""

    def time_once(groups: int) -> float:
        start = time.perf_counter()
        submit(groups)
        queue.wait()
        return time.perf_counter() - start

    def time_best_of_two(groups: int) -> float:
        return min(time_once(groups), time_once(groups))

    max_groups = min(queue.context.limits["max_compute_workgroups_per_dimension"], MAX_GROUPS)
    round_trip_seconds = time_best_of_two(1)
    enough_seconds = max(MIN_TIMED_SECONDS, MIN_TIMED_ROUND_TRIPS * round_trip_seconds)

    groups = min(FIRST_GROUPS, max_groups)
    seconds = time_best_of_two(groups)
    while seconds < enough_seconds and groups < max_groups:
        groups = min(groups * GROUPS_GROWTH, max_groups)
        seconds = time_best_of_two(groups)
    return groups / seconds
