// What the two float16 conversions share. They work on the bits, since WGSL's own conversions may round
// either way and may flush subnormals. A thread makes PER_THREAD words of the result.

struct Params {
    count: u32,       // values
    first_value: u32, // where in `source` they start, counted in values
    first_word: u32,  // where in `out` they go
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> source: array<u32>;
@group(0) @binding(2) var<storage, read_write> out: array<u32>;

const THREADS = 256u;
const PER_THREAD = 8u;

// The including shader declares `word`, which makes one.
fn convert(words: u32, group: u32, thread: u32) {
    let first = group * THREADS * PER_THREAD + thread;
    var made: array<u32, PER_THREAD>;
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        made[i] = word(min(first + i * THREADS, words - 1u));
    }
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        if first + i * THREADS < words {
            out[params.first_word + first + i * THREADS] = made[i];
        }
    }
}
