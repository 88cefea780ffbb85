"""How many bytes a device's buffers may take: the user's budget, or less where the GPU has less free."""

from __future__ import annotations

import time

from . import free_memory
from .adapter import AdapterInfo

DEFAULT_BUDGET = 10 * 2**30

# The driver needs memory too, for pipelines and commands, and running out there aborts the process.
MARGIN_SHARE, MIN_MARGIN, MAX_MARGIN = 1 / 32, 32 * 2**20, 256 * 2**20
# wgpu takes memory in blocks of 128 MiB or more, which the system counts as used however empty they are. So
# a lower limit always leaves this much for small buffers, if the limit before it did.
MIN_WORKSPACE = 32 * 2**20
# The system is asked again once so many bytes have been allocated or, while memory is short, after so long.
READING_BYTES, READING_SECONDS = 64 * 2**20, 1.0
# A refusal counts for this long. Only another attempt shows that memory is free again, and it drops caches.
REFUSAL_SECONDS = 10.0


def default_budget(info: AdapterInfo) -> int:
    """Where the GPU shares the host's memory, nothing refuses an allocation before the machine swaps."""
    is_shared = info.device_type != "discrete-gpu"
    return min(DEFAULT_BUDGET, free_memory.host_bytes() // 2) if is_shared else DEFAULT_BUDGET


class Budget:
    """``limit`` is ``cap``, or less by what the system reports or the driver has refused.

    ``held`` is the bytes that the device has on the GPU, and ``in_use`` those that the pool cannot free.
    """

    def __init__(self, info: AdapterInfo, cap: int) -> None:
        self._info = info
        self.cap = self.limit = self._reported = self._refused = cap
        self._unread_bytes, self._read_at, self._refused_until = 0, 0.0, 0.0
        self.min_limit = 0  # The system's figure does not lower the limit below this.

    @property
    def is_short(self) -> bool:
        return self.limit < self.cap

    def is_stale(self) -> bool:
        return time.monotonic() > self._read_at + READING_SECONDS

    def is_stale_after(self, size: int) -> bool:
        """Count an allocation."""
        self._unread_bytes += size
        return self._unread_bytes >= READING_BYTES

    def read(self, held: int, in_use: int) -> None:
        self._unread_bytes, self._read_at = 0, time.monotonic()
        if self._read_at > self._refused_until:
            self._refused = self.cap
        if (free := free_memory.free_bytes(self._info, held)) is not None:
            workspace = min(self._reported, in_use + MIN_WORKSPACE)
            self._reported = max(_less_margin(held + free), workspace, self.min_limit, in_use)
        self.limit = max(min(self.cap, self._reported, self._refused), in_use)

    def note_refusal(self, held: int, largest: int) -> None:
        """The driver has refused a buffer, and ``largest`` is the size of one that it would still give."""
        self._refused = max(_less_margin(held + largest), held + min(largest, MIN_WORKSPACE))
        self.limit, self._refused_until = min(self.limit, self._refused), time.monotonic() + REFUSAL_SECONDS

    def forget_refusal(self) -> None:
        """From the next `read` on."""
        self._refused_until = 0.0


def _less_margin(total: int) -> int:
    return total - int(min(max(total * MARGIN_SHARE, MIN_MARGIN), MAX_MARGIN))
