// Copies rows from places in `source` to places in `out`. A thread moves PER_THREAD pairs of words.

struct Params {
    first_move: u32, // this dispatch's first element of `moves`
    count: u32,      // pairs of words in all
    width: u32,      // pairs of words in a row
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> moves: array<vec2u>; // a row of `source`, and the row of `out` that it goes to
@group(0) @binding(2) var<storage> source: array<vec2u>;
@group(0) @binding(3) var<storage, read_write> out: array<vec2u>;

const THREADS = 256u;
const PER_THREAD = 4u;

@compute @workgroup_size(THREADS)
fn gather_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        let nth = (group.x * PER_THREAD + i) * THREADS + thread;
        if nth < params.count {
            let places = moves[params.first_move + nth / params.width] * params.width + nth % params.width;
            out[places.y] = source[places.x];
        }
    }
}
