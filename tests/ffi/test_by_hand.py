"""A dispatch and a draw with ``lib``, ``raw`` and the fixtures."""

import struct

from helpers import run

from wgpu_native_ffi import ffi, lib, raw

SQUARE = """
@group(0) @binding(0) var<storage, read_write> data: array<u32>;
@compute @workgroup_size(8)
fn square(@builtin(global_invocation_id) id: vec3u) { data[id.x] *= data[id.x]; }
"""


def test_a_dispatch(wgpu_device, wgpu_own):
    device, own = wgpu_device, wgpu_own
    usage = lib.WGPUBufferUsage_Storage | lib.WGPUBufferUsage_CopySrc | lib.WGPUBufferUsage_CopyDst
    data = own(lib.wgpuDeviceCreateBuffer(device, raw.new("WGPUBufferDescriptor", size=64, usage=usage)))
    lib.wgpuQueueWriteBuffer(own(lib.wgpuDeviceGetQueue(device)), data, 0, struct.pack("16I", *range(16)), 64)

    source = raw.new("WGPUShaderModuleDescriptor", nextInChain=raw.new("WGPUShaderSourceWGSL", code=SQUARE))
    module = own(lib.wgpuDeviceCreateShaderModule(device, source))
    stage = raw.new("WGPUComputePipelineDescriptor", compute={"module": module})
    pipeline = own(lib.wgpuDeviceCreateComputePipeline(device, stage))
    layout = own(lib.wgpuComputePipelineGetBindGroupLayout(pipeline, 0))
    bindings = raw.new("WGPUBindGroupDescriptor", layout=layout, entries=[{"binding": 0, "buffer": data}])
    group = own(lib.wgpuDeviceCreateBindGroup(device, bindings))

    encoder = own(lib.wgpuDeviceCreateCommandEncoder(device, ffi.NULL))
    compute_pass = own(lib.wgpuCommandEncoderBeginComputePass(encoder, ffi.NULL))
    lib.wgpuComputePassEncoderSetPipeline(compute_pass, pipeline)
    lib.wgpuComputePassEncoderSetBindGroup(compute_pass, 0, group, 0, ffi.NULL)
    lib.wgpuComputePassEncoderDispatchWorkgroups(compute_pass, 2, 1, 1)
    lib.wgpuComputePassEncoderEnd(compute_pass)
    raw.submit(device, encoder)
    assert struct.unpack("16I", raw.read_buffer(device, data)) == tuple(i * i for i in range(16))


def test_the_triangle_example_covers_half_of_the_image(pytestconfig):
    result = run(pytestconfig.rootpath / "examples/triangle.py")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout == "All 4,096 pixels are right: 2,048 red on blue.\n"
