"""Array operations and parallel primitives.

The array operations are norms, matrix products, pairwise scores and float16 conversions. They take operands
of any size. Arrays give an array, and if any operand is a Buffer, the result is a Buffer. Values are rounded
to float32 first. NaN and infinity are not refused here: they spread, as in NumPy. This module checks their
arguments and allocates the result. An *engine*, which is NumPy or a WebGPU device, then fills the result.

The primitives take only Buffers, and are in primitives.py and statements.py. They are imported on first use,
as the NumPy engine must work without wgpu-native. This layer knows nothing of search.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .._util.arrays import as_real_array
from .._util.checks import checked_bool
from .._util.labels import column_names, require_same_columns
from ..errors import DimensionMismatchError, InputError
from .choice import DeviceChoice, choose_device, is_buffer
from .cpu import NumpyComputeEngine
from .engine import ArrayOrBuffer, ComputeEngine, ComputeTuning
from .metrics import Metric

if TYPE_CHECKING:
    from ..gpu.buffer import Buffer
    from ..gpu.sequence import Sequence
    from .primitives import argmax, argmin, argsort, bincount, compress, cumsum, max, min, sort, sum, take
    from .statements import Elementwise, elementwise
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module_name = "statements" if name in ("Elementwise", "elementwise") else "primitives"
        value = getattr(import_module(f"{__name__}.{module_name}"), name)
        # Later uses skip this function. So this module cannot use the builtins `sum`, `min` and `max`.
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Elementwise",
    "argmax",
    "argmin",
    "argsort",
    "bincount",
    "compress",
    "cumsum",
    "elementwise",
    "matmul",
    "max",
    "min",
    "norms",
    "pairwise_scores",
    "sort",
    "sum",
    "take",
    "to_float16",
    "to_float32",
]


class _Call(NamedTuple):
    """The options that every array operation takes."""

    device: DeviceChoice
    out: Buffer | None
    sequence: Sequence | None


def norms(
    x: Any, *, device: DeviceChoice = None, out: Buffer | None = None, sequence: Sequence | None = None
) -> Any:
    """Compute the Euclidean length of each vector along the last axis.

    >>> wn.norms([[3, 4], [0, 2]], device="cpu").tolist()
    [5.0, 2.0]

    :param x: the vectors, as an array, or as a `Buffer` of float32 or float16.
    :param device: where to compute, as for `FlatIndex`. Work on a Buffer runs on that Buffer's device.
    :param out: a Buffer with the result's shape and dtype, to write to. The operands must be Buffers too.
    :param sequence: a `Sequence` to add the operation to, instead of submitting it. That too needs Buffers.
    :returns: the float32 norms, in a Buffer if ``x`` is one.
    """
    x = _checked_operand("x", x)
    if not x.shape:
        raise DimensionMismatchError("x must be a vector or an array of them, not a single number.")
    return _compute(
        _Call(device, out, sequence), {"x": x}, x.shape[:-1], lambda engine, x, out: engine.norms(x, out)
    )


def matmul(
    a: Any,
    b: Any,
    *,
    transpose_b: bool = False,
    device: DeviceChoice = None,
    out: Buffer | None = None,
    sequence: Sequence | None = None,
) -> Any:
    """Compute the product ``a @ b`` of vectors, matrices or batches of matrices, as NumPy does.

    >>> wn.matmul([[1, 2], [3, 4]], [10, 1], device="cpu").tolist()
    [12.0, 34.0]

    :param a: an array or a `Buffer`, of shape (k,), (m, k) or (batch, m, k).
    :param b: an array or a `Buffer`, of shape (k,), (k, n) or (batch, k, n).
    :param transpose_b: whether each matrix of ``b`` has the shape (n, k), and is to be transposed.
    :param device: where to compute, as for `norms`.
    :param out: a Buffer with the result's shape and dtype, to write to. The operands must be Buffers too.
    :param sequence: a `Sequence` to add the operation to, instead of submitting it. That too needs Buffers.
    :returns: the float32 product, in a Buffer if either operand is one.
    :raises DimensionMismatchError: if the shapes cannot be multiplied.
    """
    a = _checked_operand("a", a)
    b = _checked_operand("b", b)
    by_columns = not checked_bool("transpose_b", transpose_b) and len(b.shape) > 1
    _require_multipliable(a.shape, b.shape, by_columns)
    call = _Call(device, out, sequence)
    if len(b.shape) == 3:
        return _compute_products(call, a, b, by_columns)
    if len(a.shape) == 3 and not is_buffer(a) and not a.flags.c_contiguous:
        return _compute_products(call, a, b, by_columns)  # Viewing this batch as one matrix would copy it.
    return _compute_scores(call, {"a": a, "b": b}, Metric.DOT, by_columns)


def _require_multipliable(a: tuple[int, ...], b: tuple[int, ...], by_columns: bool) -> None:
    """Raise unless operands with the shapes ``a`` and ``b`` have a product."""
    have_valid_axes = 1 <= len(a) <= 3 and 1 <= len(b) <= 3
    batches = {shape[0] for shape in (a, b) if len(shape) == 3 and shape[0] != 1}
    if not have_valid_axes or a[-1] != b[-2 if by_columns else -1] or len(batches) > 1:
        raise DimensionMismatchError(
            f"Shapes {a} and {b} cannot be multiplied. a must have shape (k,), (m, k) or (batch, m, k), and "
            "b must have shape (k,), (k, n) or (batch, k, n). With transpose_b, b ends in (n, k)."
        )


def pairwise_scores(
    queries: Any,
    vectors: Any,
    *,
    metric: str = "euclidean",
    device: DeviceChoice = None,
    out: Buffer | None = None,
    sequence: Sequence | None = None,
) -> Any:
    """Score each query against each vector.

    >>> wn.pairwise_scores([[0, 0]], [[3, 4], [0, 1]], device="cpu").tolist()
    [[5.0, 1.0]]

    :param queries: an array or a `Buffer`, of shape (m, dim), or (dim,) for a single query.
    :param vectors: an array or a `Buffer`, of shape (n, dim), or (dim,) for a single vector.
    :param metric: how to score a pair, as for `FlatIndex`.
    :param device: where to compute, as for `norms`.
    :param out: a Buffer with the result's shape and dtype, to write to. The operands must be Buffers too.
    :param sequence: a `Sequence` to add the operation to, instead of submitting it. That too needs Buffers.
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
    return _compute_scores(
        _Call(device, out, sequence),
        {"queries": queries, "vectors": vectors},
        chosen_metric,
        by_columns=False,
    )


