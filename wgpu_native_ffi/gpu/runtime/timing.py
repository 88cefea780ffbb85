"""Timing work on the GPU with timestamp queries."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ...native import ffi, lib
from .passes import Encoder
from .queue import Queue
from .readback import start_readback
from .resources import QUERY_RESULTS, Span

MAX_TIMESTAMPS = 4096  # WebGPU's limit for one query set


class Timestamps:
    """Submits work that writes ``count`` timestamps, and reads them back when they are asked for."""

    def __init__(self, queue: Queue, count: int, work: Callable[[Encoder, Any], None]) -> None:
        context = queue.context
        self._count = count
        results = queue.pool.acquire(8 * count, QUERY_RESULTS)
        made: list[Any] = []

        def record(encoder: Encoder) -> None:
            descriptor = ffi.new("WGPUQuerySetDescriptor *")
            descriptor.type, descriptor.count = lib.WGPUQueryType_Timestamp, count
            queries = context.calls.wgpuDeviceCreateQuerySet(context.device, descriptor)
            made.append(context.create(queries, lib.wgpuQuerySetRelease))
            self._period = lib.wgpuQueueGetTimestampPeriod(context.queue)
            work(encoder, queries)
            lib.wgpuCommandEncoderResolveQuerySet(encoder.handle, queries, 0, count, results.handle, 0)

        try:
            self._readback = start_readback(queue, Span(results, 0, 8 * count), record)
        finally:
            queue.pool.release(results)
            with context.lock:
                for queries in made:
                    context.release(queries)

    @cached_property
    def intervals(self) -> list[float]:
        """Seconds from each even timestamp to the one after it."""
        ticks = np.empty(self._count, np.int64)
        self._readback.wait()
        self._readback.copy_into(ticks)
        return [float(span) * self._period * 1e-9 for span in ticks[1::2] - ticks[::2]]


class Timing:
    """What one run of a sequence took. ``record_seconds`` is the CPU's time to record and submit it."""

    def __init__(self, record_seconds: float, timestamps: list[Timestamps]) -> None:
        self.record_seconds = record_seconds
        self._timestamps = timestamps

    @property
    def gpu_seconds(self) -> float | None:
        """From the first dispatch to the end of the last. Waits for the run; None if it was not timed."""
        return sum(each.intervals[0] for each in self._timestamps) if self._timestamps else None
