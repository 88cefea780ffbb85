"""Drivers that misbehave, for scripts in a process of their own: dropped commands leak native objects."""

import sys
from collections import Counter

from helpers import Internals

import wgpu_native_ffi as wn
from wgpu_native_ffi.gpu.runtime import budget, free_memory, pool
from wgpu_native_ffi.native.callbacks import Event

REAL = wn.lib


class Library:
    """Stands in for ``lib`` throughout the package. A subclass replaces some of its functions."""

    def install(self):
        wn.Device  # noqa: B018 - It loads the modules.
        for name, module in list(sys.modules.items()):
            if name.startswith("wgpu_native_ffi.gpu.") and hasattr(module, "lib"):
                module.lib = self
        return self

    def __getattr__(self, name):
        return getattr(REAL, name)


class Dropping(Library):
    """Silently drops the ``commands`` or the ``uploads`` of submission number ``victim``, as Metal can."""

    def __init__(self, part):
        self.part, self.victim, self.submissions, self.dropped = part, None, 0, 0

    def aim(self, victim):
        self.victim, self.submissions, self.dropped = victim, 0, 0

    def _drops(self, part):
        is_hit = part == self.part and self.submissions == self.victim
        self.dropped += is_hit
        return is_hit

    def wgpuQueueWriteBuffer(self, *arguments):
        if not self._drops("uploads"):
            REAL.wgpuQueueWriteBuffer(*arguments)

    def wgpuQueueSubmit(self, queue, count, commands):
        REAL.wgpuQueueSubmit(queue, 0 if self._drops("commands") else count, commands)
        self.submissions += 1


class SmallCard(Library):
    """Has ``capacity`` bytes for the pool's buffers. Past that it refuses or, if it ``pages``, goes on.

    The package's margins shrink to suit a card of a few megabytes.
    """

    def __init__(self, reports, pages=False, **options):
        self.capacity, self.pages, self.sizes, self.peak, self.refusals = 2**40, pages, Counter(), 0, 0
        free_memory.free_bytes = lambda info, held=0: self.capacity - self.used if reports else None
        for name in ("MIN_MARGIN", "MIN_WORKSPACE", "READING_BYTES"):
            setattr(budget, name, getattr(budget, name) // 512)
        self.install()
        self.device = wn.Device(**options)

    @property
    def used(self):
        return self.sizes.total()

    def wgpuDeviceCreateBuffer(self, device, descriptor):
        handle = REAL.wgpuDeviceCreateBuffer(device, descriptor)
        if descriptor.usage == pool.STAGING_USAGE:  # That is host memory.
            return handle
        if self.used + descriptor.size > self.capacity and not self.pages:
            self.refusals += 1
            error = Event(REAL.WGPUErrorType_Validation, "Not enough memory left.")
            Internals(self.device).context.errors.append(error)
        else:
            self.sizes[handle] = descriptor.size
            self.peak = max(self.peak, self.used)
        return handle

    def wgpuBufferDestroy(self, handle):
        self.sizes.pop(handle, None)
        REAL.wgpuBufferDestroy(handle)
