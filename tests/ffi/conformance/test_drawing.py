"""The commands that render passes and render bundles share. Each test runs on both.

The canvas has four pixels. Vertices 3n to 3n + 2 paint pixel n, with a value that the test's shader chooses.
"""

from contextlib import contextmanager

import pytest

from wgpu_native_ffi import ffi

from .marks import calls, for_each_kind, with_features
from .support import lib, pack, painting

KINDS = ("RenderPassEncoder", "RenderBundleEncoder")
BY_INSTANCE = painting("instance + 1u")


@pytest.fixture
def draw(gpu, kind):
    """Give a context manager that gives an encoder with a pipeline set, and a list that gets the pixels."""

    @contextmanager
    def drawing(pipeline):
        canvas = gpu.canvas()
        pixels = []
        with gpu.render_pass(canvas) as render:
            encoder = render if kind == "RenderPassEncoder" else gpu.bundle_encoder()
            encoder.SetPipeline(pipeline)
            yield encoder, pixels
            if encoder is not render:
                render.ExecuteBundles(1, [gpu.own(encoder.Finish(ffi.NULL))])
        pixels += gpu.texels(canvas)[0]

    return drawing


@for_each_kind(KINDS, "Draw")
def test_a_draw_has_a_range_of_vertices_and_one_of_instances(gpu, draw):
    with draw(gpu.render_pipeline(BY_INSTANCE)) as (encoder, pixels):
        encoder.Draw(6, 2, 3, 5)
    assert pixels == [0, 7, 7, 0]  # The later instance paints over the earlier.


@calls("wgpuDeviceCreateRenderPipeline")
@for_each_kind(KINDS, "SetPipeline")
def test_each_draw_uses_the_latest_pipeline(gpu, draw):
    with draw(gpu.render_pipeline(painting("5u"))) as (encoder, pixels):
        encoder.Draw(3, 1, 0, 0)
        encoder.SetPipeline(gpu.render_pipeline(painting("6u")))
        encoder.Draw(3, 1, 9, 0)
    assert pixels == [5, 0, 0, 6]


@for_each_kind(KINDS, "SetIndexBuffer", "DrawIndexed")
def test_an_indexed_draw_adds_a_signed_base_to_indexes_of_either_width(gpu, draw):
    narrow = gpu.buffer(b"".join(index.to_bytes(2, "little") for index in (0, 0, 0, 0, 0, 6, 7, 8)), "Index")
    with draw(gpu.render_pipeline(BY_INSTANCE)) as (encoder, pixels):
        encoder.SetIndexBuffer(narrow, lib.WGPUIndexFormat_Uint16, 4, 12)
        encoder.DrawIndexed(3, 2, 3, -3, 4)
        encoder.SetIndexBuffer(
            gpu.buffer(pack(0, 1, 2), "Index"), lib.WGPUIndexFormat_Uint32, 0, lib.WGPU_WHOLE_SIZE
        )
        encoder.DrawIndexed(3, 1, 0, 9, 0)
    assert pixels == [0, 6, 0, 1]


@for_each_kind(KINDS, "DrawIndirect")
def test_an_indirect_draw_reads_its_arguments_at_an_offset(gpu, draw):
    with draw(gpu.render_pipeline(BY_INSTANCE)) as (encoder, pixels):
        encoder.DrawIndirect(gpu.buffer(pack(99, 6, 3, 6, 0), "Indirect"), 4)
    assert pixels == [0, 0, 3, 3]


@for_each_kind(KINDS, "DrawIndexedIndirect")
def test_an_indexed_indirect_draw_reads_its_arguments_at_an_offset(gpu, draw):
    with draw(gpu.render_pipeline(BY_INSTANCE)) as (encoder, pixels):
        encoder.SetIndexBuffer(gpu.buffer(pack(*range(6)), "Index"), lib.WGPUIndexFormat_Uint32, 0, 24)
        encoder.DrawIndexedIndirect(gpu.buffer(pack(99, 3, 2, 3, 3, 0), "Indirect"), 4)
    assert pixels == [0, 0, 2, 0]


@for_each_kind(KINDS, "SetVertexBuffer")
def test_vertex_buffers_step_by_vertex_or_by_instance(gpu, draw):
    layouts = [
        {"stepMode": step, "arrayStride": 4, "attributes": [{"format": "Uint32", "shaderLocation": slot}]}
        for slot, step in enumerate(["Vertex", "Instance"])
    ]
    code = painting("units + tens", inputs="@location(0) units: u32, @location(1) tens: u32")
    with draw(gpu.render_pipeline(code, buffers=layouts)) as (encoder, pixels):
        encoder.SetVertexBuffer(0, gpu.buffer(pack(9, 1, 1, 1, 2, 2, 2), "Vertex"), 4, 24)
        encoder.SetVertexBuffer(1, gpu.buffer(pack(10, 20), "Vertex"), 0, lib.WGPU_WHOLE_SIZE)
        encoder.Draw(6, 2, 0, 0)
    assert pixels == [21, 22, 0, 0]


@calls("wgpuRenderPipelineGetBindGroupLayout")
@for_each_kind(KINDS, "SetBindGroup")
def test_a_bind_group_is_set_with_dynamic_offsets(gpu, draw):
    entry = {"visibility": "Vertex", "buffer": {"type": "Uniform", "hasDynamicOffset": True}}
    layout = gpu.create("PipelineLayout", bindGroupLayouts=[gpu.create("BindGroupLayout", entries=[entry])])
    code = painting("color", "@group(0) @binding(0) var<uniform> color: u32;")
    pipeline = gpu.render_pipeline(code, layout=layout)
    group = gpu.bind(pipeline, {"buffer": gpu.buffer(pack(*range(1, 256)), "Uniform"), "size": 4})
    with draw(pipeline) as (encoder, pixels):
        for pixel, offset in enumerate([512, 0, 256]):
            encoder.SetBindGroup(0, group, 1, [offset])
            encoder.Draw(3, 1, 3 * pixel, 0)
    assert pixels == [129, 1, 65, 0]


@for_each_kind(KINDS, "SetImmediates")
@with_features("Immediates", maxImmediateSize=8)
def test_immediates_are_replaced_from_an_offset(gpu, draw):
    code = painting(
        "pair.tens + pair.units", "struct Pair { tens: u32, units: u32 } var<immediate> pair: Pair;"
    )
    pipeline = gpu.render_pipeline(code, layout=gpu.create("PipelineLayout", immediateSize=8))
    with draw(pipeline) as (encoder, pixels):
        encoder.SetImmediates(0, pack(10, 2), 8)
        encoder.Draw(3, 1, 0, 0)
        encoder.SetImmediates(4, pack(7), 4)
        encoder.Draw(3, 1, 3, 0)
    assert pixels == [12, 17, 0, 0]
