"""Run the self-test's checks, and record the shader variants that they use."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._util.shipped import RUNTIME_KERNELS, kernel_names, read_wgsl, shader_stem
from ..compute import shaders
from ..errors import GpuError
from ..gpu.device import Device
from ..gpu.internal import queue_of
from .checks import CHECKS, Check
from .reference import MismatchError


class Outcome(NamedTuple):
    """The result of one check. ``failure`` says what went wrong, and is None if the check passed."""

    name: str
    seconds: float
    failure: str | None


class SelfTest:
    """Runs every check on one device.

    The test discards the device's measured speed, so open a new device for it, and close that afterwards.
    ``variants`` has the WGSL of each shader variant that has run, by its label: the kernel's name, followed
    by a hyphen and its settings if it has any.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        # Some search strategies are chosen only for work that is large for the device's speed. Without a
        # speed the device counts as the slowest kind, so the checks' small inputs reach those strategies too.
        queue_of(device).context.speed = None
        # gpu/ runs these kernels itself, so `shaders.record_variants` does not see them.
        self.variants = {shader_stem(name): read_wgsl(name) for name in RUNTIME_KERNELS}

    def run(self) -> Iterator[Outcome]:
        """Yield each check's outcome as it ends, and then one that says whether every kernel has run."""
        for name, check in CHECKS.items():
            start = time.perf_counter()
            failure = self._run_check(check)
            yield Outcome(name, time.perf_counter() - start, failure)

        shipped_kernels = {shader_stem(name) for name in kernel_names()}
        used_kernels = {label.partition("-")[0] for label in self.variants}
        unused_kernels = sorted(shipped_kernels - used_kernels)
        failure = f"not run: {', '.join(unused_kernels)}" if unused_kernels else None
        yield Outcome("every kernel has run", 0, failure)

    def _run_check(self, check: Check) -> str | None:
        """Run one check, and return the description of its failure, or None if it passes."""
        try:
            with shaders.record_variants(self.variants), np.errstate(all="ignore"):
                check(self._device, np.random.default_rng(0))
        except MismatchError as error:
            return str(error)
        except (GpuError, IndexError, ValueError) as error:
            # NumPy raises IndexError or ValueError if a broken kernel returns nonsense, such as a wild id.
            return f"{type(error).__name__}: {error}"
        return None
