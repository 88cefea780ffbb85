"""The kernel that every device runs on opening: does it give a known answer, and how fast?"""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

import numpy as np

from ..errors import GpuError
from ..shipped import read_wgsl
from .buffer import Buffer
from .kernel import Kernel, Module

if TYPE_CHECKING:
    from .device import Device

MAX_THREADS, VALUES_PER_THREAD = 64, 16
TURNS = 255  # Each turn takes x to OFFSET - x, and so does any odd number of them.
OFFSET = 0.5
# The timed dispatch grows until it outlasts both this and a few round trips, or can grow no more.
MIN_SECONDS, MIN_ROUND_TRIPS = 0.004, 4
FIRST_GROUPS, GROWTH = 512, 8


def probe(device: Device) -> float | None:
    """Raise unless the device computes. Returns its float32 multiply-adds a second, unless it is software."""
    limits = device.limits
    workgroup = min(limits["max_compute_invocations_per_workgroup"], limits["max_compute_workgroup_size_x"])
    binding = min(limits["max_storage_buffer_binding_size"], limits["max_buffer_size"])
    threads = max(min(MAX_THREADS, workgroup, binding // 4 - 3), 1)
    module = Module(device.queue, read_wgsl("probe"), trusted=True)
    kernel = module.kernel("probe_main", constants={"THREADS": threads})
    words = np.zeros(3 + threads, np.float32)
    words.view(np.uint32)[0], words[1:3] = TURNS, (-1, OFFSET)
    right = (OFFSET - np.arange(threads * VALUES_PER_THREAD)).reshape(threads, -1).sum(axis=1)
    with device.upload(words) as data:
        kernel(data, groups=1)
        if len(wrong := np.flatnonzero((sums := data.read()[3:]) != right)):
            raise GpuError(f"It computed {sums[wrong[0]]} where {right[wrong[0]]} is right.")
        if not device.info.is_hardware:
            return None
        return _groups_per_second(kernel, data) * threads * VALUES_PER_THREAD * TURNS


def _groups_per_second(kernel: Kernel, data: Buffer) -> float:
    def seconds(groups: int) -> float:
        start = time.perf_counter()
        kernel(data, groups=groups)
        data.device.queue.wait()
        return time.perf_counter() - start

    max_groups = min(data.device.limits["max_compute_workgroups_per_dimension"], 65_535)
    enough = max(MIN_SECONDS, MIN_ROUND_TRIPS * min(seconds(1), seconds(1)))
    groups = min(FIRST_GROUPS, max_groups)
    while (taken := min(seconds(groups), seconds(groups))) < enough and groups < max_groups:
        groups = min(groups * GROWTH, max_groups)
    return groups / taken
