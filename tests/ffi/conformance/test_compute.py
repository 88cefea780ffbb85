"""Shader modules, layouts, bind groups, compute pipelines and compute passes."""

import pytest

from wgpu_native_ffi import ValidationError, ffi, raw

from . import spirv
from .marks import calls, with_features
from .support import INCREMENT, lib, pack

OUTPUT = "@group(0) @binding(0) var<storage, read_write> out: array<u32>;"

# Writes the size of the dispatch, and counts its workgroups.
GRID = """
@group(0) @binding(0) var<storage, read_write> out: array<atomic<u32>, 4>;
@compute @workgroup_size(1)
fn main(@builtin(num_workgroups) size: vec3u) {
    for (var axis = 0; axis < 3; axis++) { atomicStore(&out[axis], size[axis]); }
    atomicAdd(&out[3], 1u);
}
"""

GLSL = """#version 450
layout(local_size_x = 1) in;
layout(set = 0, binding = 0) buffer Output { uint answer; };
void main() { answer = ANSWER; }
"""

SOURCES = {
    "WGSL": {"code": OUTPUT + "@compute @workgroup_size(1) fn main() { out[0] = 42u; }"},
    "GLSL": {"code": GLSL, "stage": "Compute", "defines": [{"name": "ANSWER", "value": "42u"}]},
    "SPIRV": {"code": spirv.WORDS},
}


def result_of(gpu, module, **stage):
    """Run one workgroup of a module, and return the word that it has written."""
    out = gpu.buffer(pack(0))
    gpu.dispatch(gpu.create("ComputePipeline", compute={"module": module} | stage), out)
    [word] = gpu.words(out)
    return word


def storage_layout(gpu, **buffer):
    entry = {"visibility": "Compute", "buffer": {"type": "Storage"} | buffer}
    return gpu.create("BindGroupLayout", entries=[entry])


@calls("wgpuDeviceCreateShaderModule")
@pytest.mark.parametrize("language", SOURCES)
def test_a_shader_runs_from_each_language(gpu, language):
    source = raw.new(f"WGPUShaderSource{language}", **SOURCES[language])
    assert result_of(gpu, gpu.create("ShaderModule", nextInChain=source)) == 42


def test_a_shaders_error_has_its_line(gpu):
    with pytest.raises(ValidationError, match=r"wgsl:3:"), raw.error_scope(gpu.device):
        gpu.shader("\n\nfn broken( {}")


@calls("wgpuDeviceCreateShaderModuleTrusted")
def test_a_trusted_shader_runs_and_is_still_validated(gpu):
    def trusted(code):
        descriptor = raw.new(
            "WGPUShaderModuleDescriptor", nextInChain=raw.new("WGPUShaderSourceWGSL", code=code)
        )
        checks = lib.WGPUShaderRuntimeChecks_None
        return gpu.own(lib.wgpuDeviceCreateShaderModuleTrusted(gpu.device, descriptor, checks))

    assert result_of(gpu, trusted(INCREMENT)) == 1
    with pytest.raises(ValidationError), raw.error_scope(gpu.device):
        trusted("fn wrong() -> u32 { return 1.5; }")


@calls("wgpuDeviceCreateComputePipeline")
def test_a_pipeline_takes_its_entry_point_and_constants(gpu):
    module = gpu.shader(f"""{OUTPUT}
        override base = 10u;
        @compute @workgroup_size(1) fn first() {{ out[0] = base + 1u; }}
        @compute @workgroup_size(1) fn second() {{ out[0] = base + 2u; }}
    """)
    assert result_of(gpu, module, entryPoint="first") == 11
    assert result_of(gpu, module, entryPoint="second", constants=[{"key": "base", "value": 70}]) == 72
    with pytest.raises(ValidationError, match="third"), raw.error_scope(gpu.device):
        gpu.create("ComputePipeline", compute={"module": module, "entryPoint": "third"})


@calls("wgpuComputePipelineGetBindGroupLayout", "wgpuDeviceCreateBindGroup")
def test_a_bind_group_binds_a_range_that_suits_the_pipelines_layout(gpu):
    pipeline = gpu.compute_pipeline(
        OUTPUT + "@compute @workgroup_size(1) fn main() { out[0] = arrayLength(&out); }"
    )
    buffer = gpu.buffer(bytes(512))
    gpu.dispatch(pipeline, {"buffer": buffer, "offset": 256, "size": 12})
    assert {i: word for i, word in enumerate(gpu.words(buffer)) if word} == {64: 3}
    with pytest.raises(ValidationError, match="STORAGE"), raw.error_scope(gpu.device):
        gpu.bind(pipeline, gpu.buffer(pack(0), "Uniform"))


