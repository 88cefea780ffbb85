"""The kernel that every device runs on opening: does it give a known answer, and how fast?"""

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
from .pipelines import Slot, compile_pipeline
from .queue import Queue
from .resources import Span
from .transfers import read

MAX_THREADS = 256  # The largest shipped workgroup. Metal skips one that is too large, with no error.
VALUES_PER_THREAD = 16
TURNS = 255  # Each turn takes x to OFFSET - x, and so does any odd number of them.
OFFSET = 0.5
# The timed dispatch grows until it outlasts both this and a few round trips, or can grow no more.
MIN_SECONDS, MIN_ROUND_TRIPS = 0.004, 4
FIRST_GROUPS, GROWTH = 128, 8


@contextmanager
def small_kernel(
    queue: Queue, wgsl: str, name: str, constants: Mapping[str, float], data: NDArray[Any]
) -> Iterator[Callable[[int], None]]:
    """Run one workgroup of a trusted kernel whose only binding is ``data``, and update that array.

    Yields a function that submits it again, with so many workgroups.
    """
    pipeline = queue.when_ready(
        compile_pipeline, queue.context, wgsl, name, constants, [Slot.storage(0)], True
    )
    span, commands = Span(queue.pool.allocate(data.nbytes), 0, data.nbytes), CommandList(queue)

    def submit(groups: int) -> None:
        queue.submit(partial(commands.set_values, dispatch, [span], (groups, 1, 1)))

    try:
        commands.add(dispatch := Dispatch(pipeline, [span], (1, 1, 1)))
        queue.write(span.block, 0, data)
        read(queue, span, data, commands.record)
        yield submit
    finally:
        queue.pool.free(span.block)


def probe(queue: Queue) -> float | None:
    """Raise unless the device computes. Returns its float32 multiply-adds a second, unless it is software."""
    limits = queue.context.limits
    workgroup = min(limits["max_compute_invocations_per_workgroup"], limits["max_compute_workgroup_size_x"])
    binding = min(limits["max_storage_buffer_binding_size"], limits["max_buffer_size"])
    threads = max(min(MAX_THREADS, workgroup, binding // 4 - 3), 1)
    words = np.zeros(3 + threads, np.float32)
    words.view(np.uint32)[0], words[1:3] = TURNS, (-1, OFFSET)
    right = (OFFSET - np.arange(threads * VALUES_PER_THREAD)).reshape(threads, -1).sum(axis=1)
    with small_kernel(queue, read_wgsl("runtime/probe"), "probe_main", {"THREADS": threads}, words) as submit:
        if len(wrong := np.flatnonzero((sums := words[3:]) != right)):
            raise GpuError(f"It computed {sums[wrong[0]]} where {right[wrong[0]]} is right.")
        if not queue.context.info.is_hardware:
            return None
        return _groups_per_second(queue, submit) * threads * VALUES_PER_THREAD * TURNS


def _groups_per_second(queue: Queue, submit: Callable[[int], None]) -> float:
    def seconds(groups: int) -> float:
        start = time.perf_counter()
        submit(groups)
        queue.wait()
        return time.perf_counter() - start

    max_groups = min(queue.context.limits["max_compute_workgroups_per_dimension"], 65_535)
    enough = max(MIN_SECONDS, MIN_ROUND_TRIPS * min(seconds(1), seconds(1)))
    groups = min(FIRST_GROUPS, max_groups)
    while (taken := min(seconds(groups), seconds(groups))) < enough and groups < max_groups:
        groups = min(groups * GROWTH, max_groups)
    return groups / taken
