"""From instance to readback with nothing but ``ffi`` and ``lib``."""

import struct
from contextlib import ExitStack

from hosts import request

from wgpu_native_ffi import ffi, lib

SQUARE = b"""
@group(0) @binding(0) var<storage, read_write> data: array<u32>;
@compute @workgroup_size(8)
fn square(@builtin(global_invocation_id) id: vec3u) { data[id.x] *= data[id.x]; }
"""


def test_init_sequence_and_dispatch():
    errors, mapped = [], []
    on_error = ffi.callback("WGPUUncapturedErrorCallback", lambda _, kind, *rest: errors.append(kind))
    on_map = ffi.callback("WGPUBufferMapCallback", lambda status, *_: mapped.append(status))

    with ExitStack() as stack:

        def own(handle):
            assert handle and not errors
            kind = ffi.typeof(handle).cname.removeprefix("struct WGPU").removesuffix("Impl *")
            stack.callback(getattr(lib, f"wgpu{kind}Release"), handle)
            return handle

        instance = own(lib.wgpuCreateInstance(ffi.NULL))
        options = ffi.new("WGPURequestAdapterOptions *")
        options.powerPreference = lib.WGPUPowerPreference_HighPerformance
        adapter = own(
            request(lib.wgpuInstanceRequestAdapter, instance, options, "WGPURequestAdapterCallback")
        )
        offered, granted = ffi.new("WGPULimits *"), ffi.new("WGPULimits *")
        assert lib.wgpuAdapterGetLimits(adapter, offered) == lib.WGPUStatus_Success
        wanted = ffi.new("WGPUDeviceDescriptor *", {"requiredLimits": offered})
        wanted.uncapturedErrorCallbackInfo.callback = on_error
        device = own(request(lib.wgpuAdapterRequestDevice, adapter, wanted, "WGPURequestDeviceCallback"))
        lib.wgpuDeviceGetLimits(device, granted)
        assert granted.maxBufferSize == offered.maxBufferSize >= 2**28
        queue = own(lib.wgpuDeviceGetQueue(device))

        def buffer(usage):
            descriptor = {"size": 64, "usage": usage | lib.WGPUBufferUsage_CopyDst}
            return own(lib.wgpuDeviceCreateBuffer(device, ffi.new("WGPUBufferDescriptor *", descriptor)))

        data = buffer(lib.WGPUBufferUsage_Storage | lib.WGPUBufferUsage_CopySrc)
        staging = buffer(lib.WGPUBufferUsage_MapRead)
        lib.wgpuQueueWriteBuffer(queue, data, 0, struct.pack("16I", *range(16)), 64)

        code, name = ffi.new("char[]", SQUARE), ffi.new("char[]", b"square")
        source = ffi.new("WGPUShaderSourceWGSL *", {"code": (code, lib.WGPU_STRLEN)})
        source.chain.sType = lib.WGPUSType_ShaderSourceWGSL
        descriptor = ffi.new("WGPUShaderModuleDescriptor *", {"nextInChain": ffi.addressof(source.chain)})
        module = own(lib.wgpuDeviceCreateShaderModule(device, descriptor))
        compute = {"module": module, "entryPoint": (name, lib.WGPU_STRLEN)}
        descriptor = ffi.new("WGPUComputePipelineDescriptor *", {"compute": compute})
        pipeline = own(lib.wgpuDeviceCreateComputePipeline(device, descriptor))
        layout = own(lib.wgpuComputePipelineGetBindGroupLayout(pipeline, 0))
        entry = ffi.new("WGPUBindGroupEntry *", {"buffer": data, "size": lib.WGPU_WHOLE_SIZE})
        descriptor = ffi.new(
            "WGPUBindGroupDescriptor *", {"layout": layout, "entryCount": 1, "entries": entry}
        )
        group = own(lib.wgpuDeviceCreateBindGroup(device, descriptor))

        encoder = own(lib.wgpuDeviceCreateCommandEncoder(device, ffi.NULL))
        compute_pass = own(lib.wgpuCommandEncoderBeginComputePass(encoder, ffi.NULL))
        lib.wgpuComputePassEncoderSetPipeline(compute_pass, pipeline)
        lib.wgpuComputePassEncoderSetBindGroup(compute_pass, 0, group, 0, ffi.NULL)
        lib.wgpuComputePassEncoderDispatchWorkgroups(compute_pass, 2, 1, 1)
        lib.wgpuComputePassEncoderEnd(compute_pass)
        lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, data, 0, staging, 0, 64)
        lib.wgpuQueueSubmit(queue, 1, [own(lib.wgpuCommandEncoderFinish(encoder, ffi.NULL))])

        info = {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": on_map}
        lib.wgpuBufferMapAsync(staging, lib.WGPUMapMode_Read, 0, 64, info)
        lib.wgpuDevicePoll(device, lib.WGPU_TRUE, ffi.NULL)
        assert mapped == [lib.WGPUMapAsyncStatus_Success]
        result = ffi.cast("uint32_t *", lib.wgpuBufferGetConstMappedRange(staging, 0, 64))
        assert list(result[0:16]) == [i * i for i in range(16)]
        lib.wgpuBufferUnmap(staging)
    assert not errors
