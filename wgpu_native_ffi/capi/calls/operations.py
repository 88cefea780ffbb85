"""The C API's array operations: norms, pairwise scores, and conversions between float32 and float16."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ... import compute
from ...compute.engine import ArrayOrBuffer
from ..pointers import FLOAT32, METRICS, decode_enum
from .devices import devices, wait_for
from .matrices import BorrowedMatrices, copy_result


def _run_operation(
    operation: Callable[..., ArrayOrBuffer],
    device_handle: Any,
    *,
    inputs: dict[str, Any],
    output_name: str,
    output: Any,
    output_shape: Callable[..., tuple[int, int]],
    output_dtype: np.dtype[Any] = FLOAT32,
    **keywords: Any,
) -> None:
    """Run a function of `compute`, copy its result to the wn_output ``output``, and wait for the device.

    ``inputs`` has the wn_input structs by their C names, in the order that ``operation`` takes them.
    ``output_shape`` computes the result's shape from the operands, so that the output is checked first.
    """
    device = devices[device_handle]
    with BorrowedMatrices(device) as matrices:
        operands = [matrices.view_input(name, struct) for name, struct in inputs.items()]
        rows, columns = output_shape(*operands)
        destination = matrices.view_output(output_name, output, rows, columns, output_dtype)

        result = operation(*operands, device=device, **keywords)
        if not isinstance(result, np.ndarray):
            matrices.enter_context(result)  # A result on the GPU is closed at the end of the call.
        copy_result(destination, result)
        wait_for(device)


def norms(device_handle: Any, vectors: Any, norms_out: Any) -> None:
    _run_operation(
        compute.norms,
        device_handle,
        inputs={"vectors": vectors},
        output_name="norms",
        output=norms_out,
        output_shape=lambda matrix: (len(matrix), 1),
    )


def pairwise_scores(device_handle: Any, queries: Any, vectors: Any, metric: int, scores_out: Any) -> None:
    _run_operation(
        compute.pairwise_scores,
        device_handle,
        inputs={"queries": queries, "vectors": vectors},
        output_name="scores",
        output=scores_out,
        output_shape=lambda query_matrix, vector_matrix: (len(query_matrix), len(vector_matrix)),
        metric=decode_enum("metric", metric, METRICS, "wn_metric"),
    )


def to_float16(device_handle: Any, values: Any, halves_out: Any) -> None:
    _run_operation(
        compute.to_float16,
        device_handle,
        inputs={"values": values},
        output_name="halves",
        output=halves_out,
        output_shape=lambda matrix: matrix.shape,
        output_dtype=np.dtype(np.float16),
    )


def to_float32(device_handle: Any, halves: Any, values_out: Any) -> None:
    _run_operation(
        compute.to_float32,
        device_handle,
        inputs={"halves": halves},
        output_name="values",
        output=values_out,
        output_shape=lambda matrix: matrix.shape,
    )
