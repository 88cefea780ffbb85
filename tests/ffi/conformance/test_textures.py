"""Textures, their views and copies, and samplers."""

import pytest

from wgpu_native_ffi import ValidationError, ffi, raw

from .marks import calls, with_features
from .support import ROW_ALIGNMENT, Methods, lib, pack

GETTERS = (
    "Width",
    "Height",
    "DepthOrArrayLayers",
    "MipLevelCount",
    "SampleCount",
    "Dimension",
    "Format",
    "Usage",
)

LOAD = """
@group(0) @binding(0) var image: texture_2d<u32>;
@group(0) @binding(1) var<storage, read_write> seen: vec2u;
@compute @workgroup_size(1)
fn main() { seen = vec2u(textureDimensions(image).x, textureLoad(image, vec2u(0), 0).x); }
"""

# Samples between the two texels of an image, and beyond its right edge.
SAMPLE = """
@group(0) @binding(0) var image: texture_2d<f32>;
@group(0) @binding(1) var how: sampler;
@group(0) @binding(2) var<storage, read_write> seen: vec2u;
fn red(u: f32) -> f32 { return textureSampleLevel(image, how, vec2f(u, 0.5), 0.0).r; }
@compute @workgroup_size(1)
fn main() { seen = vec2u(round(255.0 * vec2f(red(0.375), red(1.25)))); }
"""


def place(texture, **members):
    return raw.new("WGPUTexelCopyTextureInfo", texture=texture, **members)


def extent(width, height):
    return raw.new("WGPUExtent3D", width=width, height=height)


@calls("wgpuDeviceCreateTexture", *(f"wgpuTextureGet{name}" for name in GETTERS))
@pytest.mark.parametrize(
    "values",
    [
        (
            16,
            8,
            5,
            3,
            1,
            lib.WGPUTextureDimension_3D,
            lib.WGPUTextureFormat_RG8Uint,
            lib.WGPUTextureUsage_CopyDst,
        ),
        (
            6,
            7,
            1,
            1,
            4,
            lib.WGPUTextureDimension_2D,
            lib.WGPUTextureFormat_RGBA8Unorm,
            lib.WGPUTextureUsage_RenderAttachment,
        ),
    ],
    ids=["volume", "multisampled"],
)
def test_a_texture_reports_its_descriptor(gpu, values):
    *size, levels, samples, dimension, format, usage = values
    texture = gpu.texture(size, usage, format, mipLevelCount=levels, sampleCount=samples, dimension=dimension)
    assert tuple(getattr(Methods(texture), f"Get{name}")() for name in GETTERS) == values


@calls("wgpuQueueWriteTexture")
def test_a_write_lands_in_its_level_layer_and_place_and_the_rest_is_zero(gpu):
    texture = gpu.texture((6, 4, 2), mipLevelCount=2)
    gpu.write_texels(texture, [[1, 2], [3, 4]], mipLevel=1, origin=(1, 0, 1))
    assert gpu.texels(texture, mipLevel=1, layer=1) == [[0, 1, 2], [0, 3, 4]]
    assert gpu.texels(texture, mipLevel=1, layer=0) == [[0] * 3] * 2
    assert gpu.texels(texture, mipLevel=0, layer=1) == [[0] * 6] * 4


@calls("wgpuCommandEncoderCopyBufferToTexture")
def test_a_copy_from_a_buffer_follows_its_layout(gpu):
    texture = gpu.texture((3, 2))
    layout = {"offset": 8, "bytesPerRow": ROW_ALIGNMENT}
    source = raw.new("WGPUTexelCopyBufferInfo", buffer=gpu.buffer(pack(*range(128))), layout=layout)
    with gpu.commands() as encoder:
        encoder.CopyBufferToTexture(source, place(texture, origin={"x": 1}), extent(2, 2))
    assert gpu.texels(texture) == [[0, 2, 3], [0, 66, 67]]


