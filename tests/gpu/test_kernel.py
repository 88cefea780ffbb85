import struct

import numpy as np
import pytest
from helpers import SCALE, native_counts

import wgpu_native_ffi as wn

OUT = "@group(0) @binding(0) var<storage, read_write> out: array<u32>;\n"


def test_a_kernel_is_compiled_once(dev):
    assert dev.module(SCALE) is dev.module(SCALE)
    assert dev.kernel(SCALE) is dev.module(SCALE).kernel("main")


def test_a_call_sees_the_writes_before_it_and_not_those_after(dev):
    source, out, factor = dev.upload(np.arange(100, dtype="f4")), dev.zeros(100), np.array(2, "f4")
    dev.kernel(SCALE)(source, out, factor, groups=2)
    factor[...] = 10
    source.write(np.ones(100))
    dev.kernel(SCALE)(source, out, factor, groups=2)
    np.testing.assert_array_equal(out.read(), 2 * np.arange(100) + 10)


def test_values_and_buffers_bind_as_storage_or_uniform(webgpu):
    kernel = webgpu.kernel(
        OUT
        + """struct Options { scale: vec3u }
        @group(0) @binding(1) var<storage> values: array<u32>;
        @group(0) @binding(2) var<uniform> options: Options;
        @compute @workgroup_size(1) fn main() {
            out[0] = values[arrayLength(&values) - 1] * options.scale.z;
        }"""
    )
    out = webgpu.zeros(1, "u4")
    for values, options, expected in [
        (np.array([1, 2, 3], "u4"), struct.pack("3I", 0, 0, 5), 15),
        (bytearray(struct.pack("I", 7)), np.array([0, 0, 2], ">u4"), 14),
        (webgpu.upload([4, 6], "u4"), webgpu.upload([0, 0, 3, 0], "u4"), 18),
        (np.uint32(9), np.array((1, 2, 3), "u4,u4,u4"), 27),
    ]:
        kernel(out, values, options, groups=1)
        assert out.read() == [expected]


def test_views_bind_some_rows(webgpu):
    source, out = webgpu.upload(np.arange(256, dtype="f4").reshape(4, 64)), webgpu.zeros((4, 64))
    webgpu.kernel(SCALE)(source.view(3), out.view(1, 2), np.float32(1), groups=4)
    assert out.read()[:, 0].tolist() == [0, 192, 0, 0]


def test_groups_can_have_three_dimensions_or_be_none(dev):
    kernel = dev.kernel(
        OUT + "@compute @workgroup_size(1) fn main(@builtin(num_workgroups) n: vec3u) "
        "{ out[0] = dot(n, vec3u(100, 10, 1)); }"
    )
    out = dev.zeros(1, "u4")
    for groups, expected in [(np.int64(2), 211), ((2, 3), 231), ([2, 3, 4], 234), (0, 234), ((1, 0), 234)]:
        kernel(out, groups=groups)
        assert out.read() == [expected]


def test_bindings_that_an_entry_point_does_not_use_are_ignored(dev):
    module = dev.module(
        OUT
        + """const THIRD = 1 + 1;
        @group(0) @binding(1) var<uniform> unused: u32;
        @binding(THIRD) @group(0) var<uniform> größe: u32;
        @group(0) @binding(2u) var<storage> same_number: array<u32>;
        @group(1) @binding(0) var picture: texture_2d<f32>;
        struct Pair { unused: u32, b: u32 }
        fn helper(unused: u32) -> u32 { return größe + unused; } /* nested /* unused */ picture */
        @compute @workgroup_size(1) fn first() { out[0] = helper(1u); } // unused
        @compute @workgroup_size(1) fn second() {
            var pair: Pair;
            for (var unused = 0u; unused < 2u; unused++) { pair.unused += 1u; }
            { let größe = 5u; pair.b = größe; }
            let same_number = same_number[0];
            out[0] = same_number + pair.unused + pair.b;
        }
        @compute @workgroup_size(1) fn nothing() {}"""
    )
    assert module.entry_points == ("first", "second", "nothing")
    out = dev.zeros(1, "u4")
    for name, expected in [("first", 11), ("second", 17)]:
        module.kernel(name)(out, None, np.uint32(10), "more than there are", groups=1)
        assert out.read() == [expected]
    module.kernel("nothing")(groups=1)


