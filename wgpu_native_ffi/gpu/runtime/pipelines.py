"""Makes shader modules, pipelines and bind groups through the native calls.

The context owns every handle that is made here. Layouts are cached, and last as long as the device. A
pipeline is released once its `Pipeline` is garbage-collected. The caller releases modules and bind groups.

Callers hold the device's lock. The exception is a device whose `Context.compiles_unlocked` is true: there
`create_pipeline` and `compile_pipeline` are called without the lock, and take it only for their quick steps.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ...errors import InputError, ShaderError, ValidationError
from ...native import ffi, lib
from ...native.structs import new
from .context import Context
from .resources import WORD_BYTES, Block, NativeSampler, Resource, Span, TextureView

_NULL = ffi.NULL


class BindingSlot(NamedTuple):
    """Declares one binding of a pipeline, at ``@group(group) @binding(number)``.

    ``member`` names the member of ``WGPUBindGroupLayoutEntry`` for this kind of binding, such as "buffer".
    ``fields`` are that member's values, after its ``nextInChain``.

    *Immediate data* is a small value that travels in the commands and needs no buffer. Its slot has None as
    its group, and its size in bytes as its number.
    """

    group: int | None
    number: int
    member: str = ""
    fields: tuple[int, ...] = ()

    @staticmethod
    def storage(number: int, is_writable: bool = True) -> BindingSlot:
        """Return the slot of a storage buffer in group 0."""
        if is_writable:
            return BindingSlot(0, number, "buffer", (lib.WGPUBufferBindingType_Storage,))
        return BindingSlot(0, number, "buffer", (lib.WGPUBufferBindingType_ReadOnlyStorage,))


class GroupLayout(NamedTuple):
    """The layout of one of a pipeline's bind groups."""

    handle: Any  # The ``WGPUBindGroupLayout``.
    binding_numbers: tuple[int, ...]
    positions: tuple[int, ...]  # For each binding, the position of its resource among a dispatch's resources.


@dataclass(frozen=True, eq=False)
class Pipeline:
    """A compiled entry point. Its native pipeline is released once this object is garbage-collected."""

    name: str
    handle: Any
    groups: tuple[GroupLayout, ...]
    immediate_position: int | None  # The position of the immediate data among a dispatch's resources, if any.


def create_module(context: Context, wgsl: str, trusted: bool = False) -> Any:
    """Compile WGSL to a ``WGPUShaderModule``. A ``trusted`` module has no run-time checks."""
    try:
        descriptor = new("WGPUShaderModuleDescriptor", nextInChain=new("WGPUShaderSourceWGSL", code=wgsl))
    except InputError as error:
        raise ShaderError(str(error)) from None

    if trusted:
        checks = lib.WGPUShaderRuntimeChecks_None
        handle = context.calls.wgpuDeviceCreateShaderModuleTrusted(context.device, descriptor, checks)
    else:
        handle = context.calls.wgpuDeviceCreateShaderModule(context.device, descriptor)
    return context.own_checked(handle, lib.wgpuShaderModuleRelease, ShaderError)


def create_pipeline(
    context: Context,
    module: Any,
    entry_point: str,
    constants: Mapping[str, float],
    slots: Sequence[BindingSlot],
    label: str | None = None,
) -> Pipeline:
    """Compile one entry point of a ``WGPUShaderModule``, with these values for its overrides.

    A dispatch of the pipeline has one resource for each slot, in the same order.
    """
    group_count = max((slot.group + 1 for slot in slots if slot.group is not None), default=0)
    immediate_position = next((i for i, slot in enumerate(slots) if slot.group is None), None)
    immediate_bytes = 0 if immediate_position is None else slots[immediate_position].number
    with context.lock:
        context.require_usable()
        groups = tuple(_get_group_layout(context, slots, group) for group in range(group_count))
        layout = _get_pipeline_layout(context, groups, immediate_bytes)

    name = label or entry_point
    constant_entries = [{"key": key, "value": value} for key, value in constants.items()]
    compute = {"module": module, "entryPoint": entry_point, "constants": constant_entries}
    descriptor = new("WGPUComputePipelineDescriptor", label=name, layout=layout, compute=compute)
    make_handle = partial(context.calls.wgpuDeviceCreateComputePipeline, context.device, descriptor)
    handle = context.create_unlocked(make_handle, lib.wgpuComputePipelineRelease, ShaderError)

    pipeline = Pipeline(name, handle, groups, immediate_position)
    context.watch(pipeline, context.release, handle)
    return pipeline


def compile_pipeline(
    context: Context,
    wgsl: str,
    entry_point: str,
    constants: Mapping[str, float],
    slots: Sequence[BindingSlot],
    trusted: bool = False,
    label: str | None = None,
) -> Pipeline:
    """Compile WGSL straight to a pipeline, by way of a module that is released afterwards."""
    with context.lock:
        context.require_usable()
        module = create_module(context, wgsl, trusted)
    try:
        return create_pipeline(context, module, entry_point, constants, slots, label)
    finally:
        with context.lock:
            context.release(module)


