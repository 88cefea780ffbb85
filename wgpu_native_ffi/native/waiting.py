"""Helps to wait for the GPU by polling it, and by sleeping between the polls.

wgpu-native's blocking poll is not used, because it has no timeout, ignores Ctrl-C and blocks other threads.
"""

from __future__ import annotations

from typing import Any

from ..errors import GpuTimeoutError
from . import ffi, lib

DEFAULT_TIMEOUT = 30.0  # The seconds after which a wait raises GpuTimeoutError.
# A wait polls without sleeping for this long at first. A sleep costs at least 60 microseconds, which is as
# much as a whole round trip to the GPU.
SPIN_SECONDS = 0.005
# A longer wait sleeps for this fraction of the time waited so far, which bounds how late it notices the end.
SLEEP_FRACTION = 0.02
# The seconds to sleep instead of spinning on a software adapter, whose driver's threads need the cores.
MIN_SLEEP_SECONDS = 0.0001
MAX_SLEEP_SECONDS = 0.005  # The longest sleep, and so the longest delay in noticing that the work has ended.

_NULL = ffi.NULL


def poll(device: Any) -> bool:
    """Run the callbacks that are due without blocking, and return whether the device's queue is idle."""
    return bool(lib.wgpuDevicePoll(device, 0, _NULL) & 0xFF)  # Only the low byte of the result is valid.


def next_sleep_seconds(waited: float, timeout: float) -> float:
    """Return the seconds to sleep before the next poll, in a wait that has lasted ``waited`` seconds.

    Raise GpuTimeoutError once the wait has lasted ``timeout`` seconds.
    """
    if waited >= timeout:
        raise GpuTimeoutError(
            f"The GPU has not finished after {timeout:g} s, and is still working. "
            "Wait again, or use a longer timeout."
        )
    if waited > SPIN_SECONDS:
        return min(waited * SLEEP_FRACTION, MAX_SLEEP_SECONDS)
    return 0
