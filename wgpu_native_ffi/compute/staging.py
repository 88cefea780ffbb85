"""Brings the operands of the array operations to where a kernel can read them.

Kernels read only buffers. An array, or a buffer of the wrong dtype, is *staged*: copied into a plan's scratch
memory, a block at a time, so that operands of any size fit the memory budget.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..gpu.buffer import Buffer
from . import ops
from .engine import ArrayOrBuffer
from .plans import OperationPlan


def max_staged_values(plan: OperationPlan) -> int:
    """Return how many float32 values may be staged at once. They leave half the workspace for kernels."""
    return max(plan.gpu.workspace_bytes() // 8, 4)


def is_float32_buffer(data: ArrayOrBuffer) -> bool:
    """Return whether the kernels can read ``data`` where it is, without staging."""
    return isinstance(data, Buffer) and data.dtype == np.float32


@contextmanager
def stage(plan: OperationPlan, data: ArrayOrBuffer, dtype: DTypeLike = np.float32) -> Iterator[Buffer]:
    """Provide ``data`` as a buffer of ``dtype``, which is a temporary copy unless it already is one."""
    if not isinstance(data, Buffer):
        plan.flush()  # A write happens at once, so it would overtake the steps that are still in the plan.
        with plan.scratch(data.shape, dtype) as buffer:
            buffer.write(data)
            yield buffer
    elif data.dtype == dtype:
        yield data
    else:
        with plan.scratch(data.shape, dtype) as buffer:
            ops.convert(plan, data, buffer)
            yield buffer


def read(plan: OperationPlan, result: Buffer) -> NDArray[Any]:
    """Submit the plan's steps so far, and read their result."""
    plan.flush()
    return result.read()
