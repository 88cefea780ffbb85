// Copies the rows of `source` that the indices in `values` name, in that order.
// A thread copies PER_THREAD words.
//
// A negative index counts from the end. An index that is out of range gives zeros, and is reported.

// include primitives/bad_indices
// include primitives/values

struct Params {
    first_value: u32,
    first_source: u32,
    row_count: u32, // of `source`
    row_words: u32,
    first_out: u32,
    out_words: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> values: array<u32>;
@group(0) @binding(2) var<storage> source: array<u32>;
@group(0) @binding(3) var<storage, read_write> out: array<u32>;

const THREADS = 256u;
const PER_THREAD = 4u;

@compute @workgroup_size(THREADS)
fn take_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    let first = group.x * PER_THREAD * THREADS + thread;
    var words: array<u32, PER_THREAD>;
    var has_bad_index = false;
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        let place = min(first + i * THREADS, params.out_words - 1u);
        let index = bits_at(place / params.row_words);
        let row = select(index, index + params.row_count, DTYPE == INT32 && index >= SIGN);
        let row_start = params.first_source + min(row, params.row_count - 1u) * params.row_words;
        words[i] = select(0u, source[row_start + place % params.row_words], row < params.row_count);
        has_bad_index |= row >= params.row_count;
    }
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        if first + i * THREADS < params.out_words {
            out[params.first_out + first + i * THREADS] = words[i];
        }
    }
    if has_bad_index {
        report_bad_index();
    }
}
