// Copies rows of a contiguous matrix into the form that searches read: padded to whole vec4s, as float16 if TO_HALF,
// and scaled to norm 1 if UNIT. A team of threads takes a row, and the workgroups stride over the rows.

// include common/norm
// include common/to_half

struct Params {
    count: u32,       // how many rows to copy
    dim: u32,
    first_value: u32, // where in `values` the row numbered first_row starts
    first_row: u32,
    picked: u32,      // 1 if `picks` names the rows; otherwise they are consecutive from first_row
    first_out: u32,   // where in `out` the copies start, counted in rows
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> values: array<u32>;
@group(0) @binding(2) var<storage> picks: array<u32>;
@group(0) @binding(3) var<storage, read_write> out: array<vec2u>;

const UNIT = false;    // set by the host
const TO_HALF = false; // set by the host
const STORES = 12u; // How many vec4s a thread copies in one unrolled turn of its loop

fn origin_at(at: vec4u) -> vec4f {
    return vec4f(0.0);
}

fn store(place: u32, value: vec4f) {
    let bits = bitcast<vec4u>(value);
    if TO_HALF {
        let halves = to_halves(bits);
        out[place] = halves.xz | (halves.yw << vec2u(16u));
    } else {
        out[2u * place] = bits.xy;
        out[2u * place + 1u] = bits.zw;
    }
}

@compute @workgroup_size(THREADS)
fn ingest_main(
    @builtin(local_invocation_index) thread: u32,
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
) {
    let width = (params.dim + 3u) / 4u;
    var step = 0u;
    for (var base = group.x * TEAMS; base < params.count; base += groups.x * TEAMS) {
        let nth = base + thread / LANES;
        var row = min(nth, params.count - 1u);
        if params.picked != 0u {
            row = picks[row] - params.first_row;
        }
        let first = params.first_value + row * params.dim;
        var norm = 0.0;
        if UNIT {
            share_part(step, thread, lane_sum(params.dim, first, width, thread % LANES));
            norm = bitcast<f32>(norm_bits(team_sum(step, thread / LANES)));
            step++;
        }
        let stop = select(0u, width, nth < params.count);
        for (var start = thread % LANES; start < stop; start += STORES * LANES) {
            for (var i = 0u; i < STORES; i++) { // unrolled
                let column = start + i * LANES;
                if column < stop {
                    let wanted = 4u * column + vec4u(0u, 1u, 2u, 3u);
                    let at = min(wanted, vec4u(params.dim - 1u));
                    let x = select(vec4f(0.0), bitcast<vec4f>(bits_at(first + at)), wanted == at);
                    store((params.first_out + nth) * width + column, select(x, x / norm, UNIT && norm > 0.0));
                }
            }
        }
    }
}
