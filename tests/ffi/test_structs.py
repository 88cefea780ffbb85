"""``raw.new`` and string views. test_layout.py holds the defaults against a C compiler."""

import gc
import re
import weakref
from collections import defaultdict
from pathlib import Path

import pytest

from wgpu_native_ffi import InputError, ffi, get_include, lib, raw

STRUCTS = [name for name in ffi.list_types()[0] if ffi.typeof(name).kind == "struct"]


def test_given_members_leave_the_others_at_their_defaults():
    texture = raw.new("WGPUTextureDescriptor", size=(8, 4), label="größe\0€", viewFormats=[5, 6])
    assert (texture.size.width, texture.size.height, texture.size.depthOrArrayLayers) == (8, 4, 1)
    assert (texture.mipLevelCount, list(texture.viewFormats[0 : texture.viewFormatCount])) == (1, [5, 6])
    assert raw.string(texture.label) == "größe\0€"
    attachments = [{"loadOp": 2}, raw.new("WGPURenderPassColorAttachment", depthSlice=3)]
    drawing = raw.new("WGPURenderPassDescriptor", colorAttachments=attachments, timestampWrites={})
    assert [each.depthSlice for each in drawing.colorAttachments[0:2]] == [lib.WGPU_DEPTH_SLICE_UNDEFINED, 3]
    assert drawing.timestampWrites.endOfPassWriteIndex == lib.WGPU_QUERY_SET_INDEX_UNDEFINED
    assert not drawing.depthStencilAttachment


def test_enums_and_flags_take_names_at_any_depth():
    texture = raw.new(
        "WGPUTextureDescriptor", format="RGBA8Unorm", usage="CopySrc | CopyDst", viewFormats=["NV12", 5]
    )
    assert texture.format == lib.WGPUTextureFormat_RGBA8Unorm
    assert texture.usage == lib.WGPUTextureUsage_CopySrc | lib.WGPUTextureUsage_CopyDst
    assert list(texture.viewFormats[0:2]) == [lib.WGPUNativeTextureFormat_NV12, 5]
    assert raw.new("WGPUBufferDescriptor", usage="CopySrc").usage == lib.WGPUBufferUsage_CopySrc

    layout = raw.new(
        "WGPUBindGroupLayoutDescriptor", entries=[{"visibility": "Compute", "buffer": {"type": "Storage"}}]
    )
    assert layout.entries.visibility == lib.WGPUShaderStage_Compute
    assert layout.entries.buffer.type == lib.WGPUBufferBindingType_Storage


def test_the_specifications_spellings_are_names_too():
    device = raw.new("WGPUDeviceDescriptor", requiredFeatures=["shader-f16", "immediates"])
    assert list(device.requiredFeatures[0:2]) == [
        lib.WGPUFeatureName_ShaderF16,
        lib.WGPUNativeFeature_Immediates,
    ]
    assert (
        raw.new("WGPUTextureViewDescriptor", dimension="2d-array").dimension
        == lib.WGPUTextureViewDimension_2DArray
    )


def test_every_member_takes_every_name_of_the_type_that_the_header_gives_it():
    headers = "".join(Path(get_include(), name).read_text() for name in ("webgpu.h", "wgpu.h"))
    names_by_type = defaultdict(list)
    for constant in dir(lib):
        type_name, _, name = constant.partition("_")
        if name and name != "Force32":
            names_by_type[type_name].append(name)

    tried = set()
    for struct, body in re.findall(r"typedef struct (\w+)\s*\{(.*?)\}\s*\1\b", headers, re.DOTALL):
        for type_name, member in re.findall(r"^\s*(WGPU\w+) (\w+);", body, re.MULTILINE):
            for name in names_by_type[type_name]:
                assert getattr(raw.new(struct, **{member: name}), member) == getattr(
                    lib, f"{type_name}_{name}"
                )
                tried.add(type_name)
    assert len(tried) > 45 and {"WGPUColorWriteMask", "WGPUInstanceFlag", "WGPUVertexFormat"} <= tried


def test_a_binding_layout_is_unused_until_it_is_given():
    entry = raw.new("WGPUBindGroupLayoutEntry", buffer={})
    assert entry.buffer.type == lib.WGPUBufferBindingType_Undefined
    assert entry.sampler.type == lib.WGPUSamplerBindingType_BindingNotUsed


def test_the_null_string_differs_from_the_empty_one():
    null, empty = raw.string_view(None), raw.string_view("")
    assert (bool(null.data), null.length, bool(empty.data), empty.length) == (False, lib.WGPU_STRLEN, True, 0)
    terminated = raw.new("WGPUStringView", data=ffi.new("char[]", b"to the end\0 not this"))
    assert [*map(raw.string, (null, empty, terminated))] == ["", "", "to the end"]


