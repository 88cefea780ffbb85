"""Calls that WebGPU allows, or answers with an error, but on which wgpu-native aborts the process.

``python -m conformance.aborts NAME`` runs one, and prints each function of ``lib`` before it is called.
"""

import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

from wgpu_native_ffi import ffi, raw

from . import support
from .support import INCREMENT, Callback, Gpu, lib, pack, painting


class Abort(NamedTuple):
    function: str  # The function of lib that aborts.
    reason: str  # A part of the panic's text.
    cause: Callable


ABORTS = {}


def aborts(function, reason):
    def register(cause):
        ABORTS[cause.__name__] = Abort(function, reason, cause)
        return cause

    return register


@aborts("wgpuCreateInstance", "timed WaitAny")
def instance_with_timed_waits(gpu):
    lib.wgpuCreateInstance(raw.new("WGPUInstanceDescriptor", requiredLimits={"timedWaitAnyMaxCount": 1}))


@aborts("wgpuDeviceCreateBuffer", "uncaptured error")
def error_without_a_callback(gpu):
    gpu.device = raw.request_device(gpu.adapter, uncapturedErrorCallbackInfo={})
    gpu.create("Buffer", size=4, usage="None")


@aborts("wgpuDevicePushErrorScope", "invalid error filter")
def scope_for_internal_errors(gpu):
    lib.wgpuDevicePushErrorScope(gpu.device, lib.WGPUErrorFilter_Internal)


@aborts("wgpuDevicePopErrorScope", "None")
def pop_without_a_scope(gpu):
    callback = Callback("PopErrorScope")
    lib.wgpuDevicePopErrorScope(gpu.device, callback.info)


@aborts("wgpuDeviceCreateBuffer", "invalid buffer usage")
def unknown_usage(gpu):
    gpu.create("Buffer", size=4, usage=1 << 20)


@aborts("wgpuBufferMapAsync", "invalid map mode")
def map_without_a_mode(gpu):
    gpu.map(gpu.buffer(pack(0), "MapRead"), lib.WGPUMapMode_None)


@aborts("wgpuBufferGetMappedRange", "not mapped")
def range_of_an_unmapped_buffer(gpu):
    lib.wgpuBufferGetMappedRange(gpu.buffer(pack(0)), 0, 4)


@aborts("wgpuCommandEncoderClearBuffer", "invalid size")
def clear_of_no_bytes(gpu):
    gpu.encoder().ClearBuffer(gpu.buffer(pack(0)), 0, 0)


@aborts("wgpuQueueSubmit", "Cannot pop")
def submission_of_invalid_commands(gpu):
    encoder = gpu.encoder()
    encoder.PopDebugGroup()
    lib.wgpuQueueSubmit(gpu.queue, 1, [encoder.Finish(ffi.NULL)])


@aborts("wgpuQueueSubmit", "destroyed")
def submission_with_a_destroyed_buffer(gpu):
    buffer = gpu.buffer(pack(0))
    with gpu.commands() as encoder:
        encoder.ClearBuffer(buffer, 0, 4)
        lib.wgpuBufferDestroy(buffer)


@aborts("wgpuQueueSubmit", "mapped")
def submission_with_a_mapped_buffer(gpu):
    with gpu.commands() as encoder:
        encoder.ClearBuffer(gpu.create("Buffer", size=4, usage="CopyDst", mappedAtCreation=True), 0, 4)


@aborts("wgpuQueueSubmit", "lost")
def submission_to_a_destroyed_device(gpu):
    lib.wgpuDeviceDestroy(gpu.device)
    lib.wgpuQueueSubmit(gpu.queue, 0, ffi.NULL)


@aborts("wgpuQuerySetRelease", "vacant")
def release_of_a_destroyed_query_set(gpu):
    queries = gpu.create("QuerySet", type="Occlusion", count=1)
    lib.wgpuQuerySetDestroy(queries)
    lib.wgpuQuerySetRelease(queries)


@aborts("wgpuDeviceCreateTexture", "invalid texture format")
def texture_without_a_format(gpu):
    gpu.texture((1, 1), format="Undefined")


@aborts("wgpuTextureCreateView", "invalid mipLevelCount")
def view_of_no_levels(gpu):
    gpu.view(gpu.canvas(), mipLevelCount=0)


@aborts("wgpuDeviceCreateBindGroupLayout", "invalid texture view dimension")
def texture_binding_with_the_default_dimension(gpu):
    gpu.create("BindGroupLayout", entries=[{"visibility": "Compute", "texture": {}}])


@aborts("wgpuDeviceCreateBindGroupLayout", "invalid bind group layout entry")
def binding_without_a_type(gpu):
    gpu.create("BindGroupLayout", entries=[{"visibility": "Compute"}])


@aborts("wgpuDeviceCreatePipelineLayout", "invalid bind group layout")
def pipeline_layout_with_a_gap(gpu):
    gpu.create("PipelineLayout", bindGroupLayouts=[ffi.NULL])


@aborts("wgpuDeviceCreateBindGroup", "invalid size")
def binding_of_no_bytes(gpu):
    gpu.bind(gpu.compute_pipeline(INCREMENT), {"buffer": gpu.buffer(pack(0)), "size": 0})


@aborts("wgpuDeviceCreateShaderModule", "Shader not provided")
def shader_without_a_source(gpu):
    gpu.create("ShaderModule")


@aborts("wgpuDeviceCreateRenderPipeline", "Unused vertex buffers")
def unused_vertex_buffer_slot(gpu):
    gpu.render_pipeline(painting("1u"), buffers=[{}])


@aborts("wgpuDeviceCreateRenderPipeline", "Depth write not specified")
def depth_state_without_depth_write(gpu):
    gpu.render_pipeline(painting("1u"), depthStencil={"format": "Depth32Float"})


@aborts("wgpuCommandEncoderBeginRenderPass", "invalid load op")
def attachment_without_a_load_op(gpu):
    with gpu.render_pass(gpu.canvas(), {"loadOp": "Undefined"}):
        pass


@aborts("wgpuRenderPassEncoderSetVertexBuffer", "invalid buffer")
def unsetting_a_vertex_buffer(gpu):
    with gpu.render_pass(gpu.canvas()) as render:
        render.SetVertexBuffer(0, ffi.NULL, 0, 0)


@aborts("wgpuRenderPassEncoderSetIndexBuffer", "invalid size")
def index_buffer_of_no_bytes(gpu):
    with gpu.render_pass(gpu.canvas()) as render:
        render.SetIndexBuffer(gpu.buffer(pack(0), "Index"), lib.WGPUIndexFormat_Uint32, 0, 0)


@aborts("wgpuDeviceCreateRenderBundleEncoder", "number of samples")
def invalid_bundle_encoder(gpu):
    gpu.create("RenderBundleEncoder", colorFormats=["R32Uint"], sampleCount=3)


@aborts("wgpuRenderBundleEncoderFinish", "must be set")
def invalid_bundle(gpu):
    encoder = gpu.bundle_encoder()
    encoder.Draw(3, 1, 0, 0)
    encoder.Finish(ffi.NULL)


def main(name):
    adapter = raw.request_adapter(raw.create_instance())
    gpu = Gpu(raw.request_device(adapter), own=lambda handle: handle)
    gpu.adapter = adapter
    support.called = SimpleNamespace(add=lambda function: print(function, flush=True))
    ABORTS[name].cause(gpu)


if __name__ == "__main__":
    main(sys.argv[1])
