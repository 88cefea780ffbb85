// Copies all the words of `source` to `out`. gpu/runtime/copying.py launches this.

@group(0) @binding(0) var<storage> source: array<u32>;
@group(0) @binding(1) var<storage, read_write> out: array<u32>;

const THREADS = 256u;
const PER_THREAD = 4u; // A thread loads this many words before it stores any, to hide the loads' latency.

@compute @workgroup_size(THREADS)
fn copy_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    let count = arrayLength(&source);
    let places = group.x * PER_THREAD * THREADS + thread + vec4u(0u, 1u, 2u, 3u) * THREADS;
    let sources = min(places, vec4u(count - 1u));
    let words = vec4u(source[sources.x], source[sources.y], source[sources.z], source[sources.w]);
    for (var i = 0u; i < PER_THREAD; i++) {
        if places[i] < count {
            out[places[i]] = words[i];
        }
    }
}
