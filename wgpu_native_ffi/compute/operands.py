"""Checks the Buffers, the ``out`` and the ``sequence`` of an operation, and allocates its result."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._util.closing import close_on_failure
from ..errors import DimensionMismatchError, InputError
from ..gpu.buffer import Buffer, require_open
from ..gpu.device import Device
from ..gpu.internal import pooled_buffer, require_sequence_of, span_of
from ..gpu.sequence import Sequence


def require_buffer(name: str, value: Any, dtypes: Collection[np.dtype[Any]] = ()) -> None:
    """Raise unless the argument ``name`` is an open Buffer. If ``dtypes`` are given, it must have one."""
    if not isinstance(value, Buffer):
        raise InputError(
            f"{name} must be a Buffer, not {type(value).__name__}. Upload it with dev.upload, or use NumPy."
        )
    require_open(value)
    if dtypes and value.dtype not in dtypes:
        raise InputError(f"{name} must hold one of {', '.join(map(str, dtypes))}, not {value.dtype}.")


def common_device(buffers: Mapping[str, Buffer], sequence: Sequence | None) -> Device:
    """Return the device of the named ``buffers``. Raise unless they and any ``sequence`` all share it."""
    first_name, first = next(iter(buffers.items()))
    for name, buffer in buffers.items():
        if buffer.device is not first.device:
            raise InputError(f"{name} is on another device than {first_name}.")
    if sequence is not None:
        require_sequence_of(first.device, sequence)
    return first.device


def overlaps(first: Buffer, second: Buffer) -> bool:
    """Tell whether two buffers have a byte in common."""
    a = span_of(first)
    b = span_of(second)
    return a.block is b.block and max(a.offset, b.offset) < min(a.offset + a.nbytes, b.offset + b.nbytes)


@contextmanager
def result_buffer(
    inputs: Mapping[str, Buffer],
    shape: tuple[int, ...],
    dtype: DTypeLike,
    out: Buffer | None,
    sequence: Sequence | None,
    works_in_place: bool = False,
) -> Iterator[Buffer]:
    """Provide ``out`` once it is checked, or else a new buffer, which is closed if the ``with`` fails.

    ``out`` may not overlap the named ``inputs``, except that it may be one of them if ``works_in_place``.
    """
    if out is None:
        device = common_device(inputs, sequence)
        # A sequence's result can be read before the sequence has run, so it must not show old contents.
        result = (
            pooled_buffer(device, shape, np.dtype(dtype)) if sequence is None else device.zeros(shape, dtype)
        )
        with close_on_failure(result):
            yield result
        return

    require_buffer("out", out)
    common_device({**inputs, "out": out}, sequence)
    if out.dtype != dtype:
        raise InputError(f"out must hold {np.dtype(dtype)}, not {out.dtype}.")
    if out.shape != shape:
        raise DimensionMismatchError(f"out must have the shape {shape}, not {out.shape}.")
    for name, buffer in inputs.items():
        is_in_place = works_in_place and span_of(out) == span_of(buffer)
        if overlaps(out, buffer) and not is_in_place:
            raise InputError(f"out overlaps {name}, which would be overwritten while it is read.")
    yield out
