"""A device as the shipped kernels see it: the limits that shape their work, its memory and its queue."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._util.sizes import power_of_two_below, round_up
from ..errors import ValidationError
from ..gpu.buffer import Buffer
from ..gpu.device import Device
from ..gpu.internal import Scratch, Span, pooled_buffer, queue_of, write
from ..gpu.kernel import Kernel
from .engine import ComputeTuning

THREADS = 256  # In a workgroup of every kernel that is not a tile

# A submission has the multiply-adds that the GPU's arithmetic alone would do in this time. Where memory is
# the bottleneck it takes up to a dozen times as long, which is still under half of a desktop's watchdog.
SUBMISSION_SECONDS = 1 / 16
# More would be no faster. A software adapter, which has no watchdog and is not timed, gets the least.
MIN_SUBMISSION_WORK, MAX_SUBMISSION_WORK = 5e8, 2.5e11
MAX_WORKSPACE = 256 * 2**20


class Gpu:
    """Only this class and `Steps` use the ``queue``. The ``pool`` says how much memory is free.

    Call ``run_job(work, *arguments)`` around work that takes scratch memory: see `Pool.run_job`.
    """

    def __init__(self, device: Device, tuning: ComputeTuning) -> None:
        self.device = device
        self.queue = queue_of(device)
        self.pool = self.queue.pool
        self.run_job = self.pool.run_job
        self._context = context = self.queue.context
        limits = context.limits
        context.require_usable()
        self.kernels: dict[object, Kernel] = {}  # Those that it has used. The device's own cache is slower.
        self.alignment = limits["min_storage_buffer_offset_alignment"]
        self.buffer_bytes = limits["max_buffer_size"]
        needs = {
            "max_compute_invocations_per_workgroup": THREADS,
            "max_compute_workgroup_size_x": THREADS,
            "max_compute_workgroup_storage_size": 16_384,
            "max_compute_workgroups_per_dimension": 1024,
            "max_storage_buffers_per_shader_stage": 8,
            "max_storage_buffer_binding_size": 4 * max(self.alignment, 256),
            "max_buffer_size": 65_536,
        }
        for name, need in needs.items():
            if limits[name] < need:
                raise ValidationError(f"The kernels need {name} of at least {need:,}, not {limits[name]:,}.")
        # Shaders count vec4s in a u32, and some drivers count bytes in an i32.
        self.binding_bytes = min(limits["max_storage_buffer_binding_size"], self.buffer_bytes, 2**31 - 1)
        # What one binding can hold, wherever it starts
        self.window_bytes = (self.binding_bytes - self.alignment - 4) // 8 * 8
        self.max_groups = min(limits["max_compute_workgroups_per_dimension"], 65_535)
        self.workgroup_bytes = limits["max_compute_workgroup_storage_size"]
        work = min(max((context.speed or 0) * SUBMISSION_SECONDS, MIN_SUBMISSION_WORK), MAX_SUBMISSION_WORK)
        self.submission_work = tuning.submission_work or int(work)
        self.compiles_unlocked = context.compiles_unlocked
        self.lock = context.lock
        self.may_use_fxc = context.may_use_fxc if tuning.may_use_fxc is None else tuning.may_use_fxc

    def require_usable(self) -> None:
        self._context.require_usable()

    def pooled_buffer(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Buffer:
        """Return a buffer with any contents, whose memory goes back to the pool when it is closed."""
        return pooled_buffer(self.device, shape, dtype)

    def scratch(self, sizes: tuple[int, ...]) -> Scratch:
        return Scratch(self.pool, sizes)

    def write(self, span: Span, array: NDArray[Any]) -> None:
        """Write a contiguous array of whole words at the start of ``span``."""
        write(self.queue, span.part(0, array.nbytes), array, array.dtype)

    def wait(self) -> None:
        self.queue.wait()

    @property
    def submissions(self) -> int:
        """How many the device has had, from any caller."""
        return self.queue.submissions

    def throttle(self) -> None:
        """Wait until few submissions are in flight. Call this between those of one long job."""
        self.queue.throttle()

    def window(self, span: Span, unit: int = 4) -> tuple[Span, int]:
        """An aligned binding that holds ``span``, and how many ``unit``s of bytes into it that starts."""
        skip = span.offset % self.alignment
        return span.part(-skip, round_up(skip + span.nbytes, 4)), skip // unit

    def workspace(self, available: int | None = None) -> int:
        """The scratch memory to plan with. The pool rounds sizes up, so it may take twice as much."""
        available = self.pool.available if available is None else available
        return min(power_of_two_below(min(available, self.buffer_bytes) // 2), MAX_WORKSPACE)