@calls("wgpuCommandEncoderCopyTextureToBuffer")
def test_a_copy_to_a_buffer_follows_its_layout(gpu):
    texture = gpu.texture((3, 2))
    gpu.write_texels(texture, [[1, 2, 3], [4, 5, 6]])
    buffer = gpu.buffer(bytes(2 * ROW_ALIGNMENT))
    layout = {"offset": 8, "bytesPerRow": ROW_ALIGNMENT}
    target = raw.new("WGPUTexelCopyBufferInfo", buffer=buffer, layout=layout)
    with gpu.commands() as encoder:
        encoder.CopyTextureToBuffer(place(texture, origin={"x": 1}), target, extent(2, 2))
    assert {i: word for i, word in enumerate(gpu.words(buffer)) if word} == {2: 2, 3: 3, 66: 5, 67: 6}


@calls("wgpuCommandEncoderCopyTextureToTexture")
def test_a_copy_between_textures_has_two_origins(gpu):
    source = gpu.texture((3, 2))
    target = gpu.texture((3, 2))
    gpu.write_texels(source, [[1, 2, 3], [4, 5, 6]])
    with gpu.commands() as encoder:
        encoder.CopyTextureToTexture(place(source, origin=(1, 0)), place(target, origin=(0, 1)), extent(2, 1))
    assert gpu.texels(target) == [[0, 0, 0], [2, 3, 0]]


@calls("wgpuCommandEncoderClearTexture")
@with_features("ClearTexture")
def test_a_clear_covers_only_its_layers(gpu):
    texture = gpu.texture((1, 1, 3))
    for layer in range(3):
        gpu.write_texels(texture, [[7]], origin={"z": layer})
    layers = raw.new(
        "WGPUImageSubresourceRange", aspect="All", mipLevelCount=1, baseArrayLayer=1, arrayLayerCount=1
    )
    with gpu.commands() as encoder:
        encoder.ClearTexture(texture, layers)
    assert [gpu.texels(texture, layer=layer) for layer in range(3)] == [[[7]], [[0]], [[7]]]


@calls("wgpuTextureCreateView")
def test_a_view_shows_a_shader_its_level_and_layer(gpu):
    texture = gpu.texture((8, 8, 2), "TextureBinding|CopyDst", mipLevelCount=2)
    gpu.write_texels(texture, [[31]], mipLevel=1, origin={"z": 1})
    view = gpu.view(texture, dimension="2D", baseMipLevel=1, baseArrayLayer=1, arrayLayerCount=1)
    seen = gpu.buffer(bytes(8))
    gpu.dispatch(gpu.compute_pipeline(LOAD), {"textureView": view}, seen)
    assert gpu.words(seen) == [4, 31]


@calls("wgpuDeviceCreateSampler")
def test_a_sampler_filters_and_wraps_as_described(gpu):
    texture = gpu.texture((2, 1), "TextureBinding|CopyDst", "RGBA8Unorm")
    gpu.write_texels(texture, [[40, 200]])
    pipeline = gpu.compute_pipeline(SAMPLE)

    def sample(sampler):
        seen = gpu.buffer(bytes(8))
        gpu.dispatch(pipeline, {"textureView": gpu.view(texture)}, {"sampler": sampler}, seen)
        return gpu.words(seen)

    assert sample(gpu.own(lib.wgpuDeviceCreateSampler(gpu.device, ffi.NULL))) == [40, 200]
    smooth = gpu.create("Sampler", magFilter="Linear", minFilter="Linear", addressModeU="Repeat")
    assert sample(smooth) == pytest.approx([80, 40], abs=2)


@calls("wgpuTextureDestroy")
def test_a_destroyed_texture_keeps_its_size_and_takes_no_write(gpu):
    texture = gpu.texture((3, 1))
    lib.wgpuTextureDestroy(texture)
    assert lib.wgpuTextureGetWidth(texture) == 3
    with pytest.raises(ValidationError, match="destroyed"), raw.error_scope(gpu.device):
        gpu.write_texels(texture, [[1]])
