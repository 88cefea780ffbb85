"""Bind groups, immediates, thread counts and indirect dispatch."""

import numpy as np
import pytest
from helpers import SCALE

import wgpu_native_ffi as wn

OUT = "@group(0) @binding(0) var<storage, read_write> out: array<u32>;\n"
GRID = (
    OUT + "@compute @workgroup_size(8, 4) fn grid(@builtin(num_workgroups) n: vec3u) "
    "{ out[0] = dot(n, vec3u(100, 10, 1)); }"
)


def test_a_kernel_lists_its_bindings(dev):
    kernel = dev.kernel(
        """struct P { at: vec3f } struct All { p: array<P> } override X = 2;
        @group(2) @binding(1) var image: texture_2d<f32>;
        @group(0) @binding(7) var<storage, read_write> all: All;
        @group(0) @binding(2) var<uniform> t: f32;
        @group(2) @binding(0) var how: sampler;
        @group(1) @binding(0) var<storage> points: array<vec3f>;
        @group(1) @binding(1) var canvas: texture_storage_2d<r32uint, write>;
        @group(1) @binding(2) var<uniform> unused: u32;
        @compute @workgroup_size(X, 3) fn only() {
            _ = image; _ = &all; _ = t; _ = how; _ = &points; _ = canvas;
        }""",
        constants={"X": 5},
    )
    assert (kernel.name, kernel.workgroup_size) == ("only", (5, 3, 1))
    assert list(kernel.bindings.items()) == [
        ("t", (0, 2, "uniform", np.dtype("f4"))),
        ("all", (0, 7, "storage", np.dtype({"names": ["at"], "formats": ["3f4"], "itemsize": 16}))),
        ("points", (1, 0, "read-only-storage", np.dtype(("f4", (4,))))),
        ("canvas", (1, 1, "storage-texture", None)),
        ("how", (2, 0, "sampler", None)),
        ("image", (2, 1, "texture", None)),
    ]


def test_kernels_with_different_groups_follow_one_another(webgpu):
    def adder(*places):
        names = [f"v{group}_{number}" for group, number in places]
        text = "".join(
            f"@group({group}) @binding({number}) var<uniform> {name}: u32;"
            for (group, number), name in zip(places, names, strict=True)
        )
        total = "@group(1) @binding(0) var<storage, read_write> total: u32;"
        return webgpu.kernel(
            f"{text} {total} @compute @workgroup_size(1) fn main() {{ total += {' + '.join(names)}; }}"
        )

    total, steps = webgpu.zeros(1, "u4"), webgpu.sequence()
    steps.add(adder((3, 999)), total=total, v3_999=1, groups=1)
    steps.add(adder((0, 1), (2, 5)), None, 10, total=total, v2_5=100, groups=1)
    steps.add(adder((0, 1), (3, 999)), None, 1000, total=total, v3_999=10_000, groups=1)
    steps.run(repeat=2)
    assert steps.run_and_read(total) == [33_333]


def test_a_group_past_the_limit_is_refused(plain):
    with pytest.raises(wn.ShaderError, match="max_bind_groups"):
        plain.kernel(
            "@group(4) @binding(0) var<uniform> u: u32; @compute @workgroup_size(1) fn f() { _ = u; }"
        )


IMMEDIATE = (
    OUT + "struct Step { place: u32, by: vec3u } var<immediate> step: Step;"
    "@group(0) @binding(1) var<uniform> more: u32;"
    "@compute @workgroup_size(1) fn main() { out[step.place] += step.by.z + more; }"
)


def test_immediates_are_set_for_each_dispatch(dev, plain):
    kernel, out, steps = dev.kernel(IMMEDIATE), dev.zeros(3, "u4"), dev.sequence()
    assert kernel.bindings["step"][:3] == (None, None, "immediate")
    for place in range(2):
        kernel(out, 0, step=(place, (0, 0, 1)), groups=1)
        step = steps.add(kernel, out, 0, step={"place": place, "by": (0, 0, 10)}, groups=1)
    steps.run(repeat=2)
    step.update(step=(2, (0, 0, 5)), more=100)
    assert steps.run_and_read(out).tolist() == [31, 21, 105]
    with pytest.raises(wn.InputError, match="small value"):
        kernel(out, 0, step=dev.zeros(8, "u4"), groups=1)
    with pytest.raises(wn.ShaderError):
        plain.kernel(IMMEDIATE)
    with pytest.raises(wn.ShaderError, match="max_immediate_size"):
        dev.kernel(IMMEDIATE.replace("by: vec3u", "by: vec3u, rest: array<vec4u, 4096>"))