@calls(
    "wgpuDeviceCreateBindGroupLayout", "wgpuDeviceCreatePipelineLayout", "wgpuComputePassEncoderSetBindGroup"
)
def test_an_explicit_layout_gives_a_second_group_dynamic_offsets(gpu):
    empty = gpu.create("BindGroupLayout")
    dynamic = storage_layout(gpu, hasDynamicOffset=True)
    layout = gpu.create("PipelineLayout", bindGroupLayouts=[empty, dynamic])
    buffer = gpu.buffer(bytes(1024))
    group = gpu.create("BindGroup", layout=dynamic, entries=[{"buffer": buffer, "size": 4}])
    with gpu.compute_pass() as compute:
        compute.SetPipeline(gpu.compute_pipeline(INCREMENT.replace("@group(0)", "@group(1)"), layout=layout))
        compute.SetBindGroup(0, gpu.create("BindGroup", layout=empty), 0, ffi.NULL)
        for offset in (256, 768, 768):
            compute.SetBindGroup(1, group, 1, [offset])
            compute.DispatchWorkgroups(1, 1, 1)
    assert gpu.words(buffer)[::64] == [0, 1, 0, 2]


@calls("wgpuCommandEncoderBeginComputePass", "wgpuComputePassEncoderSetPipeline")
def test_each_dispatch_uses_the_latest_pipeline_and_sees_the_earlier_writes(gpu):
    layout = gpu.create("PipelineLayout", bindGroupLayouts=[storage_layout(gpu)])
    add = gpu.compute_pipeline(INCREMENT, layout=layout)
    scale = gpu.compute_pipeline(
        OUTPUT + "@compute @workgroup_size(1) fn main() { out[0] *= 10u; }", layout=layout
    )
    buffer = gpu.buffer(pack(2))
    with gpu.compute_pass() as compute:
        compute.SetBindGroup(0, gpu.bind(add, buffer), 0, ffi.NULL)
        for pipeline in (add, scale, add):
            compute.SetPipeline(pipeline)
            compute.DispatchWorkgroups(1, 1, 1)
    assert gpu.words(buffer) == [31]


@pytest.mark.parametrize(
    "is_indirect",
    [
        pytest.param(False, marks=calls("wgpuComputePassEncoderDispatchWorkgroups")),
        pytest.param(True, marks=calls("wgpuComputePassEncoderDispatchWorkgroupsIndirect")),
    ],
)
def test_a_dispatch_has_three_dimensions(gpu, is_indirect):
    pipeline = gpu.compute_pipeline(GRID)
    out = gpu.buffer(bytes(16))
    with gpu.compute_pass() as compute:
        compute.SetPipeline(pipeline)
        compute.SetBindGroup(0, gpu.bind(pipeline, out), 0, ffi.NULL)
        if is_indirect:
            compute.DispatchWorkgroupsIndirect(gpu.buffer(pack(9, 2, 3, 4), "Indirect"), 4)
        else:
            compute.DispatchWorkgroups(2, 3, 4)
    assert gpu.words(out) == [2, 3, 4, 24]


@calls("wgpuComputePassEncoderSetImmediates")
@with_features("Immediates", maxImmediateSize=8)
def test_immediates_are_replaced_from_an_offset(gpu):
    layout = gpu.create("PipelineLayout", bindGroupLayouts=[storage_layout(gpu)], immediateSize=8)
    code = """
        struct Pair { first: u32, second: u32 }
        var<immediate> pair: Pair;
        @compute @workgroup_size(1) fn main() { out[0] = pair.first; out[1] = pair.second; }
    """
    pipeline = gpu.compute_pipeline(OUTPUT + code, layout=layout)
    out = gpu.buffer(bytes(8))
    with gpu.compute_pass() as compute:
        compute.SetPipeline(pipeline)
        compute.SetBindGroup(0, gpu.bind(pipeline, out), 0, ffi.NULL)
        compute.SetImmediates(0, pack(1, 2), 8)
        compute.SetImmediates(4, pack(7), 4)
        compute.DispatchWorkgroups(1, 1, 1)
    assert gpu.words(out) == [1, 7]


@calls("wgpuComputePassEncoderEnd")
def test_an_encoder_finishes_only_once_its_compute_pass_has_ended(gpu):
    with gpu.compute_pass():
        pass
    encoder = gpu.encoder()
    gpu.own(encoder.BeginComputePass(ffi.NULL))
    with pytest.raises(ValidationError, match="locked"):
        gpu.finish(encoder)
