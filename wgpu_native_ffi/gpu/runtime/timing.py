"""Timing work on the GPU with timestamp queries."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ...native import ffi, lib
from .context import Context
from .passes import Encoder
from .queue import Queue
from .resources import QUERY_RESULTS, Span
from .transfers import start_readback

MAX_TIMESTAMPS = 4096  # WebGPU's limit for one query set. Fewer than that are ever in flight.


class Timestamps:
    """Submits work that writes ``count`` timestamps, and reads them back when they are asked for.

    ``work`` is given an encoder, a query set, and the number of its first timestamp in that set.
    """

    def __init__(self, queue: Queue, count: int, work: Callable[[Encoder, Any, int], None]) -> None:
        context = queue.context
        self._count = count
        results = queue.pool.acquire(8 * count, QUERY_RESULTS)

        def record(encoder: Encoder) -> None:
            queries, first = _reserve_queries(context, count)
            self._period = lib.wgpuQueueGetTimestampPeriod(context.queue)
            work(encoder, queries, first)
            lib.wgpuCommandEncoderResolveQuerySet(encoder.handle, queries, first, count, results.handle, 0)

        try:
            self._readback = start_readback(queue, Span(results, 0, 8 * count), record)
        finally:
            queue.pool.release(results)

    @cached_property
    def intervals(self) -> list[float | None]:
        """Seconds from each even timestamp to the one after it. None where macOS 26 has left zeros."""
        ticks = np.empty(self._count, np.uint64)
        self._readback.wait()
        self._readback.copy_into(ticks)
        pairs = ticks.reshape(-1, 2).tolist()
        return [(end - start) * self._period * 1e-9 if 0 < start <= end else None for start, end in pairs]


def _reserve_queries(context: Context, count: int) -> tuple[Any, int]:
    """Return the device's one query set, and the first of ``count`` timestamps in it, which are used in turn.

    Metal has only 32 query sets for all programs. The caller holds the lock.
    """
    if "queries" not in context.cache:
        descriptor = ffi.new("WGPUQuerySetDescriptor *", {"type": lib.WGPUQueryType_Timestamp})
        descriptor.count = MAX_TIMESTAMPS
        handle = context.calls.wgpuDeviceCreateQuerySet(context.device, descriptor)
        context.cache["queries"] = context.create(handle, lib.wgpuQuerySetRelease), 0
    queries, first = context.cache["queries"]
    if first + count > MAX_TIMESTAMPS:
        first = 0
    context.cache["queries"] = queries, first + count
    return queries, first


class Timing:
    """What one run of a sequence took. ``record_seconds`` is the CPU's time to record and submit it."""

    def __init__(self, record_seconds: float, timestamps: list[Timestamps]) -> None:
        self.record_seconds = record_seconds
        self._timestamps = timestamps

    @property
    def gpu_seconds(self) -> float | None:
        """From the first dispatch to the end of the last. Waits for the run; None if it was not timed."""
        seconds: list[Any] = [part.intervals[0] for part in self._timestamps]
        return sum(seconds) if seconds and None not in seconds else None