def test_a_uniform_takes_values_and_buffers_in_turn(webgpu):
    kernel, out, steps = webgpu.kernel(SCALE), webgpu.zeros(1), webgpu.sequence()
    step = steps.add(kernel, [1], out, 1, groups=1)
    for factor in (2, webgpu.upload(np.float32(10)), 100):
        kernel([1], out, factor, groups=1)
        step.update(factor=factor)
        steps.run()
    assert out.read() == [224]


def test_threads_are_rounded_up_to_workgroups(dev):
    kernel, out = dev.kernel(GRID), dev.zeros(1, "u4")
    for threads, expected in [(8, 111), (np.int64(9), 211), ((17, 5), 321), ([1, 4, 7], 117), (0, 117)]:
        kernel(out, threads=threads)
        assert out.read() == [expected]
    for threads in (2**32, -1, 1.0, True, (), out):
        with pytest.raises(wn.InputError, match="threads"):
            kernel(out, threads=threads)
    with pytest.raises(wn.InputError, match="either"):
        kernel(out, threads=1, groups=1)


def test_workgroup_counts_come_from_a_buffer_when_the_dispatch_runs(webgpu):
    count = webgpu.kernel(
        "@group(0) @binding(0) var<storage, read_write> n: array<atomic<u32>>;"
        "@compute @workgroup_size(1) fn main() { atomicAdd(&n[68], 1u); }"
    )
    counts, out, steps = webgpu.upload(np.ones(71, "u4")), webgpu.zeros(1, "u4"), webgpu.sequence()
    steps.add(count, counts, groups=counts[68:])  # It doubles its own count.
    step = steps.add(webgpu.kernel(GRID), out, groups=counts[68:])
    steps.run(repeat=3)
    assert out.read() == [811]
    step.update(groups=webgpu.upload([3, 2, 1], "i4"))
    assert steps.run_and_read(out) == [321]
    step.update(threads=8)
    assert steps.run_and_read(out) == [111]
    webgpu.kernel(GRID)(out, groups=counts[67:70])
    assert out.read() == [100 + 10 * 32 + 1]


def test_an_indirect_step_is_timed_as_one(dev):
    steps = dev.sequence()
    steps.add(dev.kernel(GRID), dev.zeros(1, "u4"), groups=dev.upload([1, 1, 1], "u4"))
    assert [name for name, _ in steps.profile()] == ["grid"] and steps.run(timed=True).gpu_seconds > 0


def test_an_indirect_dispatch_that_is_too_large_is_reported_once(plain):
    kernel, out, counts = plain.kernel(GRID), plain.zeros(1, "u4"), plain.upload([1, 65_536, 1], "u4")
    for read in (out.read, plain.wait, lambda: out.read_async().result()):
        kernel(out, groups=counts)
        with pytest.raises(wn.ValidationError, match=r"1 indirect dispatch did not run.*65,535"):
            read()
        assert out.read() == [0]


def test_usage_is_added_for_a_host(dev):
    usage = wn.lib.wgpuBufferGetUsage(dev.upload([1], "u4", usage=("vertex", "index", "vertex")).handle)
    assert usage ^ wn.lib.wgpuBufferGetUsage(dev.zeros(1, usage="storage").handle) == (
        wn.lib.WGPUBufferUsage_Vertex | wn.lib.WGPUBufferUsage_Index
    )
    drawn = dev.texture((2, 2), usage="render-attachment")
    assert wn.lib.wgpuTextureGetUsage(drawn.handle) & wn.lib.WGPUTextureUsage_RenderAttachment
    for usage in ("map-read", 32, ["vertex", None]):
        with pytest.raises(wn.InputError, match="usage must be one of"):
            dev.zeros(1, usage=usage)
