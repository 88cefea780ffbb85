"""Array operations of any size. Arrays give arrays; if an operand is a Buffer, the result is one too.

Values are rounded to float32 first. NaN and infinity are not refused here: they spread, as in NumPy.
This layer knows nothing of search.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from .._util.arrays import real_array
from .._util.closing import closed_on_failure
from .._util.labels import column_names, require_same_columns
from ..errors import DimensionMismatchError, InputError
from .choice import DeviceChoice, choose_device, is_buffer
from .cpu import NumpyComputeEngine
from .engine import ComputeEngine, ComputeTuning, Data
from .metrics import Metric

if TYPE_CHECKING:
    from ..gpu.buffer import Buffer
    from ..gpu.device import Device

__all__ = ["matmul", "norms", "pairwise_scores", "to_float16", "to_float32"]


def norms(x: Any, *, device: DeviceChoice = None) -> Any:
    """The Euclidean length of each vector along the last axis.

    >>> wn.norms([[3, 4], [0, 2]], device="cpu").tolist()
    [5.0, 2.0]

    :param x: an array, or a float32 or float16 `Buffer`.
    :param device: as for `FlatIndex`. A Buffer stays on its own.
    :returns: float32 values: in a Buffer if ``x`` is one.
    """
    x = _operand("x", x)
    if not x.shape:
        raise DimensionMismatchError("x must be a vector or an array of them, not a single number.")
    return _compute(device, [x], x.shape[:-1], lambda engine, x, out: engine.norms(x, out))


def matmul(a: Any, b: Any, *, device: DeviceChoice = None) -> Any:
    """``a @ b``, for matrices and vectors.

    >>> wn.matmul([[1, 2], [3, 4]], [10, 1], device="cpu").tolist()
    [12.0, 34.0]

    :param a: of shape (m, k) or (k,); an array or a `Buffer`.
    :param b: of shape (k, n) or (k,).
    :param device: as for `norms`.
    :returns: float32 values: in a Buffer if either operand is one.
    :raises DimensionMismatchError: if the shapes do not fit.
    """
    a, b = _operand("a", a), _operand("b", b)
    if not (0 < len(a.shape) < 3 and 0 < len(b.shape) < 3 and a.shape[-1] == b.shape[0]):
        raise DimensionMismatchError(
            f"Shapes {a.shape} and {b.shape} are not (m, k) or (k,), and (k, n) or (k,)."
        )
    return _scores(a, b, Metric.DOT, device, by_columns=len(b.shape) == 2)


def pairwise_scores(
    queries: Any, vectors: Any, *, metric: str = "euclidean", device: DeviceChoice = None
) -> Any:
    """The score of each query with each vector: a row for each query. Either may be a single vector.

    >>> wn.pairwise_scores([[0, 0]], [[3, 4], [0, 1]], device="cpu").tolist()
    [[5.0, 1.0]]

    :param queries: an array or a `Buffer`.
    :param vectors: the same, with as many dimensions.
    :param metric: as for `FlatIndex`.
    :param device: as for `norms`.
    :returns: float32 scores: in a Buffer if either operand is one.
    :raises DimensionMismatchError: if the dimensions differ.
    """
    require_same_columns("queries", column_names(queries), column_names(vectors))
    chosen = Metric.named(metric)
    queries = _operand("queries", queries)
    vectors = _operand("vectors", vectors)
    if not (
        0 < len(queries.shape) < 3 and 0 < len(vectors.shape) < 3 and queries.shape[-1] == vectors.shape[-1]
    ):
        raise DimensionMismatchError(
            f"queries and vectors must have shapes (n, dim) or (dim,) with one dim, not {queries.shape} and "
            f"{vectors.shape}."
        )
    return _scores(queries, vectors, chosen, device, by_columns=False)


def to_float16(x: Any, *, device: DeviceChoice = None) -> Any:
    """Round to float16, exactly as NumPy does.

    :param x: an array, or a float32 `Buffer`.
    :param device: as for `norms`.
    :returns: float16 values: in a Buffer if ``x`` is one.
    """
    x = _operand("x", x)
    if is_buffer(x) and x.dtype != np.float32:
        raise InputError(f"A Buffer to convert to float16 must hold float32, not {x.dtype}.")
    if x.dtype.newbyteorder("=") != np.float32:
        # The GPU would need float32 first, and rounding twice can give another result.
        _engine_for(device, []).require_usable()
        device = "cpu"
    return _convert(x, np.float16, device)


def to_float32(halves: Any, *, device: DeviceChoice = None) -> Any:
    """Widen float16 values, or uint16 values as their bit patterns.

    >>> import numpy as np
    >>> wn.to_float32(np.array([0x3C00, 0xC100], np.uint16), device="cpu").tolist()
    [1.0, -2.5]

    :param halves: an array or a `Buffer`.
    :param device: as for `norms`.
    :returns: float32 values: in a Buffer if ``halves`` is one.
    """
    halves = halves if is_buffer(halves) else real_array("halves", halves)
    if halves.dtype.itemsize != 2 or halves.dtype.kind not in "fu":
        raise InputError(f"halves must hold float16, or uint16 as bit patterns, not {halves.dtype}.")
    if isinstance(halves, np.ndarray):
        halves = halves.view(np.dtype(np.float16).newbyteorder(halves.dtype.byteorder))
    return _convert(halves, np.float32, device)


def _convert(values: Data, dtype: DTypeLike, device: DeviceChoice) -> Any:
    return _compute(device, [values], values.shape, lambda engine, x, out: engine.convert(x, out), dtype)


def _scores(left: Data, right: Data, metric: Metric, device: DeviceChoice, by_columns: bool) -> Any:
    shape = left.shape[:-1] + (right.shape[1:] if by_columns else right.shape[:-1])

    def fill(engine: ComputeEngine, left: Data, right: Data, out: Data) -> None:
        left, right = (
            each if len(each.shape) == 2 else each.reshape((1, len(each))) for each in (left, right)
        )
        engine.scores(left, right, metric, out.reshape((len(left), right.shape[by_columns])), by_columns)

    return _compute(device, [left, right], shape, fill)


def _compute(
    device: DeviceChoice,
    operands: list[Data],
    shape: tuple[int, ...],
    fill: Callable[..., None],
    dtype: DTypeLike = np.float32,
) -> Any:
    """Choose the engine, make the result, and have ``fill(engine, *operands, result)`` fill it."""
    buffers = [each for each in operands if is_buffer(each)]
    engine = _engine_for(device, buffers)
    is_empty = not all(math.prod(each.shape) for each in operands)
    out: Data
    with np.errstate(all="ignore"), ExitStack() as stack:
        if buffers:
            out = _new_result(buffers[0].device, shape, dtype, is_empty)
            stack.enter_context(closed_on_failure(out))
        else:
            out = np.zeros(shape, dtype)
        if not is_empty:
            fill(engine, *operands, out)
    return out if buffers or shape else np.asarray(out)[()]


def _new_result(device: Device, shape: tuple[int, ...], dtype: DTypeLike, is_zero: bool) -> Buffer:
    from ..gpu.internal import pooled_buffer  # It loads wgpu-native, which the NumPy engine does without.

    return device.zeros(shape, dtype) if is_zero else pooled_buffer(device, shape, dtype)


def _engine_for(device: DeviceChoice, buffers: list[Buffer]) -> ComputeEngine:
    chosen = choose_device(device, *buffers)
    if isinstance(chosen, ComputeEngine):
        engine = chosen
    elif isinstance(chosen, str):
        engine = NumpyComputeEngine(ComputeTuning())
    else:
        from .webgpu import WebGpuComputeEngine  # This loads wgpu-native, which NumPy does without.

        engine = WebGpuComputeEngine(chosen, ComputeTuning())
    for buffer in buffers:
        buffer.handle  # noqa: B018 - It raises if the buffer is closed.
        if buffer.device is not engine.device:
            raise InputError(f"A Buffer is on {buffer.device!r}, so the work cannot run on another device.")
    return engine


def _operand(name: str, value: Any) -> Data:
    if not is_buffer(value):
        return real_array(name, value)
    if value.dtype not in (np.float32, np.float16):
        raise InputError(f"{name} must hold float32 or float16 if it is a Buffer, not {value.dtype}.")
    return value