def to_float16(
    x: Any, *, device: DeviceChoice = None, out: Buffer | None = None, sequence: Sequence | None = None
) -> Any:
    """Round values to float16, exactly as NumPy does.

    :param x: the values, as an array, or as a `Buffer` of float32.
    :param device: where to compute, as for `norms`.
    :param out: a Buffer with the result's shape and dtype, to write to. The operands must be Buffers too.
    :param sequence: a `Sequence` to add the operation to, instead of submitting it. That too needs Buffers.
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
    return _convert(_Call(device, out, sequence), "x", x, np.float16)


def to_float32(
    halves: Any, *, device: DeviceChoice = None, out: Buffer | None = None, sequence: Sequence | None = None
) -> Any:
    """Convert float16 values to float32.

    >>> import numpy as np
    >>> wn.to_float32(np.array([0x3C00, 0xC100], np.uint16), device="cpu").tolist()
    [1.0, -2.5]

    :param halves: an array or a `Buffer` that holds float16 values, or their bit patterns as uint16.
    :param device: where to compute, as for `norms`.
    :param out: a Buffer with the result's shape and dtype, to write to. The operands must be Buffers too.
    :param sequence: a `Sequence` to add the operation to, instead of submitting it. That too needs Buffers.
    :returns: the float32 values, in a Buffer if ``halves`` is one.
    """
    halves = halves if is_buffer(halves) else as_real_array("halves", halves)
    if halves.dtype.itemsize != 2 or halves.dtype.kind not in "fu":
        raise InputError(f"halves must hold float16, or uint16 as bit patterns, not {halves.dtype}.")
    if isinstance(halves, np.ndarray):
        float16_in_same_byte_order = np.dtype(np.float16).newbyteorder(halves.dtype.byteorder)
        halves = halves.view(float16_in_same_byte_order)
    return _convert(_Call(device, out, sequence), "halves", halves, np.float32)


def _convert(call: _Call, name: str, values: ArrayOrBuffer, dtype: DTypeLike) -> Any:
    return _compute(call, {name: values}, values.shape, lambda engine, x, out: engine.convert(x, out), dtype)


def _compute_scores(call: _Call, operands: dict[str, ArrayOrBuffer], metric: Metric, by_columns: bool) -> Any:
    """Score each row of the left operand against each row of the right one, or each column if ``by_columns``.

    An operand that is a single vector contributes no axis to the result.
    """
    left, right = operands.values()
    right_axes = right.shape[1:] if by_columns else right.shape[:-1]

    def fill(engine: ComputeEngine, left: ArrayOrBuffer, right: ArrayOrBuffer, out: ArrayOrBuffer) -> None:
        left = _as_matrix(left)
        engine.scores(left, _as_matrix(right), metric, out.reshape((len(left), -1)), by_columns)

    return _compute(call, operands, left.shape[:-1] + right_axes, fill)


def _compute_products(call: _Call, a: ArrayOrBuffer, b: ArrayOrBuffer, by_columns: bool) -> Any:
    """Multiply batches of matrices. One of the operands may instead be a single matrix or a vector."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    b_axes = b.shape[-1:] if by_columns else b.shape[-2:-1]

    def fill(engine: ComputeEngine, a: ArrayOrBuffer, b: ArrayOrBuffer, out: ArrayOrBuffer) -> None:
        a = _as_batch(a)
        engine.products(a, _as_batch(b), out.reshape((*batch, a.shape[1], -1)), by_columns)

    return _compute(call, {"a": a, "b": b}, batch + a.shape[-2:-1] + b_axes, fill)


