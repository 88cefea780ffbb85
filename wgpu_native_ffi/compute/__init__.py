"""The public array operations: norms, matrix products, pairwise scores and float16 conversions.

They take operands of any size. Arrays give an array, and if any operand is a Buffer, the result is a Buffer.
Values are rounded to float32 first. NaN and infinity are not refused here: they spread, as in NumPy.

This module checks the arguments and allocates the result. An *engine*, which is NumPy or a WebGPU device,
then fills the result. This layer knows nothing of search.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from .._util.arrays import as_real_array
from .._util.closing import close_on_failure
from .._util.labels import column_names, require_same_columns
from ..errors import DimensionMismatchError, InputError
from .choice import DeviceChoice, choose_device, is_buffer
from .cpu import NumpyComputeEngine
from .engine import ArrayOrBuffer, ComputeEngine, ComputeTuning
from .metrics import Metric

if TYPE_CHECKING:
    from ..gpu.buffer import Buffer
    from ..gpu.device import Device

__all__ = ["matmul", "norms", "pairwise_scores", "to_float16", "to_float32"]


def norms(x: Any, *, device: DeviceChoice = None) -> Any:
    """Compute the Euclidean length of each vector along the last axis.

    >>> wn.norms([[3, 4], [0, 2]], device="cpu").tolist()
    [5.0, 2.0]

    :param x: the vectors, as an array, or as a `Buffer` of float32 or float16.
    :param device: where to compute, as for `FlatIndex`. Work on a Buffer runs on that Buffer's device.
    :returns: the float32 norms, in a Buffer if ``x`` is one.
    """
    x = _checked_operand("x", x)
    if not x.shape:
        raise DimensionMismatchError("x must be a vector or an array of them, not a single number.")
    return _compute(device, [x], x.shape[:-1], lambda engine, x, out: engine.norms(x, out))


def matmul(a: Any, b: Any, *, device: DeviceChoice = None) -> Any:
    """Compute the product ``a @ b`` of matrices or vectors.

    >>> wn.matmul([[1, 2], [3, 4]], [10, 1], device="cpu").tolist()
    [12.0, 34.0]

    :param a: an array or a `Buffer`, of shape (m, k) or (k,).
    :param b: an array or a `Buffer`, of shape (k, n) or (k,).
    :param device: where to compute, as for `norms`.
    :returns: the float32 product, in a Buffer if either operand is one.
    :raises DimensionMismatchError: if the shapes cannot be multiplied.
    """
    a = _checked_operand("a", a)
    b = _checked_operand("b", b)
    if not (_is_vector_or_matrix(a) and _is_vector_or_matrix(b) and a.shape[-1] == b.shape[0]):
        raise DimensionMismatchError(
            f"Shapes {a.shape} and {b.shape} cannot be multiplied. "
            "a must have shape (m, k) or (k,), and b must have shape (k, n) or (k,)."
        )
    return _compute_scores(a, b, Metric.DOT, device, by_columns=len(b.shape) == 2)


def pairwise_scores(
    queries: Any, vectors: Any, *, metric: str = "euclidean", device: DeviceChoice = None
) -> Any:
    """Score each query against each vector.

    >>> wn.pairwise_scores([[0, 0]], [[3, 4], [0, 1]], device="cpu").tolist()
    [[5.0, 1.0]]

    :param queries: an array or a `Buffer`, of shape (m, dim), or (dim,) for a single query.
    :param vectors: an array or a `Buffer`, of shape (n, dim), or (dim,) for a single vector.
    :param metric: how to score a pair, as for `FlatIndex`.
    :param device: where to compute, as for `norms`.
    :returns: the float32 scores, with a row for each query, in a Buffer if either operand is one.
    :raises DimensionMismatchError: if the queries and the vectors differ in ``dim``.
    """
    require_same_columns("queries", column_names(queries), column_names(vectors))
    chosen_metric = Metric.from_name(metric)
    queries = _checked_operand("queries", queries)
    vectors = _checked_operand("vectors", vectors)
    have_valid_axes = _is_vector_or_matrix(queries) and _is_vector_or_matrix(vectors)
    if not have_valid_axes or queries.shape[-1] != vectors.shape[-1]:
        raise DimensionMismatchError(
            "queries and vectors must have shapes (n, dim) or (dim,) with the same dim, "
            f"not {queries.shape} and {vectors.shape}."
        )
    return _compute_scores(queries, vectors, chosen_metric, device, by_columns=False)


def to_float16(x: Any, *, device: DeviceChoice = None) -> Any:
    """Round values to float16, exactly as NumPy does.

    :param x: the values, as an array, or as a `Buffer` of float32.
    :param device: where to compute, as for `norms`.
    :returns: the float16 values, in a Buffer if ``x`` is one.
    """
    x = _checked_operand("x", x)
    if is_buffer(x) and x.dtype != np.float32:
        raise InputError(f"A Buffer to convert to float16 must hold float32, not {x.dtype}.")
    if x.dtype.newbyteorder("=") != np.float32:
        # The GPU would need float32 first, and rounding twice can give another result. So NumPy converts
        # other dtypes, but a bad ``device`` is still refused.
        _choose_engine(device, []).require_usable()
        device = "cpu"
    return _convert(x, np.float16, device)


def to_float32(halves: Any, *, device: DeviceChoice = None) -> Any:
    """Convert float16 values to float32.

    >>> import numpy as np
    >>> wn.to_float32(np.array([0x3C00, 0xC100], np.uint16), device="cpu").tolist()
    [1.0, -2.5]

    :param halves: an array or a `Buffer` that holds float16 values, or their bit patterns as uint16.
    :param device: where to compute, as for `norms`.
    :returns: the float32 values, in a Buffer if ``halves`` is one.
    """
    halves = halves if is_buffer(halves) else as_real_array("halves", halves)
    if halves.dtype.itemsize != 2 or halves.dtype.kind not in "fu":
        raise InputError(f"halves must hold float16, or uint16 as bit patterns, not {halves.dtype}.")
    if isinstance(halves, np.ndarray):
        float16_in_same_byte_order = np.dtype(np.float16).newbyteorder(halves.dtype.byteorder)
        halves = halves.view(float16_in_same_byte_order)
    return _convert(halves, np.float32, device)


def _convert(values: ArrayOrBuffer, dtype: DTypeLike, device: DeviceChoice) -> Any:
    return _compute(device, [values], values.shape, lambda engine, x, out: engine.convert(x, out), dtype)


def _compute_scores(
    left: ArrayOrBuffer, right: ArrayOrBuffer, metric: Metric, device: DeviceChoice, by_columns: bool
) -> Any:
    """Score each row of ``left`` against each row of ``right``, or each of its columns if ``by_columns``.

    An operand that is a single vector contributes no axis to the result.
    """
    right_axes = right.shape[1:] if by_columns else right.shape[:-1]
    shape = left.shape[:-1] + right_axes

    def fill(engine: ComputeEngine, left: ArrayOrBuffer, right: ArrayOrBuffer, out: ArrayOrBuffer) -> None:
        left = _as_matrix(left)
        right = _as_matrix(right)
        right_count = right.shape[1] if by_columns else right.shape[0]
        engine.scores(left, right, metric, out.reshape((len(left), right_count)), by_columns)

    return _compute(device, [left, right], shape, fill)


def _compute(
    device: DeviceChoice,
    operands: list[ArrayOrBuffer],
    shape: tuple[int, ...],
    fill: Callable[..., None],
    dtype: DTypeLike = np.float32,
) -> Any:
    """Choose the engine, allocate the result, and have ``fill(engine, *operands, result)`` fill it.

    If an operand is empty, ``fill`` is not called, and the result is all zeros.
    """
    buffers = [operand for operand in operands if is_buffer(operand)]
    engine = _choose_engine(device, buffers)
    has_empty_operand = any(math.prod(operand.shape) == 0 for operand in operands)

    out: ArrayOrBuffer
    with np.errstate(all="ignore"), ExitStack() as stack:
        if buffers:
            out = _new_result_buffer(buffers[0].device, shape, dtype, zeroed=has_empty_operand)
            stack.enter_context(close_on_failure(out))
        else:
            out = np.zeros(shape, dtype)
        if not has_empty_operand:
            fill(engine, *operands, out)

    if not buffers and not shape:
        return np.asarray(out)[()]  # As in NumPy, a result without axes is a scalar.
    return out


def _new_result_buffer(device: Device, shape: tuple[int, ...], dtype: DTypeLike, zeroed: bool) -> Buffer:
    # This import loads wgpu-native, which the NumPy engine must be able to do without.
    from ..gpu.internal import pooled_buffer

    return device.zeros(shape, dtype) if zeroed else pooled_buffer(device, shape, dtype)


def _choose_engine(device: DeviceChoice, buffers: list[Buffer]) -> ComputeEngine:
    """Return the engine that ``device`` asks for, and check that the ``buffers`` are open and are on it."""
    chosen = choose_device(device, *buffers)
    if isinstance(chosen, ComputeEngine):
        engine = chosen
    elif isinstance(chosen, str):
        engine = NumpyComputeEngine(ComputeTuning())
    else:
        # This import loads wgpu-native, which the NumPy engine must be able to do without.
        from .webgpu import WebGpuComputeEngine

        engine = WebGpuComputeEngine(chosen, ComputeTuning())

    for buffer in buffers:
        buffer.handle  # noqa: B018 - This property raises if the buffer is closed.
        if buffer.device is not engine.device:
            raise InputError(f"A Buffer is on {buffer.device!r}, so the work cannot run on another device.")
    return engine


def _checked_operand(name: str, value: Any) -> ArrayOrBuffer:
    """Return the argument ``name`` as an array of real numbers, or as a Buffer of float32 or float16."""
    if not is_buffer(value):
        return as_real_array(name, value)
    if value.dtype not in (np.float32, np.float16):
        raise InputError(f"{name} must hold float32 or float16 if it is a Buffer, not {value.dtype}.")
    return value


def _is_vector_or_matrix(operand: ArrayOrBuffer) -> bool:
    return len(operand.shape) in (1, 2)


def _as_matrix(operand: ArrayOrBuffer) -> ArrayOrBuffer:
    """Return a matrix as it is, and a vector as a matrix of one row."""
    return operand if len(operand.shape) == 2 else operand.reshape((1, len(operand)))
