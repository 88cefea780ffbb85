"""Heat spreading along a rod: one kernel, called once and then replayed as a sequence."""

import numpy as np

import wgpu_native_ffi as wn

DIFFUSE = """
@group(0) @binding(0) var<storage> before: array<f32>;
@group(0) @binding(1) var<storage, read_write> after: array<f32>;
@group(0) @binding(2) var<uniform> rate: f32;

override SIZE = 64u;

@compute @workgroup_size(SIZE)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let i = id.x;
    let last = arrayLength(&before) - 1u;
    if i > last { return; }
    let around = before[max(i, 1u) - 1u] + before[min(i + 1u, last)];
    after[i] = before[i] + rate * (around - 2.0 * before[i]);
}
"""

heat = np.zeros(1000, np.float32)
heat[500] = 1

with wn.Device() as dev:
    diffuse = dev.kernel(DIFFUSE, constants={"SIZE": 128})
    a = dev.upload(heat)
    b = dev.zeros(heat.shape)

    diffuse(a, b, rate=0.25, threads=len(heat))
    print("after 1 step:", b[499:502].read())

    steps = dev.sequence()
    steps.add(diffuse, a, b, rate=0.25, threads=len(heat))
    steps.add(diffuse, b, a, rate=0.25, threads=len(heat))
    timing = steps.run(repeat=500, timed=True)
    result = a.read()
    print(f"after 1000 steps: peak {result.max():.4f}, total {result.sum():.3f}")
    print("seconds to record:", timing.record_seconds, "and on the GPU:", timing.gpu_seconds)