CONSTANTS = (
    OUT
    + """override SIZE = 4u; @id(7) override GAIN: f32 = 1.0; override ON: bool = true;
    override REQUIRED: i32;
    @compute @workgroup_size(SIZE) fn main(@builtin(local_invocation_index) i: u32) {
        if ON { out[i] = u32(GAIN * f32(REQUIRED)); }
    }"""
)


def test_constants_are_set_by_name(dev):
    for constants, expected in [
        ({"REQUIRED": 3}, [3] * 4 + [0]),
        ({"REQUIRED": np.int32(-4), "GAIN": -2.5, "SIZE": 2}, [10, 10, 0, 0, 0]),
        ({"REQUIRED": 3, "ON": False}, [0] * 5),
    ]:
        out = dev.zeros(5, "u4")
        dev.kernel(CONSTANTS, constants=constants)(out, groups=1)
        assert out.read().tolist() == expected
    assert dev.kernel(CONSTANTS, constants={"REQUIRED": 3}) is dev.kernel(
        CONSTANTS, constants={"REQUIRED": 3.0}
    )


@pytest.mark.parametrize(
    ("constants", "error", "message"),
    [
        ({}, wn.ShaderError, "REQUIRED"),
        ({"REQUIRED": 1, "SIZ": 1}, wn.ShaderError, "SIZE, GAIN, ON, REQUIRED"),
        ({"REQUIRED": 1, "SIZE": -1}, wn.ShaderError, "`SIZE` has no value with these constants"),
        ({"REQUIRED": 1, "SIZE": 0}, wn.ShaderError, "not positive"),
        ({"REQUIRED": 2**40}, wn.ShaderError, "range|doesn't fit|too"),
        ({"REQUIRED": 1.5}, wn.InputError, "integer"),
        ({"REQUIRED": float("nan")}, wn.InputError, "finite"),
        ({"REQUIRED": 10**400}, wn.InputError, "finite"),
        ({"REQUIRED": "1"}, wn.InputError, "number"),
        ([1], wn.InputError, "map names"),
    ],
)
def test_bad_constants_are_refused(dev, constants, error, message):
    with pytest.raises(error, match=message):
        dev.kernel(CONSTANTS, constants=constants)


def test_bad_wgsl_shows_the_line_and_an_excerpt(dev):
    with pytest.raises(wn.ShaderError, match=r"(?s)wgsl:3:\d+.*out\[0\] = oops"):
        dev.kernel(OUT + "@compute @workgroup_size(1) fn main() {\n out[0] = oops; }")


def test_an_unknown_entry_point_lists_those_that_exist(dev):
    with pytest.raises(wn.ShaderError, match=r"'mian'.*has: main\."):
        dev.kernel(SCALE, "mian")


@pytest.mark.parametrize(
    ("declarations", "size"),
    [
        ("var<workgroup> w: array<f32, 5000>;", 20_000),
        ("var<workgroup> w: array<vec3f, N * 2 + (1 << 3)>; override N = 996;", 32_000),
        (
            "var<workgroup> w: array<array<vec2<u32>, S.x>, max(S.y, 0x2u),>; const S = vec2(1000u, 3u);",
            24_000,
        ),
        (
            "var<workgroup> w: A; alias A = array<atomic<i32>, u32(2.5e3f) * "
            "select(1u, 2u, 1 < 2 && !false)>;",
            20_000,
        ),
        (
            "struct P { a: f32, b: mat3x3<f32>, @size(20) c: u32, @align(64) d: vec2f } "
            "var<workgroup> w: array<P, 100>;",
            19_200,
        ),
    ],
)
def test_workgroup_storage_is_measured(plain, declarations, size):
    with pytest.raises(wn.ShaderError, match=f"needs {size:,}, but .*storage_size is 16,384"):
        plain.kernel(declarations + "@compute @workgroup_size(1) fn main() { let p = &w; }")


def test_workgroup_storage_counts_only_what_the_entry_point_uses(plain):
    kernel = plain.kernel(
        OUT + "var<workgroup> used: array<u32, 4096>; var<workgroup> other: array<u32, 4096>;"
        "@compute @workgroup_size(1) fn main() { used[4095] = 7u; out[0] = used[4095]; }"
    )
    kernel(out := plain.zeros(1, "u4"), groups=1)
    assert out.read() == [7]


