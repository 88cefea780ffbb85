// Computes the Euclidean norm of each piece of a contiguous matrix, measured from `centre` if CENTRED.
//
// A piece is a row, or one of the parts that a long row is cut into. A team of threads takes a piece, and the
// workgroups stride over the pieces.

// include common/norm

struct Params {
    count: u32,       // how many pieces to measure
    dim: u32,         // values in a row
    piece: u32,       // values in a piece; the last of a row may have fewer
    row_pieces: u32,  // pieces in a row
    first_piece: u32, // the position of the first piece within its row
    first_value: u32, // where in `values` that piece starts
    first_norm: u32,  // where in `norms` its norm goes
    pitch: u32,       // floats from one norm to the next
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> values: array<u32>;
@group(0) @binding(2) var<storage> centre: array<f32>;
@group(0) @binding(3) var<storage, read_write> norms: array<u32>; // the bits of floats

const CENTRED = false; // set by the host

fn origin_at(at: vec4u) -> vec4f {
    if CENTRED {
        return vec4f(centre[at.x], centre[at.y], centre[at.z], centre[at.w]);
    }
    return vec4f(0.0);
}

@compute @workgroup_size(THREADS)
fn norms_main(
    @builtin(local_invocation_index) thread: u32,
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
) {
    var step = 0u;
    for (var base = group.x * TEAMS; base < params.count; base += groups.x * TEAMS) {
        let nth = params.first_piece + min(base + thread / LANES, params.count - 1u);
        let column = nth % params.row_pieces * params.piece;
        let from_first = nth / params.row_pieces * params.dim + column - params.first_piece * params.piece;
        let size = min(params.piece, params.dim - column);
        share_part(step, thread, lane_sum(size, params.first_value + from_first, (size + 3u) / 4u, thread % LANES));
        if thread < TEAMS && base + thread < params.count {
            norms[params.first_norm + (base + thread) * params.pitch] = norm_bits(team_sum(step, thread));
        }
        step++;
    }
}
