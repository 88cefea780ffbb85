"""Waiting for the GPU by polling. A blocking poll has no timeout, ignores Ctrl-C and blocks other threads."""

from __future__ import annotations

from typing import Any

from ..errors import GpuTimeoutError
from . import ffi, lib

DEFAULT_TIMEOUT = 30.0
# A sleep costs at least 60 microseconds, as much as a whole round trip, so short waits spin.
SPIN_SECONDS = 0.005
# Longer waits sleep for this fraction of the time waited so far, which bounds how late they notice the end.
SLEEP_FRACTION = 0.02
MIN_SLEEP = 0.0001
MAX_SLEEP = 0.005

_NULL = ffi.NULL


def poll(device: Any) -> bool:
    """Run the callbacks that are due, and say whether the queue is idle."""
    return bool(lib.wgpuDevicePoll(device, 0, _NULL) & 0xFF)  # Only the low byte of the result is valid.


def sleep_after(waited: float, timeout: float) -> float:
    """How long to sleep before the next poll. Raises once the timeout has passed."""
    if waited >= timeout:
        raise GpuTimeoutError(
            f"The GPU has not finished after {timeout:g} s, and is still working. "
            "Wait again, or use a longer timeout."
        )
    return min(waited * SLEEP_FRACTION, MAX_SLEEP) if waited > SPIN_SECONDS else 0
