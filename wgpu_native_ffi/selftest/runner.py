"""Running the checks, and noting which shaders they compile."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._util.shipped import RUNTIME_KERNELS, kernel_names, read_wgsl, stem
from ..compute import shaders
from ..errors import GpuError
from ..gpu.device import Device
from ..gpu.internal import queue_of
from .checks import CHECKS, Check
from .reference import MismatchError


class Outcome(NamedTuple):
    """``fault`` is None if the check passed."""

    name: str
    seconds: float
    fault: str | None


class SelfTest:
    """For a new device, which is of no use afterwards. ``variants`` has the WGSL of all that has run."""

    def __init__(self, device: Device) -> None:
        self._device = device
        # As if it were as slow as a software adapter, so that small inputs take the strategies of large ones
        queue_of(device).context.speed = None
        self.variants = {stem(name): read_wgsl(name) for name in RUNTIME_KERNELS}

    def run(self) -> Iterator[Outcome]:
        for name, check in CHECKS.items():
            start = time.perf_counter()
            fault = self._fault(check)
            yield Outcome(name, time.perf_counter() - start, fault)
        missing = sorted({*map(stem, kernel_names())} - {label.partition("-")[0] for label in self.variants})
        yield Outcome("every kernel has run", 0, f"not run: {', '.join(missing)}" if missing else None)

    def _fault(self, check: Check) -> str | None:
        try:
            with shaders.recorded(self.variants), np.errstate(all="ignore"):
                check(self._device, np.random.default_rng(0))
        except MismatchError as error:
            return str(error)
        except (GpuError, IndexError, ValueError) as error:  # NumPy raises these on a nonsensical result.
            return f"{type(error).__name__}: {error}"
        return None
