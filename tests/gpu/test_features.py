"""WGSL that needs an optional feature."""

import pytest

import wgpu_native_ffi as wn

SHADER = (
    "@group(0) @binding(0) var<storage, read_write> v: {};\n@compute @workgroup_size(1) fn main() {{ {} }}"
)
SUM = SHADER.format("u32", "v = subgroupAdd(5u);")


@pytest.mark.parametrize(
    "directive",
    [
        "enable subgroups;",
        "enable f16, subgroups;",
        "enable subgroups, f16,;",
        "/* é */ enable /* ; */\n subgroups; // enable subgroups;\nenable f16;",
    ],
)
def test_enable_subgroups_compiles_and_keeps_the_line_numbers(dev, directive):
    dev.kernel(f"{directive}\nconst subgroups = 1;\n{SUM}")(out := dev.zeros((), "u4"), groups=1)
    assert out.item() == 5
    with pytest.raises(wn.ShaderError, match=rf"wgsl:{directive.count(chr(10)) + 1}:\d+(.|\n)*const x = ;"):
        dev.module(f"{directive} const x = ;")


@pytest.mark.parametrize(
    ("feature", "wgsl", "dtype", "expected"),
    [
        ("shader-f64", SHADER.format("f64", "v = 1.0lf + 1e-12lf;"), "f8", 1 + 1e-12),
        ("shader-f64", SHADER.format("u32", "v = u32(f64(v) + 2.5);"), "u4", 2),
        ("shader-int64", SHADER.format("i64", "v = -1li << 40u;"), "i8", -(2**40)),
        ("shader-float32-atomic", SHADER.format("atomic<f32>", "atomicAdd(&v, 1.5);"), "f4", 1.5),
        ("shader-f16", "enable f16;" + SHADER.format("f32", "v = f32(f16(v) + 2h);"), "f4", 2),
        ("subgroup", "enable subgroups;" + SUM, "u4", 5),
    ],
)
def test_a_missing_feature_is_named_and_can_be_added(dev, plain, feature, wgsl, dtype, expected):
    is_offered = feature in dev.info.features
    advice = rf'extra_features=\["{feature}"\]' if is_offered else "which this adapter does not have"
    with pytest.raises(wn.ShaderError, match=rf'^The shader needs the feature "{feature}".*{advice}'):
        plain.kernel(wgsl)
    if is_offered:
        with wn.Device(extra_features=iter([feature])) as device:
            assert device.features == dev.features | {feature}
            device.kernel(wgsl)(out := device.zeros((), dtype), groups=1)
            assert out.item() == expected


def test_extra_features_must_be_names_that_the_adapter_has():
    with pytest.raises(wn.InputError, match="collections of names"):
        wn.Device(extra_features="shader-f64")
    with pytest.raises(wn.DeviceRequestError, match="no feature 'f64'"):
        wn.Device(extra_features=["f64"])
