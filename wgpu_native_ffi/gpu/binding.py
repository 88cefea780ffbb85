"""The one path from a kernel's arguments to a bind group."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ..errors import InputError, ValidationError
from ..native import ffi, lib
from ..sizes import round_up
from .buffer import Buffer, storable_dtype
from .memory import Span
from .queue import Queue

if TYPE_CHECKING:
    from .kernel import Binding, Kernel

Argument: TypeAlias = "Buffer | Span | np.generic | np.ndarray[Any, Any] | bytes | bytearray | None"

# A small value is copied at every call. Anything larger belongs in a Buffer.
LARGEST_VALUE = 65_536


def resolve(queue: Queue, kernel: Kernel, arguments: tuple[Argument, ...]) -> tuple[Span | bytes, ...]:
    """For each binding that the kernel uses, a checked span or a copy of a small value."""
    resolved: list[Span | bytes] = []
    for binding in kernel.bindings:
        argument = arguments[binding.number] if binding.number < len(arguments) else None
        try:
            if isinstance(argument, Buffer | Span):
                resolved.append(_checked_span(queue, argument, binding, queue.context.limits))
            else:
                resolved.append(_value_bytes(argument, binding))
        except (InputError, ValidationError) as error:
            raise type(error)(
                f"Argument {binding.number} ({binding.name}) of {kernel.name}: {error}"
            ) from None
    return tuple(resolved)


def _checked_span(queue: Queue, argument: Buffer | Span, binding: Binding, limits: Mapping[str, int]) -> Span:
    span = argument.words if isinstance(argument, Buffer) else argument
    alignment = limits[f"min_{binding.space}_buffer_offset_alignment"]
    if span is None or span.offset % alignment:
        raise ValidationError(
            f"a view that is bound must start at a multiple of {alignment} bytes on this device (256 "
            "suits all), and end at a multiple of 4. Bind the whole buffer and pass the offset as a value."
        )
    queue.require(span.block)
    limit = f"max_{binding.space}_buffer_binding_size"
    if span.nbytes > limits[limit]:
        raise ValidationError(f"{span.nbytes:,} bytes exceed {limit}, {limits[limit]:,}. Bind a view.")
    if span.nbytes:
        return span
    # An empty binding aborts the process. An empty buffer has one spare word to stand in.
    if isinstance(argument, Buffer) and argument.is_view:
        raise ValidationError("an empty view cannot be bound.")
    return span.part(0, 4)


def _value_bytes(argument: object, binding: Binding) -> bytes:
    if argument is None:
        raise InputError("it is missing.")
    if not isinstance(argument, np.generic | np.ndarray | bytes | bytearray):
        raise InputError(
            f"expected a Buffer, bytes or a NumPy value such as np.uint32(3), not {type(argument).__name__}."
        )
    size = len(argument) if isinstance(argument, bytes | bytearray) else argument.nbytes
    if not 0 < size <= LARGEST_VALUE:
        raise InputError(f"a value has 1 to {LARGEST_VALUE:,} bytes, not {size:,}. Upload it as a Buffer.")
    if not isinstance(argument, bytes | bytearray):
        argument = np.asarray(argument, storable_dtype(argument.dtype)).tobytes()
    # A uniform struct may end in padding, up to a multiple of 16.
    return bytes(argument).ljust(round_up(size, 16 if binding.space == "uniform" else 4), b"\0")


def bind(queue: Queue, kernel: Kernel, spans: list[Span]) -> Any:
    """A bind group, owned by the context. The caller holds the lock."""
    entries = ffi.new(
        "WGPUBindGroupEntry[]",
        [
            (ffi.NULL, binding.number, queue.require(block), offset, nbytes)
            for binding, (block, offset, nbytes) in zip(kernel.bindings, spans, strict=True)
        ],
    )
    descriptor = ffi.new("WGPUBindGroupDescriptor *")
    descriptor.layout, descriptor.entries, descriptor.entryCount = kernel.layout, entries, len(entries)
    group = lib.wgpuDeviceCreateBindGroup(queue.context.device, descriptor)
    return queue.context.create(group, lib.wgpuBindGroupRelease)
