"""Plans the Euclidean norms of arrays and buffers. plans.py says what a planner is."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.blocks import block_indices, split_slices
from .._util.sizes import ceil_div
from ..gpu.buffer import Buffer
from ..gpu.internal import span_of
from . import ops
from .engine import ArrayOrBuffer
from .plans import OperationPlan
from .staging import is_float32_buffer, max_staged_values, read, stage

# The norm of a row with more values than this is taken in pieces, so that a few long rows still fill the GPU.
MAX_PIECE_VALUES = 4096


def plan_norms(plan: OperationPlan, out: ArrayOrBuffer, vectors: ArrayOrBuffer) -> None:
    """Compute norms along the last axis. The arguments are both arrays or both buffers."""
    if isinstance(vectors, Buffer) and isinstance(out, Buffer):
        _plan_buffer_norms(plan, vectors, out)
    else:
        _plan_array_norms(plan, np.asarray(vectors), np.asarray(out))


def _plan_buffer_norms(plan: OperationPlan, vectors: Buffer, out: Buffer) -> None:
    """Compute the norms of a buffer. A float16 one is staged as float32, some rows at a time."""
    if is_float32_buffer(vectors):
        _plan_float32_norms(plan, vectors, out)
        return

    count = math.prod(out.shape)
    dim = vectors.shape[-1]
    max_rows = max(max_staged_values(plan) // dim, 1)
    for part in split_slices(count, max_rows):
        with stage(plan, vectors.reshape((count, dim)).view(part.start, part.stop)) as source:
            _plan_float32_norms(plan, source, out.reshape(count).view(part.start, part.stop))


def _plan_array_norms(plan: OperationPlan, vectors: NDArray[Any], out: NDArray[Any]) -> None:
    """Compute the norms of an array. If a row is too long to stage, combine the norms of its slices."""
    max_values = max_staged_values(plan) // 2  # The result is staged too.
    for index in block_indices(vectors, max_values, whole_rows=True):
        norms = np.float64(0)
        for columns in split_slices(vectors.shape[-1], max_values):
            block = vectors[index][..., columns]
            with stage(plan, block) as source, plan.scratch(block.shape[:-1]) as target:
                _plan_float32_norms(plan, source, target)
                norms = np.hypot(norms, read(plan, target), dtype=np.float64)
        out[index] = norms


def _plan_float32_norms(plan: OperationPlan, vectors: Buffer, out: Buffer) -> None:
    """Compute the norms of a float32 buffer. A long row's norm is the norm of its pieces' norms."""
    dim = vectors.shape[-1]
    piece = min(dim, MAX_PIECE_VALUES, plan.gpu.max_window_bytes // 4)
    if piece == dim:
        ops.norms(plan, span_of(vectors), dim, span_of(out))
        return

    with plan.scratch((*vectors.shape[:-1], ceil_div(dim, piece))) as piece_norms:
        ops.norms(plan, span_of(vectors), dim, span_of(piece_norms), piece)
        _plan_float32_norms(plan, piece_norms, out)
