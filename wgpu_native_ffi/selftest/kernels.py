"""The self-test's checks of buffers, textures and users' kernels, which need no search code.

Each check raises `MismatchError` at its first wrong result.
"""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from ..gpu.device import Device
from .reference import require_close

# Each thread adds its index, times `step`, to its own total.
ADD = """
@group(0) @binding(0) var<storage, read_write> totals: array<u32>;
@group(0) @binding(1) var<uniform> step: u32;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) { totals[id.x] += step * id.x; }
"""

# This kernel transforms points by a struct whose members need padding. The word DECLARATION is replaced with
# the attributes and the address space of `frame`.
TRANSFORM = """
struct Frame { scale: f32, shift: vec3f, count: u32, turn: mat3x3f }
DECLARATION frame: Frame;
@group(0) @binding(0) var<storage, read_write> points: array<vec3f>;
@compute @workgroup_size(8)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < frame.count { points[id.x] = frame.scale * (frame.turn * points[id.x]) + frame.shift; }
}
"""

# Each workgroup counts its 16 threads. A thread also adds its own element of `marks`, and then sets that to
# 1. So the count exceeds 16 if a workgroup sees the count or the marks that an earlier one has left behind.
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

# This kernel has the pattern of shaders/common/broadcast.wgsl, in a workgroup as large as any shipped one.
# Thread 0 tells the others whether the workgroup is odd, and if it is, all 256 threads count themselves.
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

# This kernel halves an image. Each sample falls between four texels, so the sampler returns their mean.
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


def check_transfers(device: Device, random: Generator) -> None:
    """Upload, copy, clear and read bytes, with a size and offsets that are not multiples of 4."""
    data = random.integers(0, 256, 20_000_003, np.uint8)
    with device.upload(data) as source, device.zeros(len(data), np.uint8) as target:
        target.copy_from(source)
        target.view(start=5, stop=1001).clear()
        data[5:1001] = 0
        require_close("bytes that differ", np.count_nonzero(target.read() != data), 0)


def check_sequence(device: Device, random: Generator) -> None:
    """Repeat a sequence, update one step and run it again, while an earlier read is still pending."""
    thread_ids = np.arange(256)
    with device.zeros(256, np.uint32) as totals, device.sequence() as sequence:
        sequence.add(device.kernel(ADD), totals, 1, threads=256)
        second_step = sequence.add(device.kernel(ADD), totals, 2, threads=256)
        sequence.run(repeat=10)
        pending_read = totals.read_async()
        totals_before = 10 * (1 + 2) * thread_ids

        second_step.update(step=100)
        require_close("totals", sequence.run_and_read(totals), totals_before + (1 + 100) * thread_ids)
        require_close("totals before the update", pending_read.result(), totals_before)


def check_indirect_dispatch(device: Device, random: Generator) -> None:
    """Dispatch 3 x 1 x 1 workgroups, with counts that lie at an offset in a buffer."""
    expected = np.arange(256)
    expected[3 * 64 :] = 0  # The threads of a fourth workgroup must not run.
    with device.zeros(256, np.uint32) as totals, device.upload([9, 3, 1, 1], np.uint32) as counts:
        device.kernel(ADD)(totals, 1, groups=counts[1:])  # The 9 is only there to give the counts an offset.
        require_close("totals", totals.read(), expected)


def check_structs(device: Device, random: Generator) -> None:
    """Pass a struct as a uniform, as storage and, if the device has that feature, as immediate data."""
    declarations = ["@group(1) @binding(3) var<uniform>", "@group(1) @binding(3) var<storage>"]
    if "immediates" in device.features:
        declarations.append("var<immediate>")

    for declaration in declarations:
        kernel = device.kernel(TRANSFORM.replace("DECLARATION", declaration))
        rows = random.integers(-9, 9, (20, 3))
        turn = random.integers(-9, 9, (3, 3))
        with device.upload(rows, kernel.bindings["points"].dtype) as points:
            kernel(points, frame={"scale": 2, "shift": (1, 2, 3), "count": 20, "turn": turn}, threads=20)
            transformed = points.read()[:, :3]  # The fourth column is the padding of a vec3f.
            require_close(declaration, transformed, 2 * rows @ turn + (1, 2, 3))


def check_workgroup_memory(device: Device, random: Generator) -> None:
    """Check that every workgroup's memory starts at zero, whatever an earlier workgroup has left in it."""
    with device.zeros(5000, np.uint32) as counts:
        device.kernel(COUNT)(counts, groups=len(counts))
        require_close("threads counted", counts.read(), np.full(len(counts), 16))


def check_broadcast(device: Device, random: Generator) -> None:
    """Check that a word from one thread reaches all the threads of its workgroup.

    The kernel is compiled as trusted, because the zeroing of workgroup memory would hide the fault of Metal's
    compiler that shaders/common/broadcast.wgsl describes.
    """
    with device.zeros(1000, np.uint32) as counts:
        kernel = device.module(BROADCAST, trusted=True).kernel()
        kernel(counts, groups=len(counts))
        is_odd_group = np.arange(len(counts)) % 2 == 1
        require_close("threads that got the word", counts.read(), np.where(is_odd_group, 256, 0))


def check_long_dispatch(device: Device, random: Generator) -> None:
    """Check that threads get the right ids in a dispatch of more workgroups than one axis can have."""
    thread_count = 64 * 70_000  # Most devices allow 65,535 workgroups along an axis.
    with device.zeros(thread_count, np.uint32) as totals:
        device.kernel(ADD)(totals, 1, threads=thread_count)
        require_close("ids that differ", np.count_nonzero(totals.read() != np.arange(thread_count)), 0)


def check_textures(device: Device, random: Generator) -> None:
    """Upload an image, halve it through a sampler into a storage texture, and read both back."""
    texels = random.integers(0, 256, (22, 134), np.uint8)
    with device.texture(texels, "r8unorm") as image, device.texture((11, 67), "r32float") as smaller:
        device.kernel(HALVE)(image, device.sampler(), smaller=smaller, threads=smaller.size)
        require_close("texels", image.read(), texels)

        block_means = texels.reshape(11, 2, 67, 2).mean(axis=(1, 3))
        # A sampler's weights and its result may have only 8 bits, so the means can be 2 levels off.
        require_close("means", 255 * smaller.read(), block_means, tolerance=2.0)
