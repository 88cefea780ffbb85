import numpy as np
import pytest

import wgpu_native_ffi as wn
from wgpu_native_ffi.gpu.runtime import textures
from wgpu_native_ffi.gpu.runtime.texels import FORMATS

SIZES = {"1d": (67,), "2d": (5, 67), "2d-array": (3, 5, 67), "3d": (3, 5, 67)}


@pytest.mark.parametrize("format", [name for name in FORMATS if not name.endswith(("16unorm", "16snorm"))])
def test_texels_come_back_as_they_were_written(plain, random, format):
    channels, dtype = FORMATS[format].channels, FORMATS[format].dtype
    for dimension, sizes in SIZES.items():
        texels = random.integers(0, 100, (*sizes, channels)).astype(dtype).squeeze()
        with plain.texture(texels, format, dimension=dimension) as texture:
            assert (texture.shape, texture.dtype, texture.size) == (texels.shape, dtype, sizes[::-1])
            np.testing.assert_array_equal(texture.read(), texels, strict=True)


@pytest.mark.parametrize(
    ("source", "format", "dimension", "shape"),
    [
        ((4, 5), "rgba8unorm", "2d", (4, 5, 4)),
        ((3, 5, 4), "rgba8unorm", "2d", (3, 5, 4)),
        ((3, 5, 6), "rgba8unorm", "3d", (3, 5, 6, 4)),
        (9, "rg32float", "1d", (9, 2)),
        (np.zeros((9, 4), "u1"), "rgba8unorm", "1d", (9, 4)),
        (np.zeros((3, 5, 1)), "r32float", "2d", (3, 5)),
        ([[0, 0]], "r32sint", "2d", (1, 2)),
    ],
)
def test_the_dimension_follows_from_the_shape(dev, source, format, dimension, shape):
    texture = dev.texture(source, format)
    assert (texture.dimension, texture.format, texture.shape) == (dimension, format, shape)
    assert not np.asarray(texture).any()


def test_a_shape_that_may_be_a_row_or_an_image_needs_a_dimension(dev):
    row = dev.texture(np.zeros((64, 4), "u1"))
    with pytest.raises(wn.InputError, match='dimension="1d" or dimension="2d"'):
        dev.texture(row.shape, row.format)
    assert [dev.texture(row.shape, dimension=name).shape for name in ("1d", "2d")] == [(64, 4), (64, 4, 4)]


@pytest.mark.parametrize("sizes", [(300,), (40, 70), (9, 3, 1), (2, 40, 200)])
def test_a_texture_moves_in_pieces_within_the_budget(random, monkeypatch, sizes):
    monkeypatch.setattr(textures, "MAX_UNSENT_BYTES", 1000)
    texels = random.standard_normal((*sizes[::-1], 2)).astype("f4").swapaxes(0, -2)
    with wn.Device(vram_budget=texels.nbytes + 2500) as device:
        texture, out = device.texture(texels, "rg32float"), np.empty(texels.shape, "f4")
        assert device.memory.in_use == texels.nbytes
        assert texture.read(out=out) is out and (out == texels).all()
        with pytest.raises(wn.OutOfMemoryError):
            device.texture((30, 30))
        del texture
        assert device.memory.in_use == 0


@pytest.mark.parametrize(
    ("dimension", "place"), [("1d", "id.x"), ("2d", "id.xy"), ("2d-array", "id.xy, id.z"), ("3d", "id")]
)
@pytest.mark.parametrize(
    ("format", "scalar"), [("rgba16float", "f32"), ("r32sint", "i32"), ("rgba8uint", "u32")]
)
def test_a_kernel_loads_and_stores_texels(webgpu, random, dimension, place, format, scalar):
    kind = dimension.replace("-", "_")
    kernel = webgpu.kernel(
        f"""@group(0) @binding(0) var source: texture_{kind}<{scalar}>;
        @group(1) @binding(0) var doubled: texture_storage_{kind}<{format}, write>;
        @compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) {{
            textureStore(doubled, {place}, 2 * textureLoad(source, {place}, 0));
        }}"""
    )
    source, doubled = (webgpu.texture(SIZES[dimension], format, dimension=dimension) for _ in range(2))
    source.write(texels := random.integers(0, 100, source.shape))
    kernel(source, doubled=doubled, threads=source.size)
    pending = doubled.read_async()
    doubled.write(np.zeros_like(texels))
    np.testing.assert_array_equal(pending.result(), 2 * texels)