def _get_group_layout(context: Context, slots: Sequence[BindingSlot], group: int) -> GroupLayout:
    """Return the layout of the slots in one group, from the device's cache if possible.

    Equal bindings get the same native layout, so that a pass can leave a bind group in place between kernels.
    """
    positions = tuple(i for i, slot in enumerate(slots) if slot.group == group)
    group_slots = [slots[i] for i in positions]
    bindings = [(slot.number, slot.member, slot.fields) for slot in group_slots]

    key = ("group", *bindings)
    if key not in context.cache:
        entries = [
            {"binding": number, "visibility": lib.WGPUShaderStage_Compute, member: (_NULL, *fields)}
            for number, member, fields in bindings
        ]
        descriptor = new("WGPUBindGroupLayoutDescriptor", entries=entries)
        handle = context.calls.wgpuDeviceCreateBindGroupLayout(context.device, descriptor)
        context.cache[key] = context.own_checked(handle, lib.wgpuBindGroupLayoutRelease, ShaderError)

    binding_numbers = tuple(slot.number for slot in group_slots)
    return GroupLayout(context.cache[key], binding_numbers, positions)


def _get_pipeline_layout(context: Context, groups: tuple[GroupLayout, ...], immediate_bytes: int) -> Any:
    """Return the ``WGPUPipelineLayout`` for these groups, from the device's cache if possible."""
    group_handles = [group.handle for group in groups]
    key = ("pipeline", immediate_bytes, *group_handles)
    if key not in context.cache:
        descriptor = new(
            "WGPUPipelineLayoutDescriptor", bindGroupLayouts=group_handles, immediateSize=immediate_bytes
        )
        handle = context.calls.wgpuDeviceCreatePipelineLayout(context.device, descriptor)
        context.cache[key] = context.own_checked(handle, lib.wgpuPipelineLayoutRelease, ShaderError)
    return context.cache[key]


def create_bind_group(context: Context, group: GroupLayout, resources: Sequence[Resource]) -> Any:
    """Create a ``WGPUBindGroup``, with one resource for each of the group's bindings.

    The caller has checked that the resources are open, and has replaced small values by their spans.
    """
    texture_views: list[Any] = []
    try:
        entries = [
            _make_entry(context, number, resource, texture_views)
            for number, resource in zip(group.binding_numbers, resources, strict=True)
        ]
        entry_array = ffi.new("WGPUBindGroupEntry[]", entries)
        descriptor = ffi.new("WGPUBindGroupDescriptor *")
        descriptor.layout = group.handle
        descriptor.entries = entry_array
        descriptor.entryCount = len(entry_array)
        handle = context.calls.wgpuDeviceCreateBindGroup(context.device, descriptor)
        return context.own_checked(handle, lib.wgpuBindGroupRelease)
    finally:
        for view in texture_views:  # The bind group keeps its own references to the views.
            context.release(view)


def _make_entry(
    context: Context, number: int, resource: Resource, texture_views: list[Any]
) -> tuple[Any, ...]:
    """Return a ``WGPUBindGroupEntry``'s fields: nextInChain, binding, buffer, offset, size, sampler and view.

    A texture needs a new native view. That is appended to ``texture_views``, for the caller to release.
    """
    if isinstance(resource, Span):
        return _NULL, number, resource.block.handle, resource.offset, resource.nbytes
    if isinstance(resource, NativeSampler):
        return _NULL, number, _NULL, 0, 0, resource.handle

    assert isinstance(resource, TextureView)
    descriptor = ffi.new("WGPUTextureViewDescriptor *", {"dimension": resource.dimension})
    descriptor.baseMipLevel = resource.first_level
    descriptor.mipLevelCount = resource.level_count
    descriptor.arrayLayerCount = lib.WGPU_ARRAY_LAYER_COUNT_UNDEFINED
    view = context.calls.wgpuTextureCreateView(resource.block.handle, descriptor)
    texture_views.append(context.own_checked(view, lib.wgpuTextureViewRelease))
    return _NULL, number, _NULL, 0, 0, _NULL, view


def require_bindable(context: Context, block: Block) -> None:
    """Raise if a host's buffer is destroyed or another device's, as a later submission could then abort.

    The test is to bind the buffer's first word, which reports those faults as ordinary errors.
    """
    group = _get_group_layout(context, [BindingSlot.storage(0, is_writable=False)], 0)
    try:
        bind_group = create_bind_group(context, group, [Span(block, 0, WORD_BYTES)])
        context.release(bind_group)
    except ValidationError as error:
        raise ValidationError(f"The buffer is destroyed, invalid or another device's. {error}") from None
