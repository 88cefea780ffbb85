// Multiply-adds whose result is known, to check a device and to time it. See gpu/runtime/probe.py.
//
// A thread applies x = x * factor + offset to 16 values, `turns` times. Every workgroup writes the same sums.
// The last thread passes `turns` to the others as common/broadcast.wgsl does, so that is checked too.

struct Probe {
    turns: u32,
    factor: f32,
    offset: f32,
    sums: array<f32>, // one for each thread
}

@group(0) @binding(0) var<storage, read_write> probe: Probe;

override THREADS: u32;

var<workgroup> broadcast_word: atomic<u32>;

@compute @workgroup_size(THREADS)
fn probe_main(@builtin(local_invocation_index) thread: u32) {
    if thread == THREADS - 1u {
        atomicStore(&broadcast_word, probe.turns);
    }
    let turns = workgroupUniformLoad(&broadcast_word);
    let factor = vec4f(probe.factor);
    let offset = vec4f(probe.offset);
    var a = vec4f(16u * thread + vec4u(0u, 1u, 2u, 3u));
    var b = a + 4.0;
    var c = a + 8.0;
    var d = a + 12.0;
    for (var turn = 0u; turn < turns; turn++) {
        a = fma(a, factor, offset);
        b = fma(b, factor, offset);
        c = fma(c, factor, offset);
        d = fma(d, factor, offset);
    }
    probe.sums[thread] = dot(a + b + c + d, vec4f(1.0));
}
