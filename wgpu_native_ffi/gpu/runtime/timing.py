"""Times work on the GPU with timestamp queries.

A device has one query set, because Metal has only 32 of them for all programs. Its timestamps are used in
turn, as a ring. The submission that writes some timestamps also copies them out to a staging buffer, so later
submissions can use the same ones again.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ...native import ffi, lib
from .context import Context
from .passes import Encoder
from .queue import Queue
from .resources import QUERY_RESULTS_USAGE, Span
from .transfers import start_readback

# WebGPU's limit for one query set. The queue's flow control keeps fewer than that in flight, so the ring
# never reuses a timestamp of unfinished work.
MAX_TIMESTAMPS = 4096
TIMESTAMP_BYTES = 8  # A timestamp is a u64 count of ticks.
SECONDS_PER_NANOSECOND = 1e-9


class Timestamps:
    """Submits work that writes ``count`` timestamps, and reads them back when they are asked for.

    ``record_work`` is given an encoder, a query set, and the position of its first timestamp in that set.
    """

    def __init__(self, queue: Queue, count: int, record_work: Callable[[Encoder, Any, int], None]) -> None:
        context = queue.context
        self._count = count
        nbytes = count * TIMESTAMP_BYTES
        results = queue.pool.acquire(nbytes, QUERY_RESULTS_USAGE)

        def record(encoder: Encoder) -> None:
            query_set, first_query = _reserve_queries(context, count)
            self._nanoseconds_per_tick = lib.wgpuQueueGetTimestampPeriod(context.queue)
            record_work(encoder, query_set, first_query)
            lib.wgpuCommandEncoderResolveQuerySet(
                encoder.handle, query_set, first_query, count, results.handle, 0
            )

        try:
            self._readback = start_readback(queue, Span(results, 0, nbytes), record)
        finally:
            queue.pool.release(results)

    @cached_property
    def intervals(self) -> list[float | None]:
        """The seconds between the timestamps of each pair. Reading this waits for the work.

        An interval is None if the driver has not measured it. macOS 26 can leave timestamps at zero.
        """
        ticks = np.empty(self._count, np.uint64)
        self._readback.wait()  # A timeout here leaves the readback open, whereas `copy_into` would close it.
        self._readback.copy_into(ticks)

        intervals: list[float | None] = []
        for start, end in ticks.reshape(-1, 2).tolist():
            if 0 < start <= end:
                intervals.append((end - start) * self._nanoseconds_per_tick * SECONDS_PER_NANOSECOND)
            else:
                intervals.append(None)
        return intervals


def _reserve_queries(context: Context, count: int) -> tuple[Any, int]:
    """Take the next ``count`` timestamps of the device's query set. The caller holds the lock.

    Return the query set, and the position of the first of those timestamps.
    """
    # The cache holds the query set and the position of its next unused timestamp.
    if "queries" not in context.cache:
        descriptor = ffi.new("WGPUQuerySetDescriptor *", {"type": lib.WGPUQueryType_Timestamp})
        descriptor.count = MAX_TIMESTAMPS
        handle = context.calls.wgpuDeviceCreateQuerySet(context.device, descriptor)
        context.cache["queries"] = (context.own_checked(handle, lib.wgpuQuerySetRelease), 0)

    query_set, first_query = context.cache["queries"]
    if first_query + count > MAX_TIMESTAMPS:
        first_query = 0
    context.cache["queries"] = (query_set, first_query + count)
    return query_set, first_query


class Timing:
    """Tells how long one run of a sequence took.

    ``record_seconds`` is the time that the CPU took to record and submit the run.
    """

    def __init__(self, record_seconds: float, timestamps: list[Timestamps]) -> None:
        self.record_seconds = record_seconds
        self._timestamps = timestamps  # One pair of timestamps for each timed submission.

    @property
    def gpu_seconds(self) -> float | None:
        """The GPU's time from the start of the first dispatch to the end of the last.

        For a run of several submissions, it is the sum of that time for each. Reading this waits for the run.
        It is None if the run was not timed, or if the driver did not measure it.
        """
        seconds: list[Any] = [timestamps.intervals[0] for timestamps in self._timestamps]
        if not seconds or None in seconds:
            return None
        total_seconds: float = sum(seconds)
        return total_seconds
