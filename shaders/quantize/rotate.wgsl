// Applies one round of RaBitQ's random rotation. It permutes a vector's values, flips some signs, and applies a
// Hadamard transform to each block of 32. The first round also subtracts an origin, and pads the vector with zeros.
//
// A thread computes one block of one vector, in registers.

// include common/half

struct Params {
    count: u32,      // blocks in all
    blocks: u32,     // blocks in a vector of `out`
    pitch: u32,      // values in a vector of `values`, and of `origins`
    first_move: u32, // where this round's moves start, in vec4s
    origin: u32,     // NO_ORIGIN, FIRST_ORIGIN or LABELLED_ORIGIN
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> values: array<u32>;
@group(0) @binding(2) var<storage> moves: array<vec4u>; // each place's source column; the top bit negates it
@group(0) @binding(3) var<storage> origins: array<f32>;
@group(0) @binding(4) var<storage> labels: array<u32>;
@group(0) @binding(5) var<storage, read_write> out: array<vec4f>;

const HALF = false; // set by the host

const THREADS = 64u;
const QUADS = 8u; // vec4s in a block
const PAIRS = QUADS / 2u;
const STAGES = 3u; // A block's transform has five stages: two within each vec4, and these between vec4s.
// What to subtract: nothing, the first vector of `origins`, or the one that the vector's label names
const NO_ORIGIN = 0u;
const FIRST_ORIGIN = 1u;
const LABELLED_ORIGIN = 2u;

fn values_at(at: vec4u) -> vec4f {
    let word = select(at, at / 2u, HALF);
    let words = vec4u(values[word.x], values[word.y], values[word.z], values[word.w]);
    if HALF {
        return from_halves(words << ((~at & vec4u(1u)) * 16u));
    }
    return bitcast<vec4f>(words);
}

@compute @workgroup_size(THREADS)
fn rotate_main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= params.count {
        return;
    }
    let nth = id.x / params.blocks;
    var label = 0u;
    if params.origin == LABELLED_ORIGIN {
        label = labels[nth];
    }

    var x: array<vec4f, QUADS>;
    for (var i = 0u; i < QUADS; i++) { // unrolled
        let own = moves[params.first_move + id.x % params.blocks * QUADS + i];
        let wanted = own & vec4u(0x7fffffffu);
        let columns = min(wanted, vec4u(params.pitch - 1u));
        var v = values_at(nth * params.pitch + columns);
        if params.origin != NO_ORIGIN {
            let at = label * params.pitch + columns;
            v -= vec4f(origins[at.x], origins[at.y], origins[at.z], origins[at.w]);
        }
        // Negate where the move's top bit is set. A column past the vector's end is padding, and gives 0.
        v = select(vec4f(), select(-v, v, own == wanted), wanted == columns);
        // The two stages of the transform that stay within a vec4
        v = v.xxzz + vec4f(1.0, -1.0, 1.0, -1.0) * v.yyww;
        x[i] = v.xyxy + vec4f(1.0, 1.0, -1.0, -1.0) * v.zwzw;
    }
    for (var stage = 0u; stage < STAGES; stage++) { // unrolled
        for (var pair = 0u; pair < PAIRS; pair++) { // unrolled
            const SPAN = 1u << stage;
            const LOW = pair / SPAN * 2u * SPAN + pair % SPAN;
            let sum = x[LOW] + x[LOW + SPAN];
            x[LOW + SPAN] = x[LOW] - x[LOW + SPAN];
            x[LOW] = sum;
        }
    }
    for (var i = 0u; i < QUADS; i++) { // unrolled
        out[id.x * QUADS + i] = x[i] * sqrt(1.0 / 32.0);
    }
}