@pytest.mark.parametrize(
    ("declarations", "size", "message"),
    [
        ("override N = 4096.2;", "u32(round(N))", "needs 4,096"),
        ("override P = 12u; const T = vec2<u32>(8, 8) * 2u;", "T.yx.x * P * 32u", "needs 6,144"),
        (
            "override P = 1u; const S = array(2u, 5000u); const V = min(vec2u(S[1]), vec2(9000u, 1u));",
            "V.x * P",
            "5,000",
        ),
        ("override N = 7u;", "reverseBits(N << 8u)", "needs 14,680,064"),
    ],
)
def test_a_workgroup_size_past_the_limit_is_refused_whatever_its_expression(dev, declarations, size, message):
    with pytest.raises(wn.ShaderError, match=message):
        dev.kernel(f"{declarations} @compute @workgroup_size({size}) fn main() {{}}")


def test_names_may_be_in_any_script_or_those_of_builtins(dev):
    kernel = dev.kernel(
        """@group(0) @binding(0) var<storage, read_write> मान: array<u32>;
        @group(0) @binding(1) var<uniform> local_invocation_index: u32;
        const re\u0301s = 2; const lambda = 1;
        @compute @workgroup_size(re\u0301s + lambda)
        fn main(@builtin(local_invocation_index) i: u32) { मान[i] = 1u; }"""
    )
    kernel(out := dev.zeros(4, "u4"), groups=1)
    assert out.read().tolist() == [1, 1, 1, 0]


def test_bad_arguments_are_named(plain):
    dev = plain
    kernel, a, b, one = dev.kernel(SCALE), dev.zeros(128), dev.zeros(128), np.float32(1)
    for arguments, error, message in [
        ((a, b), wn.InputError, r"Argument 2 \(factor\) of main: it is missing"),
        ((a, b, np.complex64(1)), wn.InputError, "complex64"),
        ((dev.upload([1.0, 2.0]), b, one), wn.InputError, "holds float64"),
        ((a, b, "1"), wn.InputError, "f32"),
        ((a, np.zeros(4, "f4"), one), wn.InputError, "must be a Buffer"),
        ((np.zeros(10**5, "f4"), b, one), wn.InputError, "Upload"),
        ((np.array([None]), b, one), wn.InputError, "numbers"),
        ((a, a, one), wn.ValidationError, "source and out of main are one buffer"),
        ((a.view(1), b, one), wn.ValidationError, "multiple of"),
        ((a, b, dev.zeros(10**6)), wn.ValidationError, "max_uniform_buffer_binding_size"),
    ]:
        with pytest.raises(error, match=message):
            kernel(*arguments, groups=1)


def test_calls_hold_on_to_no_buffer_and_few_bind_groups(dev):
    def churn(times):
        for i in range(times):
            dev.kernel(SCALE)(dev.zeros(9), dev.zeros(9), np.float32(i), groups=1)
        return native_counts(dev), dev.memory.in_use

    before = dev.memory.in_use
    assert churn(20) == churn(300) and dev.memory.in_use <= before


def test_errors_show_labels(dev):
    kernel, steps = dev.kernel(SCALE, label="scale é"), dev.sequence()
    out, counts = dev.zeros(4, label="totals"), dev.upload([1, 2], "u4", label="counts")
    with pytest.raises(wn.InputError, match=r"\(source\) of scale é, given <Buffer 'counts' \(1,\) uint32>"):
        kernel(counts[:1], out, 1, groups=1)
    steps.add(kernel, [1], out, 1, groups=1)
    assert [name for name, _ in steps.profile()] == ["scale é"] and dev.kernel(SCALE).label == kernel.name
    out.close()
    with pytest.raises(wn.StateError, match="buffer 'totals' is closed"):
        steps.run()
    with pytest.raises(wn.DimensionMismatchError, match="<Texture 'mask' 2d"):
        dev.texture((2, 2), label="mask").write([1])
    with pytest.raises(wn.ShaderError, match=r"^blur: "):
        dev.kernel("fn", label="blur")
    for label in (1, "a\0b", "\ud800"):
        with pytest.raises(wn.InputError, match="label must be"):
            dev.zeros(1, label=label)
