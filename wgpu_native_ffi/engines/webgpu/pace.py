"""Whether a GPU is fast enough at int8 for codes to pay."""

from __future__ import annotations

import time
from weakref import WeakKeyDictionary

import numpy as np

from ...gpu.device import Device
from ...gpu.internal import queue_of
from . import shaders
from .tuning import THREADS, Hardware

# Without an instruction for it, a dot product of four codes takes as long as eight multiply-adds or more.
SLOWEST_DOT = 3.0
CHAINS = 16  # As in shaders/pace.wgsl

_is_fast: WeakKeyDictionary[Device, bool] = WeakKeyDictionary()


def is_fast(device: Device, hardware: Hardware) -> bool:
    """No feature says whether a GPU has the instruction or the library imitates it, so it is timed, once."""
    if device not in _is_fast:
        _is_fast[device] = device.info.is_hardware and dot_cost(device, hardware) < SLOWEST_DOT
    return _is_fast[device]


def dot_cost(device: Device, hardware: Hardware) -> float:
    """The time of a dot product of four codes, in float32 multiply-adds."""
    turns = 256
    groups = min(hardware.submission_work // (16 * turns * CHAINS * 4 * THREADS) or 1, hardware.groups)
    times: dict[bool, list[float]] = {False: [], True: []}
    with device.zeros(THREADS) as out:
        for int8 in [*times] * 4:
            kernel = shaders.kernel(device, "pace", INT8=int8, HALF=False)
            queue_of(device).wait()
            start = time.perf_counter()
            kernel(np.uint32(turns), out, groups=groups)
            queue_of(device).wait()
            times[int8].append(time.perf_counter() - start)
    return min(times[True]) / min(times[False])
