"""The self-test's checks of the parallel primitives. checks.py says what a check is."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from .. import compute
from ..errors import InputError
from ..gpu.device import Device
from .reference import TOLERANCE, MismatchError, require_close

LENGTH = 50_001  # This spans several tiles and two levels of a reduction, and fills the last of neither.
AWKWARD_FLOATS = (np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -1e-40)


def _draw_integers(random: Generator) -> NDArray[np.int32]:
    return random.integers(-(2**31), 2**31, LENGTH, np.int32)


def _draw_awkward_floats(random: Generator) -> NDArray[np.float32]:
    """Return floats with many ties, and with every kind of value that a comparison may treat differently."""
    choices = np.array([*AWKWARD_FLOATS, *random.standard_normal(500)], np.float32)
    return random.choice(choices, LENGTH)


def check_reductions(device: Device, random: Generator) -> None:
    integers = _draw_integers(random)
    require_close("sum of int32", compute.sum(device.upload(integers)), integers.sum(dtype=np.int32))

    for dtype in (np.float32, np.float16):
        matrix = random.standard_normal((1500, 33)).astype(dtype)
        buffer = device.upload(matrix)
        for axis in (None, 0, -1):
            label = f"{matrix.dtype}, axis {axis}"
            tolerance = TOLERANCE * np.abs(matrix).sum(axis, np.float64)
            sums = compute.sum(buffer, axis=axis)
            require_close(f"sum of {label}", sums, matrix.sum(axis, np.float64), tolerance)
            require_close(f"max of {label}", compute.max(buffer, axis=axis), matrix.max(axis))
            require_close(f"argmin of {label}", compute.argmin(buffer, axis=axis), matrix.argmin(axis))

    floats = _draw_awkward_floats(random)
    require_close("the first NaN", compute.argmax(device.upload(floats)), floats.argmax())


def check_scans(device: Device, random: Generator) -> None:
    integers = _draw_integers(random)
    buffer = device.upload(integers)
    require_close("cumsum of int32", compute.cumsum(buffer), integers.cumsum(dtype=np.int32))

    floats = random.random(LENGTH, np.float32)
    totals = floats.cumsum(dtype=np.float64)
    require_close("cumsum of float32", compute.cumsum(device.upload(floats)), totals, TOLERANCE * totals)

    condition = floats < 0.3
    require_close("compress", compute.compress(device.upload(condition), buffer), integers[condition])


def check_sorting(device: Device, random: Generator) -> None:
    integers = _draw_integers(random)
    require_close("sort", compute.sort(device.upload(integers)), np.sort(integers))
    floats = _draw_awkward_floats(random)
    require_close("argsort", compute.argsort(device.upload(floats)), floats.argsort(kind="stable"))


def check_indices(device: Device, random: Generator) -> None:
    rows = random.standard_normal((5000, 3), np.float32)
    buffer = device.upload(rows)
    for length in (100, len(rows)):  # Few bins are counted in workgroup memory, and many are not.
        indices = random.integers(0, length, LENGTH, np.int32)
        numbers = device.upload(indices)
        require_close("take", compute.take(buffer, numbers, axis=0), rows[indices])
        require_close("bincount", compute.bincount(numbers, length), np.bincount(indices, minlength=length))

    try:
        compute.take(buffer, device.upload([rows.size], np.int32)).read()
    except InputError:
        return
    raise MismatchError("an index out of range was not reported")


def check_elementwise(device: Device, random: Generator) -> None:
    floats = random.standard_normal(LENGTH, np.float32)
    result: Any = compute.elementwise("out = max(a + b, 0.0)")(a=device.upload(floats), b=1.0)
    require_close("max(a + b, 0)", result, np.maximum(floats + 1, 0), TOLERANCE)


def check_batched_matmul(device: Device, random: Generator) -> None:
    """Multiply small integers, whose products and sums are exact."""
    left = random.integers(-9, 10, (5, 7, 33)).astype(np.float32)
    right = random.integers(-9, 10, (5, 40, 33)).astype(np.float32)
    product = compute.matmul(device.upload(left), device.upload(right), transpose_b=True)
    require_close("a @ b.T", product, left @ right.transpose(0, 2, 1))