def test_a_storage_texture_is_read_and_written_in_place(webgpu):
    kernel = webgpu.kernel(
        """@group(0) @binding(0) var image: texture_storage_2d<r32float, read_write>;
        @compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) {
            textureStore(image, id.xy, textureLoad(image, id.xy) + 1);
        }"""
    )
    steps = webgpu.sequence()
    steps.add(kernel, image := webgpu.texture([[1, 2]], "r32float"), threads=image.size)
    steps.run(repeat=3)
    assert image.read().tolist() == [[4, 5]]


SAMPLE = """
@group(0) @binding(0) var image: texture_2d<f32>;
@group(0) @binding(1) var how: sampler;
@group(0) @binding(2) var<storage> places: array<vec2f>;
@group(0) @binding(3) var<storage, read_write> out: array<f32>;
@compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = textureSampleLevel(image, how, places[id.x], 0).r;
}"""

GATHERED = "f32(textureGather(0, image, how, places[id.x]).x)"


def sampled(device, format, **options):
    image, out = device.texture([[0, 8], [16, 24]], format), device.zeros(3)
    places = [(0.375, 0.25), (1.25, 0.25), (0.25, 1.75)]
    device.kernel(SAMPLE)(image, device.sampler(**options), places, out, threads=3)
    return out.read().tolist()


def test_samplers_interpolate_and_wrap(webgpu):
    assert sampled(webgpu, "r16float") == [2, 8, 16]
    assert sampled(webgpu, "r16float", filter="nearest", address="repeat") == [0, 0, 16]
    assert sampled(webgpu, "r16float", address=("repeat", "mirror-repeat")) == [2, 0, 0]


def test_float32_is_interpolated_where_the_device_can(webgpu):
    assert sampled(webgpu, "r32float", filter="nearest") == [0, 8, 16]
    if "float32-filterable" in webgpu.features:
        assert sampled(webgpu, "r32float") == [2, 8, 16]
    else:
        with pytest.raises(wn.ValidationError, match="float32-filterable"):
            sampled(webgpu, "r32float")


def test_integers_are_gathered_but_not_interpolated(webgpu):
    text = SAMPLE.replace("<f32>;\n@group(0) @binding(1)", "<u32>;\n@group(0) @binding(1)")
    kernel = webgpu.kernel(text.replace("textureSampleLevel(image, how, places[id.x], 0).r", GATHERED))
    image, out = webgpu.texture([[1, 2], [3, 4]], "r8uint"), webgpu.zeros(1)
    kernel(image, webgpu.sampler(filter="nearest"), [(0.5, 0.5)], out, threads=1)
    assert out.read() == [3]
    with pytest.raises(wn.ValidationError, match="nearest"):
        kernel(image, webgpu.sampler(), [(0.5, 0.5)], out, threads=1)


def test_mip_levels_are_built_from_one_another(webgpu):
    module = webgpu.module(
        """@group(0) @binding(0) var fine: texture_2d<f32>;
        @group(0) @binding(1) var coarse: texture_storage_2d<r32float, write>;
        @group(0) @binding(2) var<storage, read_write> top: vec2f;
        @compute @workgroup_size(1) fn halve(@builtin(global_invocation_id) id: vec3u) {
            let at = 2 * id.xy;
            textureStore(coarse, id.xy, textureLoad(fine, at, 0) + textureLoad(fine, at + 1, 0));
        }
        @compute @workgroup_size(1) fn peek() {
            top = vec2(f32(textureNumLevels(fine)), textureLoad(fine, vec2(0), 2).r);
        }"""
    )
    before = webgpu.memory.in_use
    pyramid = webgpu.texture(np.arange(20).reshape(4, 5), "r32float", mip_levels=3)
    assert webgpu.memory.in_use - before == 4 * (20 + 4 + 1)
    for level in (1, 2):
        module.kernel("halve")(
            pyramid.level(level - 1), pyramid.level(level), threads=pyramid.level(level).size
        )
    module.kernel("peek")(pyramid, top=(top := webgpu.zeros(2)), groups=1)
    assert pyramid.level(1).read().tolist() == [[6, 10], [26, 30]] and top.read().tolist() == [3, 36]


def test_six_layers_bind_as_a_cube(dev):
    text = SAMPLE.replace("texture_2d", "texture_cube").replace("vec2f", "vec3f")
    faces = dev.texture(np.arange(6).reshape(6, 1, 1), "r16float", dimension="2d-array")
    dev.kernel(text)(faces, dev.sampler(), [(-1, 0, 0), (0, 0, 1)], out := dev.zeros(2), threads=2)
    assert out.read().tolist() == [1, 4]