def test_extensions_are_tagged_and_chain():
    extensions = [name for name in STRUCTS if "chain" in dict(ffi.typeof(name).fields)]
    assert len(extensions) > 20
    for name in extensions:
        assert raw.new(name).chain.sType == getattr(lib, f"WGPUSType_{name.removeprefix('WGPU')}")
    first = raw.new("WGPUDeviceExtras", chain={"next": raw.new("WGPUNativeLimits")})
    link = raw.new("WGPUDeviceDescriptor", nextInChain=first).nextInChain
    assert (link.sType, link.next.sType) == (lib.WGPUSType_DeviceExtras, lib.WGPUSType_NativeLimits)


def test_a_list_sets_the_count_of_every_array():
    tried = 0
    for name in STRUCTS:
        fields = {member: field.type for member, field in ffi.typeof(name).fields}
        fields.pop("timedWaitAnyMaxCount", None)  # A limit
        for count in [each for each, kind in fields.items() if kind.cname == "size_t" and "Count" in each]:
            [array] = [each for each in fields if each[: len(count) - 6] == count[:-6] and each != count]
            item = {"struct": {}, "pointer": ffi.NULL}.get(fields[array].item.kind, 1)
            assert getattr(raw.new(name, **{array: [item] * 3}), count) == 3
            tried += 1
    assert tried > 20


@pytest.mark.parametrize("by_value", [False, True])
def test_members_live_as_long_as_the_struct_and_no_longer(by_value):
    text = ffi.new("char[]", b"SIZE")
    watched = weakref.ref(text)
    stage = raw.new("WGPUComputeState", constants=[{"key": {"data": text}}])
    outer = raw.new("WGPUComputePipelineDescriptor", compute=stage)
    outer = outer[0] if by_value else outer
    del text, stage
    gc.collect()
    assert watched() is not None and raw.string(outer.compute.constants.key) == "SIZE"
    del outer
    assert watched() is None


@pytest.mark.parametrize(
    ("name", "members", "message"),
    [
        ("WGPUBuferDescriptor", {}, "no struct 'WGPUBuferDescriptor'"),
        ("WGPUBuffer", {}, "no struct"),
        ("struct WGPUBufferImpl", {}, "no struct"),
        (None, {}, "no struct"),
        ("WGPUBufferDescriptor", {"length": 4}, "no member 'length'. It has: nextInChain, label, usage"),
        ("WGPUBufferDescriptor", {"size": -4}, r"WGPUBufferDescriptor\.size cannot be -4"),
        ("WGPUBufferDescriptor", {"size": 4.5}, "size cannot be 4.5"),
        ("WGPUBufferDescriptor", {"size": "CopySrc"}, "size cannot be 'CopySrc'"),
        ("WGPUBufferDescriptor", {"usage": "CopySrc|Storge"}, r"\.usage: .* no 'Storge'. It has: .*Storage"),
        ("WGPUBufferDescriptor", {"usage": "CopySrc|"}, "WGPUBufferUsage has no ''"),
        ("WGPUTextureDescriptor", {"usage": "MapRead"}, "WGPUTextureUsage has no 'MapRead'"),
        ("WGPUTextureDescriptor", {"format": "RGBA8Unrom"}, "closest names are: RGBA8Unorm,"),
        ("WGPUTextureDescriptor", {"dimension": "1D|2D"}, r"WGPUTextureDimension has no '1D\|2D'"),
        (
            "WGPUTextureDescriptor",
            {"viewFormats": ["R8Uint", "Force32"]},
            r"viewFormats\[1\]: .* no 'Force32'",
        ),
        ("WGPUBufferDescriptor", {"label": 3}, "label .* cannot be 3"),
        ("WGPUBufferDescriptor", {"label": "\ud800"}, "not valid Unicode"),
        ("WGPUBufferDescriptor", {"nextInChain": {}}, "nextInChain cannot be"),
        ("WGPUBufferDescriptor", {"nextInChain": raw.new("WGPUColor")}, "nextInChain cannot be"),
        ("WGPUTextureDescriptor", {"size": (1, 1, 1, 1)}, "size .* cannot be"),
        ("WGPUTextureDescriptor", {"size": raw.new("WGPUColor")}, "size cannot be"),
        ("WGPUBindGroupDescriptor", {"entries": [{}, {"buffer": 7}]}, r"entries\[1\]\.buffer cannot be 7"),
        ("WGPUBindGroupDescriptor", {"entries": {}}, "takes a list"),
        ("WGPUBindGroupDescriptor", {"entryCount": 2}, "there is no entries"),
        ("WGPUBindGroupDescriptor", {"entries": [{}], "entryCount": 2}, "entryCount must be .* 0 to 1"),
        ("WGPUBindGroupDescriptor", {"entries": raw.new("WGPUBindGroupEntry")}, "entryCount is needed"),
        ("WGPUBufferMapCallbackInfo", {"callback": print}, "callback cannot be"),
    ],
)
def test_a_mistake_is_named(name, members, message):
    with pytest.raises(InputError, match=message):
        raw.new(name, **members)
