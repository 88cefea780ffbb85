"""Works out how many bytes a device's buffers and textures may take.

The *cap* is the user's ``vram_budget``. The *limit* is what the pool may really hold: the cap, or less if the
GPU has less free memory. Two things lower the limit. A *reading* asks the system how much memory is free. A
*refusal* is an allocation that the driver has failed.

A reading never puts the limit below the bytes that are in use, so the pool can always evict its way down to
it. The pool makes readings and notes refusals under the device's lock.
"""

from __future__ import annotations

import time

from . import free_memory
from .adapter import AdapterInfo

DEFAULT_BUDGET = 10 * 2**30  # Bytes. The cap where the user gives none.

# The margin is memory that is left to the driver. The driver needs some for pipelines and commands, and
# running out there aborts the process.
MARGIN_SHARE = 1 / 32  # The margin as a fraction of the memory that the device could have.
MIN_MARGIN = 32 * 2**20  # Bytes.
MAX_MARGIN = 256 * 2**20  # Bytes.

# wgpu takes memory in pieces of 128 MiB or more, which the system counts as used however empty they are. So
# even a GPU that looks full may have room for small buffers, and lowering the limit spares this many bytes.
MIN_WORKSPACE = 32 * 2**20

READING_BYTES = 64 * 2**20  # A new reading is due once this many bytes have been allocated.
READING_SECONDS = 1.0  # While memory is short, a new reading is also due after this time.

# How long a refusal keeps the limit down. Only another attempt can show that memory is free again, and an
# attempt that fails drops the caches.
REFUSAL_SECONDS = 10.0


def default_budget(info: AdapterInfo) -> int:
    """Return the cap, in bytes, for a device whose user has given none."""
    if info.device_type == "discrete-gpu":
        return DEFAULT_BUDGET
    # This GPU shares the host's memory, so nothing would refuse an allocation before the machine swaps.
    return min(DEFAULT_BUDGET, free_memory.host_bytes() // 2)


class Budget:
    """Tracks one device's ``limit``, which is its ``cap`` unless a reading or a refusal has lowered it.

    In the methods, ``held`` is the bytes that the device has on the GPU, and ``in_use`` is the bytes that the
    pool cannot free.
    """

    def __init__(self, info: AdapterInfo, cap: int) -> None:
        self._info = info
        self.cap = cap
        self.limit = cap
        self.min_limit = 0  # A reading does not lower the limit below this. See `Pool.restore`.

        self._limit_from_reading = cap
        self._last_reading_time = 0.0
        self._bytes_since_reading = 0

        self._limit_from_refusal = cap
        self._refusal_expiry_time = 0.0

    @property
    def is_short(self) -> bool:
        """True if the GPU has less memory to give than the cap allows."""
        return self.limit < self.cap

    def is_reading_old(self) -> bool:
        return time.monotonic() > self._last_reading_time + READING_SECONDS

    def count_allocation(self, size: int) -> bool:
        """Count an allocation of ``size`` bytes, and return True if a new reading is due."""
        self._bytes_since_reading += size
        return self._bytes_since_reading >= READING_BYTES

    def update_limit(self, held: int, in_use: int) -> None:
        """Ask the system how much memory is free, drop an expired refusal, and update the limit."""
        self._last_reading_time = time.monotonic()
        self._bytes_since_reading = 0
        if self._last_reading_time > self._refusal_expiry_time:
            self._limit_from_refusal = self.cap

        free = free_memory.free_bytes(self._info, held)
        if free is not None:
            reported_limit = _subtract_margin(held + free)
            # The room for small buffers can stop the limit from falling, but never raises it.
            workspace_floor = min(self._limit_from_reading, in_use + MIN_WORKSPACE)
            self._limit_from_reading = max(reported_limit, workspace_floor, self.min_limit, in_use)

        lowest = min(self.cap, self._limit_from_reading, self._limit_from_refusal)
        self.limit = max(lowest, in_use)

    def note_refusal(self, held: int, largest_size: int) -> None:
        """Lower the limit after a refusal. ``largest_size`` is the largest buffer that the driver gives."""
        workspace_floor = held + min(largest_size, MIN_WORKSPACE)
        self._limit_from_refusal = max(_subtract_margin(held + largest_size), workspace_floor)

        # The clock is read first, so that Ctrl-C cannot come between the two stores.
        expiry_time = time.monotonic() + REFUSAL_SECONDS
        self.limit = min(self.limit, self._limit_from_refusal)
        self._refusal_expiry_time = expiry_time

    def forget_refusal(self) -> None:
        """Let the last refusal expire now. The limit rises only at the next `update_limit`."""
        self._refusal_expiry_time = 0.0


def _subtract_margin(total: int) -> int:
    margin = min(max(total * MARGIN_SHARE, MIN_MARGIN), MAX_MARGIN)
    return total - int(margin)
