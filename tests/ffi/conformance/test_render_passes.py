"""What only a render pass can do: attachments, fixed-function state, multiple draws, and running bundles."""

import pytest

from wgpu_native_ffi import ValidationError, ffi, raw

from .marks import calls, with_features
from .support import lib, pack, painting

# One triangle that covers the whole viewport in white.
WHITE = """
@vertex
fn place(@builtin(vertex_index) vertex: u32) -> @builtin(position) vec4f {
    return vec4f(f32(vertex & 1u) * 4.0 - 1.0, f32(vertex >> 1u) * 4.0 - 1.0, 0.5, 1.0);
}
@fragment
fn paint() -> @location(0) vec4f { return vec4f(1.0); }
"""
ON = 0xFFFFFFFF  # A white RGBA8Unorm pixel.


def whiten(gpu, set_state, **target):
    """Return the rows of a 4 x 3 texture after ``set_state(render_pass)`` and a draw of `WHITE`."""
    texture = gpu.texture((4, 3), "RenderAttachment|CopySrc", "RGBA8Unorm")
    with gpu.render_pass(texture) as render:
        render.SetPipeline(gpu.render_pipeline(WHITE, {"format": "RGBA8Unorm"} | target))
        set_state(render)
        render.Draw(3, 1, 0, 0)
    return gpu.texels(texture)


@calls("wgpuCommandEncoderBeginRenderPass")
@pytest.mark.parametrize(
    ("attachment", "expected"),
    [
        ({"loadOp": "Clear", "clearValue": {"r": 8}}, [8, 8, 8, 8]),
        ({"loadOp": "Load"}, [1, 2, 3, 4]),
        ({"loadOp": "Load", "storeOp": "Discard"}, [0, 0, 0, 0]),
    ],
    ids=["clear", "load", "discard"],
)
def test_a_pass_loads_and_stores_its_attachment_as_told(gpu, attachment, expected):
    canvas = gpu.canvas()
    gpu.write_texels(canvas, [[1, 2, 3, 4]])
    with gpu.render_pass(canvas, attachment):
        pass
    assert gpu.texels(canvas) == [expected]


def test_a_multisampled_attachment_is_resolved(gpu):
    samples = gpu.texture((4, 1), "RenderAttachment", "RGBA8Unorm", sampleCount=4)
    canvas = gpu.canvas("RGBA8Unorm")
    with gpu.render_pass(samples, {"resolveTarget": gpu.view(canvas)}) as render:
        render.SetPipeline(gpu.render_pipeline(WHITE, {"format": "RGBA8Unorm"}, multisample={"count": 4}))
        render.Draw(3, 1, 0, 0)
    assert gpu.texels(canvas) == [[ON] * 4]


@calls("wgpuRenderPassEncoderEnd")
def test_an_ended_pass_takes_no_more_commands(gpu):
    with gpu.render_pass(gpu.canvas()) as render:
        pass
    with pytest.raises(ValidationError, match="ended"), raw.error_scope(gpu.device):
        render.Draw(3, 1, 0, 0)


@calls("wgpuRenderPassEncoderSetViewport")
def test_the_viewport_places_the_drawing(gpu):
    rows = whiten(gpu, lambda render: render.SetViewport(1, 2, 2, 1, 0, 1))
    assert rows == [[0, 0, 0, 0], [0, 0, 0, 0], [0, ON, ON, 0]]


@calls("wgpuRenderPassEncoderSetScissorRect")
def test_the_scissor_cuts_the_drawing(gpu):
    rows = whiten(gpu, lambda render: render.SetScissorRect(2, 1, 1, 2))
    assert rows == [[0, 0, 0, 0], [0, 0, ON, 0], [0, 0, ON, 0]]


@calls("wgpuRenderPassEncoderSetBlendConstant")
def test_the_blend_constant_scales_each_channel(gpu):
    constant = raw.new("WGPUColor", r=1, g=0, b=1, a=0)
    scaled = {"srcFactor": "Constant", "dstFactor": "Zero"}
    rows = whiten(gpu, lambda render: render.SetBlendConstant(constant), blend=(scaled, scaled))
    assert rows == [[0x00FF00FF] * 4] * 3


@calls("wgpuRenderPassEncoderSetStencilReference")
def test_only_a_draw_with_the_stencils_value_passes_the_stencil_test(gpu):
    canvas = gpu.canvas()
    stencil = gpu.view(gpu.texture((4, 1), "RenderAttachment", "Stencil8"))
    attachment = {
        "view": stencil,
        "stencilLoadOp": "Clear",
        "stencilStoreOp": "Store",
        "stencilClearValue": 2,
    }
    equal = {"compare": "Equal"}
    state = {"format": "Stencil8", "stencilFront": equal, "stencilBack": equal}
    with gpu.render_pass(canvas, depthStencilAttachment=attachment) as render:
        render.SetPipeline(gpu.render_pipeline(painting("9u"), depthStencil=state))
        for pixel in range(4):
            render.SetStencilReference(pixel)
            render.Draw(3, 1, 3 * pixel, 0)
    assert gpu.texels(canvas) == [[0, 0, 9, 0]]


@pytest.mark.parametrize(
    "method",
    [
        pytest.param(method, marks=calls(f"wgpuRenderPassEncoder{method}"))
        for method in (
            "MultiDrawIndirect",
            "MultiDrawIndexedIndirect",
            "MultiDrawIndirectCount",
            "MultiDrawIndexedIndirectCount",
        )
    ],
)
@with_features("MultiDrawIndirectCount")
def test_one_call_makes_a_number_of_indirect_draws(gpu, method):
    # Draw n paints pixel n with n + 1. An indexed draw's arguments have a base vertex too.
    base_vertex = [0] if "Indexed" in method else []
    draws = [pack(3, pixel + 1, 3 * pixel, *base_vertex, 0) for pixel in range(4)]
    arguments = gpu.buffer(b"".join(draws), "Indirect")
    counts = (gpu.buffer(pack(1, 2), "Indirect"), 4, 3) if method.endswith("Count") else (2,)

    canvas = gpu.canvas()
    with gpu.render_pass(canvas) as render:
        render.SetPipeline(gpu.render_pipeline(painting("instance + 1u")))
        render.SetIndexBuffer(gpu.buffer(pack(*range(12)), "Index"), lib.WGPUIndexFormat_Uint32, 0, 48)
        getattr(render, method)(arguments, len(draws[0]), *counts)
    assert gpu.texels(canvas) == [[0, 2, 3, 0]]


@calls(
    "wgpuDeviceCreateRenderBundleEncoder",
    "wgpuRenderBundleEncoderFinish",
    "wgpuRenderPassEncoderExecuteBundles",
)
def test_bundles_run_in_order_again_and_again_in_passes_of_their_format(gpu):
    bundles = []
    for value, first_vertex in [(1, 0), (2, 3)]:
        encoder = gpu.bundle_encoder()
        encoder.SetPipeline(gpu.render_pipeline(painting(f"{value}u")))
        encoder.Draw(6, 1, first_vertex, 0)
        bundles.append(gpu.own(encoder.Finish(ffi.NULL)))

    canvas = gpu.canvas()
    for order, expected in [(bundles, [1, 2, 2, 0]), (bundles[::-1], [1, 1, 2, 0])]:
        with gpu.render_pass(canvas) as render:
            render.ExecuteBundles(2, order)
        assert gpu.texels(canvas) == [expected]

    with pytest.raises(ValidationError, match="R32Uint"), gpu.render_pass(gpu.canvas("RGBA8Unorm")) as render:
        render.ExecuteBundles(2, bundles)
