"""A device as the engine sees it: the limits that shape the work."""

from __future__ import annotations

from collections.abc import Callable

from ..._util.sizes import power_of_two_below, round_up
from ...errors import ValidationError
from ...gpu.device import Device
from ...gpu.internal import Span, queue_of
from ...gpu.kernel import Kernel
from ..tuning import EngineTuning

THREADS = 256  # In a workgroup of every kernel that is not a tile

# A submission has the multiply-adds that the GPU's arithmetic alone would do in this time. Where memory is
# the bottleneck it takes up to a dozen times as long, which is still under half of a desktop's watchdog.
SUBMISSION_SECONDS = 1 / 16
# More would be no faster. A software adapter, which has no watchdog and is not timed, gets the least.
MIN_SUBMISSION_WORK, MAX_SUBMISSION_WORK = 5e8, 2.5e11
MAX_WORKSPACE = 256 * 2**20


class Gpu:
    """``trace`` is told of each pass of a search over the rows: its strategy's name, and how many queries."""

    trace: Callable[[str, int], None] | None = None

    def __init__(self, device: Device, tuning: EngineTuning) -> None:
        self.device, self.tuning, self.queue = device, tuning, queue_of(device)
        self.pool, context, limits = self.queue.pool, self.queue.context, self.queue.context.limits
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
        self.may_use_fxc = context.may_use_fxc if tuning.may_use_fxc is None else tuning.may_use_fxc

    def window(self, span: Span, unit: int = 4) -> tuple[Span, int]:
        """An aligned binding that holds ``span``, and how many ``unit``s of bytes into it that starts."""
        skip = span.offset % self.alignment
        return span.part(-skip, round_up(skip + span.nbytes, 4)), skip // unit

    def workspace(self, available: int | None = None) -> int:
        """The scratch memory to plan with. The pool rounds sizes up, so it may take twice as much."""
        available = self.pool.available if available is None else available
        return min(power_of_two_below(min(available, self.buffer_bytes) // 2), MAX_WORKSPACE)
