// The loop that to_float16.wgsl and to_float32.wgsl share. Both work on the bits, because WGSL's own conversions may
// round either way and may flush subnormals.
//
// The including shader declares four_words(n), which returns the n-th vec4u of the result.

struct Params {
    count: u32,       // how many values to convert
    first_value: u32, // where in `source` they start, counted in values
    first_out: u32,   // where in `out` the result starts, counted in vec4s
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> source: array<u32>;
@group(0) @binding(2) var<storage, read_write> out: array<vec4u>;

const THREADS = 256u;
const PER_THREAD = 2u;

// Writes this thread's PER_THREAD vec4s of a result that has `size` of them.
fn convert(size: u32, group: u32, thread: u32) {
    let first = group * THREADS * PER_THREAD + thread;
    var made: array<vec4u, PER_THREAD>;
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        made[i] = four_words(min(first + i * THREADS, size - 1u));
    }
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        if first + i * THREADS < size {
            out[params.first_out + first + i * THREADS] = made[i];
        }
    }
}

// Returns the positions of four values in `source`. Past the end, the last value is repeated as the result's padding.
fn positions(values: vec4u) -> vec4u {
    return params.first_value + min(values, vec4u(params.count - 1u));
}

fn gather(words: vec4u) -> vec4u {
    return vec4u(source[words.x], source[words.y], source[words.z], source[words.w]);
}