def _compute(
    call: _Call,
    operands: dict[str, ArrayOrBuffer],
    shape: tuple[int, ...],
    fill: Callable[..., None],
    dtype: DTypeLike = np.float32,
) -> Any:
    """Choose the engine, allocate the result, and have ``fill(engine, *operands, result)`` fill it.

    The ``operands`` are given by name. If one is empty, ``fill`` is not called, and the result is all zeros.
    """
    buffers = {name: operand for name, operand in operands.items() if is_buffer(operand)}
    if len(buffers) < len(operands) and (call.out is not None or call.sequence is not None):
        raise InputError(
            "With out= or sequence=, every operand must be a Buffer. Upload them with dev.upload."
        )
    engine = _choose_engine(call.device, list(buffers.values()))
    has_empty_operand = any(math.prod(operand.shape) == 0 for operand in operands.values())

    if not buffers:
        array = np.zeros(shape, dtype)
        if not has_empty_operand:
            with np.errstate(all="ignore"):
                fill(engine, *operands.values(), array)
        return array if shape else array[()]  # As in NumPy, a result without axes is a scalar.

    # These imports load wgpu-native, which the NumPy engine must be able to do without.
    from .operands import result_buffer
    from .webgpu import WebGpuComputeEngine

    with np.errstate(all="ignore"), result_buffer(buffers, shape, dtype, call.out, call.sequence) as out:
        if call.sequence is not None:
            engine = WebGpuComputeEngine(out.device, ComputeTuning(), call.sequence)
        if not has_empty_operand:
            fill(engine, *operands.values(), out)
        elif call.sequence is None:
            out.clear()
        else:
            call.sequence.clear(out)
    return out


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
    """Return an operand as one matrix with all its rows. A vector is a single row."""
    return operand if len(operand.shape) == 2 else operand.reshape((-1, operand.shape[-1]))


def _as_batch(operand: ArrayOrBuffer) -> ArrayOrBuffer:
    """Return an operand with three axes, by adding leading axes of length 1."""
    return operand.reshape((1, 1, *operand.shape)[-3:])
