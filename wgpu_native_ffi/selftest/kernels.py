"""The self-test's checks of buffers, textures and users' kernels, which need no search."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from ..gpu.device import Device
from .reference import require_close

ADD = """
@group(0) @binding(0) var<storage, read_write> totals: array<u32>;
@group(0) @binding(1) var<uniform> step: u32;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) { totals[id.x] += step * id.x; }
"""

# DECLARATION stands for the attributes and address space of `frame`.
TRANSFORM = """
struct Frame { scale: f32, shift: vec3f, count: u32, turn: mat3x3f }
DECLARATION frame: Frame;
@group(0) @binding(0) var<storage, read_write> points: array<vec3f>;
@compute @workgroup_size(8)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < frame.count { points[id.x] = frame.scale * (frame.turn * points[id.x]) + frame.shift; }
}
"""

COUNT = """
struct Tally { threads: atomic<u32>, marks: array<vec2u, 100> }
var<workgroup> tally: Tally;
@group(0) @binding(0) var<storage, read_write> counts: array<u32>;
@compute @workgroup_size(16)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_id) thread: vec3u) {
    atomicAdd(&tally.threads, 1u + tally.marks[6u * thread.x].y);
    tally.marks[6u * thread.x].y = 1u;
    workgroupBarrier();
    if thread.x == 0u { counts[group.x] = atomicLoad(&tally.threads); }
}
"""

# The pattern of shaders/common/broadcast.wgsl, in a workgroup as large as any that is shipped
BROADCAST = """
var<workgroup> word: atomic<u32>;
@group(0) @binding(0) var<storage, read_write> counts: array<atomic<u32>>;
@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    if thread == 0u { atomicStore(&word, group.x % 2u); }
    if workgroupUniformLoad(&word) == 0u { return; }
    atomicAdd(&counts[group.x], 1u);
}
"""

HALVE = """
@group(0) @binding(0) var image: texture_2d<f32>;
@group(0) @binding(1) var bilinear: sampler;
@group(1) @binding(0) var smaller: texture_storage_2d<r32float, write>;
@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let size = textureDimensions(smaller);
    if any(id.xy >= size) { return; }
    let centre = (vec2f(id.xy) + 0.5) / vec2f(size);
    textureStore(smaller, id.xy, textureSampleLevel(image, bilinear, centre, 0.0));
}
"""


def transfers(device: Device, random: Generator) -> None:
    data = random.integers(0, 256, 20_000_003, np.uint8)
    with device.upload(data) as source, device.zeros(len(data), np.uint8) as target:
        target.copy_from(source)
        target.view(5, 1001).clear()
        data[5:1001] = 0
        require_close("bytes that differ", np.count_nonzero(target.read() != data), 0)


def sequence(device: Device, random: Generator) -> None:
    with device.zeros(256, np.uint32) as totals, device.sequence() as steps:
        _, second = (steps.add(device.kernel(ADD), totals, step, threads=256) for step in (1, 2))
        steps.run(repeat=10)
        pending = totals.read_async()
        second.update(step=100)
        require_close("totals", steps.run_and_read(totals), 131 * np.arange(256))
        require_close("totals before the update", pending.result(), 30 * np.arange(256))


def indirect(device: Device, random: Generator) -> None:
    with device.zeros(256, np.uint32) as totals, device.upload([9, 3, 1, 1], np.uint32) as counts:
        device.kernel(ADD)(totals, 1, groups=counts[1:])
        require_close("totals", totals.read(), np.arange(256) * (np.arange(256) < 192))


def structs(device: Device, random: Generator) -> None:
    spaces = [f"@group(1) @binding(3) var<{space}>" for space in ("uniform", "storage")]
    for space in spaces + ["var<immediate>"] * ("immediates" in device.features):
        kernel = device.kernel(TRANSFORM.replace("DECLARATION", space))
        rows, turn = random.integers(-9, 9, (20, 3)), random.integers(-9, 9, (3, 3))
        with device.upload(rows, kernel.bindings["points"].dtype) as points:
            kernel(points, frame={"scale": 2, "shift": (1, 2, 3), "count": 20, "turn": turn}, threads=20)
            require_close(space, points.read()[:, :3], 2 * rows @ turn + (1, 2, 3))


def workgroup_memory(device: Device, random: Generator) -> None:
    with device.zeros(5000, np.uint32) as counts:
        device.kernel(COUNT)(counts, groups=len(counts))
        require_close("threads counted", counts.read(), np.full(len(counts), 16))


def broadcast(device: Device, random: Generator) -> None:
    """Compile it as trusted, because the zeroing of workgroup memory would hide Metal's fault."""
    with device.zeros(1000, np.uint32) as counts:
        device.module(BROADCAST, trusted=True).kernel()(counts, groups=len(counts))
        require_close("threads that got the word", counts.read(), np.arange(len(counts)) % 2 * 256)


def long_dispatch(device: Device, random: Generator) -> None:
    count = 64 * 70_000  # More workgroups than most devices have along an axis
    with device.zeros(count, np.uint32) as totals:
        device.kernel(ADD)(totals, 1, threads=count)
        require_close("ids that differ", np.count_nonzero(totals.read() != np.arange(count)), 0)


def textures(device: Device, random: Generator) -> None:
    texels = random.integers(0, 256, (22, 134), np.uint8)
    with device.texture(texels, "r8unorm") as image, device.texture((11, 67), "r32float") as smaller:
        device.kernel(HALVE)(image, device.sampler(), smaller=smaller, threads=smaller.size)
        require_close("texels", image.read(), texels)
        # A sampler's weights and result may have only 8 bits.
        require_close("means", 255 * smaller.read(), texels.reshape(11, 2, 67, 2).mean(axis=(1, 3)), 2.0)
