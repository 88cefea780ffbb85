// Copies `source` to `out`. Both have exactly the size that the workgroups cover. gpu/runtime/copying.py launches this.

@group(0) @binding(0) var<storage> source: array<vec4u>;
@group(0) @binding(1) var<storage, read_write> out: array<vec4u>;

const THREADS = 256u;

@compute @workgroup_size(THREADS)
fn copy_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    // A thread loads two vectors before it stores either, to hide the loads' latency.
    let place = 2u * THREADS * group.x + thread;
    let first = source[place];
    let second = source[place + THREADS];
    out[place] = first;
    out[place + THREADS] = second;
}
