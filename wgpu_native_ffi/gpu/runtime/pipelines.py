"""The native calls that make shader modules and pipelines. Callers hold the device's lock."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...errors import ShaderError
from ...native import ffi, lib
from ...native.strings import to_view
from .context import Context


def create_module(context: Context, wgsl: str, trusted: bool = False) -> Any:
    """A ``WGPUShaderModule`` that the context owns."""
    keep: list[Any] = []
    chain = {"sType": lib.WGPUSType_ShaderSourceWGSL}
    try:
        code = ffi.new("WGPUShaderSourceWGSL *", {"chain": chain, "code": to_view(wgsl, keep)})
    except UnicodeEncodeError as error:
        raise ShaderError(f"The WGSL is not valid Unicode: {error}") from None
    descriptor = ffi.new("WGPUShaderModuleDescriptor *", {"nextInChain": ffi.addressof(code.chain)})
    if trusted:
        checks = lib.WGPUShaderRuntimeChecks_None
        handle = context.calls.wgpuDeviceCreateShaderModuleTrusted(context.device, descriptor, checks)
    else:
        handle = context.calls.wgpuDeviceCreateShaderModule(context.device, descriptor)
    return context.create(handle, lib.wgpuShaderModuleRelease, ShaderError)


def create_pipeline(
    context: Context, module: Any, name: str, constants: Mapping[str, float], layout: Any = ffi.NULL
) -> Any:
    """A ``WGPUComputePipeline`` that the context owns. Without a ``layout``, the library derives one."""
    keep: list[Any] = []
    entries = [{"key": to_view(key, keep), "value": value} for key, value in constants.items()]
    array = ffi.new("WGPUConstantEntry[]", entries)
    descriptor = ffi.new("WGPUComputePipelineDescriptor *", {"layout": layout})
    descriptor.label = descriptor.compute.entryPoint = to_view(name, keep)
    descriptor.compute.module = module
    descriptor.compute.constants, descriptor.compute.constantCount = array, len(array)
    handle = context.calls.wgpuDeviceCreateComputePipeline(context.device, descriptor)
    return context.create(handle, lib.wgpuComputePipelineRelease, ShaderError)
