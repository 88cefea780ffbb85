"""Presents a device to the shipped kernels: the limits that shape their work, its memory and its queue.

*Work* is counted in multiply-adds. A desktop's watchdog resets a GPU on which one submission runs for too
long, so `Gpu.submission_work` limits the work in each submission.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._util.sizes import power_of_two_at_most, round_up
from ..errors import ValidationError
from ..gpu.buffer import Buffer
from ..gpu.device import Device
from ..gpu.internal import Scratch, Span, pooled_buffer, queue_of, write
from ..gpu.kernel import Kernel
from .engine import ComputeTuning

THREADS = 256  # The threads in a workgroup of every kernel that does not multiply tiles.

# A submission is sized to take this long at the GPU's arithmetic speed. Where memory is the bottleneck it
# takes up to a dozen times as long, which is still under half of what a desktop's watchdog allows.
SUBMISSION_SECONDS = 1 / 16
# The bounds of `Gpu.submission_work`, in multiply-adds. A software adapter, which has no watchdog and whose
# speed is not measured, gets the minimum. Submissions above the maximum would be no faster.
MIN_SUBMISSION_WORK = 5e8
MAX_SUBMISSION_WORK = 2.5e11

MAX_WORKSPACE_BYTES = 256 * 2**20  # The most bytes of scratch memory that one job plans with.
MAX_BINDING_BYTES = 2**31 - 1  # Shaders count vec4s in a u32, and some drivers count bytes in an i32.
MAX_GROUPS = 65_535  # The most workgroups along one axis of a grid. This is WebGPU's default limit.


class Gpu:
    """A device, with the limits and the operations that the shipped kernels need.

    Only this class and `Steps` use the ``queue``. The ``pool`` says how much memory is free. Call
    ``run_job(work, *arguments)`` around work that takes scratch memory: see `Pool.run_job`.
    """

    def __init__(self, device: Device, tuning: ComputeTuning) -> None:
        self.device = device
        self.queue = queue_of(device)
        self.pool = self.queue.pool
        self.receipt = self.queue.receipts.counter  # Where a kernel reports an index that is out of range
        self.run_job = self.pool.run_job
        # The kernels that have been used so far. The device has a cache too, but its lookups are slower.
        self.kernels: dict[object, Kernel] = {}

        context = self.queue.context
        self._context = context
        context.require_usable()
        self.lock = context.lock
        self.live_handle_ids = context.owned_ids
        self.compiles_unlocked = context.compiles_unlocked  # Whether shaders may compile without ``lock``.
        self.may_use_fxc = context.may_use_fxc if tuning.may_use_fxc is None else tuning.may_use_fxc

        limits = context.limits
        _require_sufficient_limits(limits)
        self.alignment = limits["min_storage_buffer_offset_alignment"]
        self.max_buffer_bytes = limits["max_buffer_size"]
        self.max_binding_bytes = max_binding_bytes_for(limits)
        # `window` pads a span back to an aligned start, and on to a whole word. A span of up to
        # ``max_window_bytes`` therefore fits a binding wherever it starts.
        max_padding_bytes = self.alignment + 4
        self.max_window_bytes = (self.max_binding_bytes - max_padding_bytes) // 8 * 8
        self.max_groups = min(limits["max_compute_workgroups_per_dimension"], MAX_GROUPS)
        self.workgroup_bytes = limits["max_compute_workgroup_storage_size"]
        self.submission_work = tuning.submission_work or _submission_work_for(context.speed)

    def require_usable(self) -> None:
        """Raise if the device is closed or lost, or was inherited through fork."""
        self._context.require_usable()

    def pooled_buffer(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Buffer:
        """Return a buffer with arbitrary contents, whose memory goes back to the pool when it is closed."""
        return pooled_buffer(self.device, (shape,) if isinstance(shape, int) else shape, np.dtype(dtype))

    def scratch(self, sizes: tuple[int, ...]) -> Scratch:
        """Return a context manager that borrows a span from the pool for each of the ``sizes`` in bytes."""
        return Scratch(self.pool, sizes)

    def write(self, span: Span, array: NDArray[Any]) -> None:
        """Write a contiguous array of whole 4-byte words at the start of ``span``."""
        write(self.queue, span.part(0, array.nbytes), array, array.dtype)

    def wait(self) -> None:
        """Wait until the work submitted so far is done."""
        self.queue.wait()

    @property
    def submissions(self) -> int:
        """The number of submissions that the device has had, from any caller."""
        return self.queue.submissions

    def throttle(self) -> None:
        """Wait until few submissions are in flight. Call this between the submissions of one long job."""
        self.queue.throttle()

    def window(self, span: Span, unit: int = 4) -> tuple[Span, int]:
        """Widen ``span`` to a *window*: a span with an aligned start and whole words, which can be bound.

        Return the window, and where ``span`` starts within it, counted in items of ``unit`` bytes.
        """
        padding = span.offset % self.alignment
        if padding % unit:
            raise ValidationError(
                f"A view must start at a multiple of {unit} bytes, not at byte {span.offset:,}."
            )
        return span.part(-padding, round_up(padding + span.nbytes, 4)), padding // unit

    def workspace_bytes(self, available: int | None = None) -> int:
        """Return how many bytes of scratch memory to plan with, out of those ``available`` in the pool."""
        if available is None:
            available = self.pool.available
        # The pool rounds sizes up, so the scratch memory may take twice as much as was planned.
        usable = min(available, self.max_buffer_bytes) // 2
        return min(power_of_two_at_most(usable), MAX_WORKSPACE_BYTES)


def max_binding_bytes_for(limits: Mapping[str, int]) -> int:
    """Return the size of the largest binding that our kernels use on a device with these limits."""
    return min(limits["max_storage_buffer_binding_size"], limits["max_buffer_size"], MAX_BINDING_BYTES)


def require_bindable(argument: Buffer | str, window: Span, max_bytes: int) -> None:
    """Raise if the window that binds an argument is too large. The message shows the Buffer, or its name."""
    if window.nbytes > max_bytes:
        raise ValidationError(
            f"{argument} needs a binding of {window.nbytes:,} bytes, but the limit on this device is "
            f"{max_bytes:,}. Work on it in parts."
        )


def _require_sufficient_limits(limits: Mapping[str, int]) -> None:
    """Raise ValidationError if one of a device's limits is too low for the shipped kernels."""
    alignment = limits["min_storage_buffer_offset_alignment"]
    minimums = {
        "max_compute_invocations_per_workgroup": THREADS,
        "max_compute_workgroup_size_x": THREADS,
        "max_compute_workgroup_storage_size": 16_384,
        "max_compute_workgroups_per_dimension": 1024,
        "max_storage_buffers_per_shader_stage": 8,
        "max_storage_buffer_binding_size": 4 * max(alignment, 256),
        "max_buffer_size": 65_536,
    }
    for name, minimum in minimums.items():
        if limits[name] < minimum:
            raise ValidationError(f"The kernels need {name} of at least {minimum:,}, not {limits[name]:,}.")


def _submission_work_for(speed: float | None) -> int:
    """Return the work for one submission. ``speed`` is in multiply-adds a second, or None if unmeasured."""
    work = 0 if speed is None else speed * SUBMISSION_SECONDS
    return int(min(max(work, MIN_SUBMISSION_WORK), MAX_SUBMISSION_WORK))
