"""The WebGPU engine for the array operations.

Each operation is a planner, which plans.py runs as a job of the pool. The pool repeats a job if the GPU has
less memory than expected. The planners for norms and scores have modules of their own.
"""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from .._util.blocks import block_indices
from .._util.sizes import round_up
from ..gpu.buffer import VEC4_BYTES, Buffer
from ..gpu.device import Device
from ..gpu.internal import span_of
from ..gpu.sequence import Sequence
from . import ops, plans
from .engine import ArrayOrBuffer, ComputeEngine, ComputeTuning
from .gpu import Gpu
from .metrics import Metric
from .norm_plans import plan_norms
from .plans import OperationPlan
from .score_plans import plan_products, plan_scores
from .staging import max_staged_values, read, stage


class WebGpuComputeEngine(ComputeEngine):
    """Runs the array operations on a WebGPU device. It takes both arrays and buffers.

    Given a ``sequence``, it adds them to that instead, and takes only buffers.
    """

    def __init__(self, device: Device, tuning: ComputeTuning, sequence: Sequence | None = None) -> None:
        self.device = device
        self.gpu = Gpu(device, tuning)
        self._compute_tuning = tuning
        self._sequence = sequence

    def require_usable(self) -> None:
        self.gpu.require_usable()

    def convert(self, values: ArrayOrBuffer, out: ArrayOrBuffer) -> None:
        planner = _plan_buffer_conversion if isinstance(out, Buffer) else _plan_array_conversion
        self._run(planner, out, values)

    def norms(self, vectors: ArrayOrBuffer, out: ArrayOrBuffer) -> None:
        self._run(plan_norms, out, vectors)

    def scores(
        self,
        queries: ArrayOrBuffer,
        rows: ArrayOrBuffer,
        metric: Metric,
        out: ArrayOrBuffer,
        by_columns: bool = False,
    ) -> None:
        self._run(plan_scores, out, queries, rows, metric, by_columns)

    def products(self, a: ArrayOrBuffer, b: ArrayOrBuffer, out: ArrayOrBuffer, by_columns: bool) -> None:
        self._run(plan_products, out, a, b, by_columns)

    def _run(self, planner: plans.Planner, out: ArrayOrBuffer, *arguments: Any) -> None:
        plans.run(self.gpu.device, self._compute_tuning, planner, out, *arguments, sequence=self._sequence)


def _plan_array_conversion(plan: OperationPlan, out: NDArray[Any], values: NDArray[Any]) -> None:
    max_values = max_staged_values(plan) // 2  # The result is staged too.
    native_dtype = values.dtype.newbyteorder("=")
    for index in block_indices(values, max_values):
        block = values[index]
        with stage(plan, block, native_dtype) as source, plan.scratch(block.shape, out.dtype) as target:
            ops.convert(plan, source, target)
            out[index] = read(plan, target)


def _plan_buffer_conversion(plan: OperationPlan, out: Buffer, values: Buffer) -> None:
    if _has_whole_vec4s(out):
        ops.convert(plan, values, out)
        return
    with plan.scratch(out.shape, out.dtype) as result:
        ops.convert(plan, values, result)
        plan.copy_buffer(result, out)


def _has_whole_vec4s(buffer: Buffer) -> bool:
    """Tell whether a shader may write a buffer a vec4 at a time, without touching other data."""
    block, offset, nbytes = span_of(buffer)
    # A host's buffer has no allocation of ours, so whatever follows the data there is not padding.
    has_padding = not buffer.is_view and block.allocation.size >= round_up(nbytes, VEC4_BYTES)
    return offset % VEC4_BYTES == 0 and (nbytes % VEC4_BYTES == 0 or has_padding)
