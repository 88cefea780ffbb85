"""Workgroup sizes and memory are what WGSL specifies."""

import pytest
from shader_variants import distinct

import wgpu_native_ffi as wn
from wgpu_native_ffi._util.shipped import shader_stem
from wgpu_native_ffi.gpu.wgsl import syntax
from wgpu_native_ffi.gpu.wgsl.constants import Constants
from wgpu_native_ffi.gpu.wgsl.reflection import EntryPoint

OUT = "@group(0) @binding(0) var<storage, read_write> out: array<atomic<u32>>;\n"


def test_threads_count_from_zero_in_every_workgroup(webgpu):
    kernel = webgpu.kernel(
        OUT
        + """var<workgroup> count: atomic<u32>;
        @compute @workgroup_size(16) fn main(@builtin(workgroup_id) id: vec3u) {
            atomicAdd(&count, 1u);
            workgroupBarrier();
            atomicStore(&out[id.x], atomicLoad(&count));
        }"""
    )
    kernel(out := webgpu.zeros(3000, "u4"), groups=3000)
    assert (out.read() == 16).all()


MEMORY = (
    OUT
    + """struct Cell { hits: array<atomic<i32>, 3>, at: vec3f, is_set: bool, m: mat2x3f, flags: vec2<bool> }
    struct Ids { @builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32 }
    alias Row = array<Cell, 5>; override N = 3u; const zero_workgroup = 1u;
    var<workgroup> cells: array<Row, 2>; /* a /* comment */ */ var<workgroup> line: array<u32, N * 100u>;
    fn count_and_spoil() {
        var set_values = 0u;
        for (var i = 0u; i < N * 100u; i++) {
            let cell = &cells[i % 2u][i % 5u];
            let others = any((*cell).at != vec3f()) || (*cell).is_set
                || (*cell).m[1].z != 0 || any((*cell).flags);
            set_values += line[i] + u32(others) + u32(atomicLoad(&(*cell).hits[i % 3u]));
        }
        atomicAdd(&out[0], set_values);
        workgroupBarrier();
        for (var i = 0u; i < N * 100u; i++) {
            let cell = &cells[i % 2u][i % 5u];
            line[i] = 1u; (*cell).at.z = 1; (*cell).is_set = true; (*cell).m[1].z = 1; (*cell).flags.y = true;
            atomicStore(&(*cell).hits[i % 3u], 1);
        }
        workgroupBarrier();
        atomicAdd(&out[1], line[N] * zero_workgroup);
    }"""
)


@pytest.mark.parametrize(
    "parameters",
    ["", "@builtin(local_invocation_index) line: u32,", "ids: Ids", "@builtin(workgroup_id) N: vec3u"],
)
def test_all_workgroup_memory_starts_at_zero(webgpu, parameters):
    text = f"{MEMORY} @compute @workgroup_size(N, 2, 2) fn main({parameters}) {{ count_and_spoil(); }}"
    webgpu.kernel(text, constants={"N": 2})(out := webgpu.zeros(2, "u4"), groups=300)
    assert out.read().tolist() == [0, 8 * 300]


@pytest.mark.parametrize(
    ("declarations", "expression", "expected"),
    [
        ("const N = (~0u) >> 26u;", "N", 63),
        ("", "countTrailingZeros(256u)", 8),
        ("struct S { a: u32, b: u32 } const C = S(3u, 5u);", "C.b", 5),
        ("alias U = u32;", "U(7.9)", 7),
        ("const A = -7;", "-(A / 2) + A % 2", 2),
        ("const F: f32 = 5;", "u32(F / 2 * 2)", 5),
        ("const W = 1u - 2u;", "W / 0x10000000u", 15),
        ("override N = 3u;", "reverseBits(N << 28u)", 12),
        ("override ON = true; override N = select(2, 6, ON);", "N + 1", 7),
        ("const min = 9;", "min", 9),
    ],
)
def test_any_constant_expression_can_size_a_workgroup_an_array_or_a_binding(
    dev, declarations, expression, expected
):
    number = "0" if "override" in declarations else expression
    kernel = dev.kernel(
        f"""{declarations} var<workgroup> w: array<u32, {expression}>;
        @group(0) @binding({number}) var<storage, read_write> count: atomic<u32>;
        @compute @workgroup_size({expression}) fn main() {{ atomicAdd(&count, w[0] + 1u); }}"""
    )
    kernel(count=(count := dev.zeros(1, "u4")), groups=1)
    assert count.read() == [expected] and kernel.workgroup_size == (expected, 1, 1)


def test_the_shipped_kernels_need_no_round_trip_to_evaluate_their_sizes():
    for wgsl, (name, _) in list(distinct([False]).items())[::23]:
        declarations = syntax.parse(syntax.tokenize(wgsl))
        entry = EntryPoint(
            declarations, f"{shader_stem(name)}_main", Constants(declarations, pytest.fail), name
        )
        assert entry.workgroup_size[0] >= 1


def test_overrides_go_by_name_or_id(dev):
    text = (
        OUT + "alias I = i32; @id(3 + 4) override A = 1u; @id(0) override B: I;"
        "override C = -abs(2); override D = -sqrt(2.0);"
        "@compute @workgroup_size(1) fn main() { atomicStore(&out[0], A * u32(B) + u32(D * f32(C))); }"
    )
    for constants in ({7: 2, 0: 5}, {"7": 2, "B": 5, "D": -1.25}):
        dev.kernel(text, constants=constants)(out := dev.zeros(1, "u4"), groups=1)
        assert out.read() == [12]
    for constants, message in [
        ({7: 1, "A": 1}, "both"),
        ({0: 0.5}, "integer"),
        ({0: 1, "C": 0.5}, "integer"),
    ]:
        with pytest.raises(wn.InputError, match=message):
            dev.kernel(text, constants=constants)
    with pytest.raises(wn.ShaderError, match="no override 8"):
        dev.kernel(text, constants={8: 1})
