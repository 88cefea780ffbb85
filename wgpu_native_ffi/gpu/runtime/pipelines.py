"""The native calls that make shader modules, pipelines and bind groups.

Callers hold the device's lock, except that where `Context.compiles_unlocked`, making a pipeline needs none.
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
from .resources import Block, NativeSampler, Resource, Span, TextureView

_NULL = ffi.NULL


class Slot(NamedTuple):
    """One binding of a pipeline: a ``member`` of ``WGPUBindGroupLayoutEntry``, and that member's fields.

    Immediate data has no group, and its size as its number.
    """

    group: int | None
    number: int
    member: str = ""
    fields: tuple[int, ...] = ()

    @staticmethod
    def storage(number: int, is_writable: bool = True) -> Slot:
        kinds = lib.WGPUBufferBindingType_ReadOnlyStorage, lib.WGPUBufferBindingType_Storage
        return Slot(0, number, "buffer", (kinds[is_writable],))


class Group(NamedTuple):
    """A bind group's layout and binding numbers, and which of a dispatch's resources it takes."""

    layout: Any
    numbers: tuple[int, ...]
    positions: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Pipeline:
    """A compiled entry point, released when dropped. ``immediate`` is the position of that resource."""

    name: str
    handle: Any
    groups: tuple[Group, ...]
    immediate: int | None


def create_module(context: Context, wgsl: str, trusted: bool = False) -> Any:
    """A ``WGPUShaderModule`` that the context owns."""
    try:
        descriptor = new("WGPUShaderModuleDescriptor", nextInChain=new("WGPUShaderSourceWGSL", code=wgsl))
    except InputError as error:
        raise ShaderError(str(error)) from None
    if trusted:
        checks = lib.WGPUShaderRuntimeChecks_None
        handle = context.calls.wgpuDeviceCreateShaderModuleTrusted(context.device, descriptor, checks)
    else:
        handle = context.calls.wgpuDeviceCreateShaderModule(context.device, descriptor)
    return context.create(handle, lib.wgpuShaderModuleRelease, ShaderError)


def create_pipeline(
    context: Context,
    module: Any,
    name: str,
    constants: Mapping[str, float],
    slots: Sequence[Slot],
    label: str | None = None,
) -> Pipeline:
    """``module`` is a ``WGPUShaderModule``, and a dispatch has one resource for each slot."""
    count = max((each.group + 1 for each in slots if each.group is not None), default=0)
    immediate = next((i for i, each in enumerate(slots) if each.group is None), None)
    with context.lock:
        context.require_usable()
        groups = tuple(_group(context, slots, group) for group in range(count))
        layout = _pipeline_layout(context, groups, 0 if immediate is None else slots[immediate].number)
    entries = [{"key": key, "value": value} for key, value in constants.items()]
    compute = {"module": module, "entryPoint": name, "constants": entries}
    descriptor = new("WGPUComputePipelineDescriptor", label=label or name, layout=layout, compute=compute)
    make = partial(context.calls.wgpuDeviceCreateComputePipeline, context.device, descriptor)
    handle = context.create_unlocked(make, lib.wgpuComputePipelineRelease, ShaderError)
    context.watch(pipeline := Pipeline(label or name, handle, groups, immediate), context.release, handle)
    return pipeline


def compile_pipeline(
    context: Context,
    wgsl: str,
    name: str,
    constants: Mapping[str, float],
    slots: Sequence[Slot],
    trusted: bool = False,
    label: str | None = None,
) -> Pipeline:
    """From a module that serves only this pipeline."""
    with context.lock:
        context.require_usable()
        module = create_module(context, wgsl, trusted)
    try:
        return create_pipeline(context, module, name, constants, slots, label)
    finally:
        with context.lock:
            context.release(module)


def _group(context: Context, slots: Sequence[Slot], group: int) -> Group:
    """Equal bindings get one layout, so that a pass can leave a bind group in place between kernels."""
    positions = tuple(i for i, each in enumerate(slots) if each.group == group)
    key = "group", *(slots[i][1:] for i in positions)
    if key not in context.cache:
        entries = [
            {"binding": number, "visibility": lib.WGPUShaderStage_Compute, member: (_NULL, *fields)}
            for _, number, member, fields in map(slots.__getitem__, positions)
        ]
        descriptor = new("WGPUBindGroupLayoutDescriptor", entries=entries)
        layout = context.calls.wgpuDeviceCreateBindGroupLayout(context.device, descriptor)
        context.cache[key] = context.create(layout, lib.wgpuBindGroupLayoutRelease, ShaderError)
    return Group(context.cache[key], tuple(slots[i].number for i in positions), positions)


def _pipeline_layout(context: Context, groups: tuple[Group, ...], immediate_bytes: int) -> Any:
    layouts = [each.layout for each in groups]
    key = "pipeline", immediate_bytes, *layouts
    if key not in context.cache:
        descriptor = new(
            "WGPUPipelineLayoutDescriptor", bindGroupLayouts=layouts, immediateSize=immediate_bytes
        )
        layout = context.calls.wgpuDeviceCreatePipelineLayout(context.device, descriptor)
        context.cache[key] = context.create(layout, lib.wgpuPipelineLayoutRelease, ShaderError)
    return context.cache[key]


def create_bind_group(context: Context, group: Group, resources: Sequence[Resource]) -> Any:
    """A ``WGPUBindGroup`` that the context owns. The resources are open, and values are spans by now."""
    views: list[Any] = []
    try:
        entries = [
            _entry(context, number, each, views)
            for number, each in zip(group.numbers, resources, strict=True)
        ]
        array = ffi.new("WGPUBindGroupEntry[]", entries)
        descriptor = ffi.new("WGPUBindGroupDescriptor *")
        descriptor.layout, descriptor.entries, descriptor.entryCount = group.layout, array, len(array)
        handle = context.calls.wgpuDeviceCreateBindGroup(context.device, descriptor)
        return context.create(handle, lib.wgpuBindGroupRelease)
    finally:
        for view in views:
            context.release(view)


def _entry(context: Context, number: int, resource: Resource, views: list[Any]) -> tuple[Any, ...]:
    if isinstance(resource, Span):
        return _NULL, number, resource.block.handle, resource.offset, resource.nbytes
    if isinstance(resource, NativeSampler):
        return _NULL, number, _NULL, 0, 0, resource.handle
    assert isinstance(resource, TextureView)
    descriptor = ffi.new("WGPUTextureViewDescriptor *", {"dimension": resource.dimension})
    descriptor.baseMipLevel, descriptor.mipLevelCount = resource.first_level, resource.levels
    descriptor.arrayLayerCount = lib.WGPU_ARRAY_LAYER_COUNT_UNDEFINED
    view = context.calls.wgpuTextureCreateView(resource.block.handle, descriptor)
    views.append(context.create(view, lib.wgpuTextureViewRelease))
    return _NULL, number, _NULL, 0, 0, _NULL, view


def require_bindable(context: Context, block: Block) -> None:
    """Refuse a buffer that is destroyed or another device's. Otherwise a later submission could abort."""
    group = _group(context, [Slot.storage(0, is_writable=False)], 0)
    try:
        context.release(create_bind_group(context, group, [Span(block, 0, 4)]))
    except ValidationError as error:
        raise ValidationError(f"The buffer is destroyed, invalid or another device's. {error}") from None
