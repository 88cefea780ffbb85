"""The one path from a kernel's arguments to its layout, bind group and grid."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..checks import whole_number
from ..errors import InputError, ShaderError, ValidationError
from ..native import ffi, lib
from ..sizes import round_up
from .buffer import Buffer, storable_dtype
from .runtime.queue import Queue
from .runtime.spans import Block, Span

Argument: TypeAlias = "Buffer | Span | np.generic | np.ndarray[Any, Any] | bytes | bytearray | None"
Groups: TypeAlias = "int | tuple[int, ...] | list[int]"

# A small value is copied at every call. Anything larger belongs in a Buffer.
LARGEST_VALUE = 65_536


class Binding(NamedTuple):
    """A buffer that an entry point uses. ``space`` is ``"uniform"`` or ``"storage"``."""

    number: int
    name: str
    space: str
    writable: bool
    has_64_bits: bool

    @property
    def native_type(self) -> int:
        storage = (
            lib.WGPUBufferBindingType_Storage if self.writable else lib.WGPUBufferBindingType_ReadOnlyStorage
        )
        return int(lib.WGPUBufferBindingType_Uniform if self.space == "uniform" else storage)


class Pipeline(NamedTuple):
    """A compiled entry point. The handles are valid while its `Kernel` lives."""

    name: str
    bindings: tuple[Binding, ...]
    layout: Any
    handle: Any


def layouts(queue: Queue, bindings: tuple[Binding, ...]) -> tuple[Any, Any]:
    """The bind group layout and the pipeline layout. The caller holds the lock.

    Kernels with the same bindings get the same ones, so a sequence can leave its bind group in place.
    """
    context = queue.context
    key = tuple((each.number, each.native_type) for each in bindings)
    if key not in queue.layouts:
        stage = lib.WGPUShaderStage_Compute
        entries = [{"binding": number, "visibility": stage, "buffer": {"type": kind}} for number, kind in key]
        array = ffi.new("WGPUBindGroupLayoutEntry[]", entries)
        descriptor = ffi.new("WGPUBindGroupLayoutDescriptor *", {"entryCount": len(key), "entries": array})
        group = context.calls.wgpuDeviceCreateBindGroupLayout(context.device, descriptor)
        groups = ffi.new(
            "WGPUBindGroupLayout[]", [context.create(group, lib.wgpuBindGroupLayoutRelease, ShaderError)]
        )
        descriptor = ffi.new(
            "WGPUPipelineLayoutDescriptor *", {"bindGroupLayoutCount": 1, "bindGroupLayouts": groups}
        )
        pipeline = context.calls.wgpuDeviceCreatePipelineLayout(context.device, descriptor)
        queue.layouts[key] = group, context.create(pipeline, lib.wgpuPipelineLayoutRelease, ShaderError)
    return queue.layouts[key]


def grid_of(queue: Queue, groups: Groups) -> tuple[int, ...]:
    """Three checked workgroup counts."""
    counts = groups if isinstance(groups, tuple | list) else (groups,)
    if not 1 <= len(counts) <= 3:
        raise InputError(f"groups is an integer or up to three of them, not {groups!r}.")
    most = queue.context.limits["max_compute_workgroups_per_dimension"]
    return (*[whole_number("Each of groups", count, 0, most) for count in counts], 1, 1)[:3]


def resolve(queue: Queue, kernel: Pipeline, arguments: tuple[Argument, ...]) -> tuple[Span | bytes, ...]:
    """For each binding that the kernel uses, a checked span or a copy of a small value."""
    resolved: list[Span | bytes] = []
    for binding in kernel.bindings:
        argument = arguments[binding.number] if binding.number < len(arguments) else None
        try:
            _check_width(getattr(argument, "dtype", None), binding)
            if isinstance(argument, (Buffer, Span)):
                resolved.append(_checked_span(queue, argument, binding, queue.context.limits))
            else:
                resolved.append(_value_bytes(argument, binding))
        except (InputError, ValidationError) as error:
            raise type(error)(
                f"Argument {binding.number} ({binding.name}) of {kernel.name}: {error}"
            ) from None
    return tuple(resolved)


def call_key(arguments: tuple[Argument, ...]) -> tuple[object, ...]:
    """Equal only for arguments that `resolve` alike, and quicker to make."""
    return tuple(
        [each.span if type(each) is Buffer and each.nbytes else _value_key(each) for each in arguments]
    )


def _value_key(argument: object) -> object:
    if isinstance(argument, np.generic | np.ndarray) and argument.nbytes <= LARGEST_VALUE:
        return argument.dtype, argument.tobytes()
    return argument if argument is None or type(argument) is bytes else object()


def check_aliasing(kernel: Pipeline, resources: tuple[Span | bytes, ...]) -> None:
    """The library reports this only once the commands are finished, and does not say which arguments."""
    first: dict[object, Binding] = {}
    for binding, resource in zip(kernel.bindings, resources, strict=True):
        other = first.setdefault(resource.block if isinstance(resource, Span) else binding, binding)
        if other.writable != binding.writable:
            raise ValidationError(
                f"{other.name} and {binding.name} of {kernel.name} are one buffer, which cannot be bound "
                "both read-only and read_write, even as separate views. Declare both read_write, or use "
                "two buffers."
            )


def _check_width(dtype: object, binding: Binding) -> None:
    """These are NumPy's defaults, so they come by accident and would be read as garbage."""
    if (
        isinstance(dtype, np.dtype)
        and dtype.itemsize == 8
        and dtype.kind in "fiu"
        and not binding.has_64_bits
    ):
        raise InputError(
            f"it holds {dtype}, but the binding has no 64-bit type. Use float32, int32 or uint32."
        )


def _checked_span(queue: Queue, argument: Buffer | Span, binding: Binding, limits: Mapping[str, int]) -> Span:
    span = argument.words if isinstance(argument, Buffer) else argument
    alignment = limits[f"min_{binding.space}_buffer_offset_alignment"]
    if span is None or span.offset % alignment:
        raise ValidationError(
            f"a view that is bound must start at a multiple of {alignment} bytes on this device (256 "
            "suits all), and end at a multiple of 4. Bind the whole buffer and pass the offset as a value."
        )
    queue.require(span.block)
    span.block.require_usage(binding.space.title())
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
    if binding.writable:
        raise InputError(f"it is read_write, so it must be a Buffer, not {type(argument).__name__}.")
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


def require_bindable(queue: Queue, block: Block) -> None:
    """Refuse a buffer that is destroyed or another device's. Otherwise a later submission could abort."""
    with queue.context.lock:
        queue.context.enter()
        bindings = (Binding(0, "buffer", "storage", False, False),)
        probe = Pipeline("probe", bindings, layouts(queue, bindings)[0], None)
        try:
            queue.context.release(bind(queue, probe, [Span(block, 0, 4)]))
        except ValidationError as error:
            raise ValidationError(f"The buffer is destroyed, invalid or another device's. {error}") from None


def bind(queue: Queue, kernel: Pipeline, spans: list[Span]) -> Any:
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
    group = queue.context.calls.wgpuDeviceCreateBindGroup(queue.context.device, descriptor)
    return queue.context.create(group, lib.wgpuBindGroupRelease)
