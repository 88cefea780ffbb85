// Quantizes vectors, less `centre` if CENTRED, to int8. See int8.wgsl.
//
// A team of threads takes a vector, and the workgroups stride over them.

// include common/stored_f16 if HALF else common/stored_f32
// include common/team_sum
// include quantize/int8_info

struct Params {
    first: u32,
    count: u32,
    width: u32,       // vec4s in a vector
    first_info: u32,  // where the info of vector 0 goes
    pitch: u32,       // from one to the next
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> vectors: array<Stored>;
@group(0) @binding(2) var<storage> centre: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> codes: array<u32>;
@group(0) @binding(4) var<storage, read_write> info: array<vec2u>;

const CENTRED = false; // set by the host
const MIN_SCALE = 0x1p-100f;

var<workgroup> peaks: array<atomic<u32>, TEAMS>;
var<private> scale: f32;

// The plain and the magnified sum of squares, of the residual and of the vector
alias Sums = vec4f;

fn value_at(row: u32, column: u32) -> vec4f {
    if CENTRED {
        return widened(vectors[row + column]) - centre[column];
    }
    return widened(vectors[row + column]);
}

fn squares(x: vec4f) -> vec2f {
    let large = magnified(x);
    return vec2f(across(x * x), across(large * large));
}

// It also writes the codes.
fn terms(first_code: u32, row: u32, start: u32, width: u32) -> Sums {
    var sums = Sums();
    for (var i = 0u; i < LOADS; i++) { // unrolled
        let column = start + i * LANES;
        if column < width {
            let x = value_at(row, column);
            let code = clamp(round(x / scale), vec4f(-127.0), vec4f(127.0));
            codes[first_code + column] = pack4xI8(vec4i(code));
            sums += Sums(squares(x - scale * code), squares(x));
        }
    }
    return sums;
}

@compute @workgroup_size(THREADS)
fn encode_int8_main(
    @builtin(local_invocation_index) thread: u32,
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
) {
    let team = thread / LANES;
    let lane = thread % LANES;
    let words = (params.width + 3u) & ~3u;
    for (var base = group.x * TEAMS; base < params.count; base += groups.x * TEAMS) {
        let nth = params.first + base + team;
        let width = select(0u, params.width, base + team < params.count);
        atomicStore(&peaks[team], 0u);
        var peak = vec4f(0.0);
        for (var start = lane; start < width; start += LOADS * LANES) {
            for (var i = 0u; i < LOADS; i++) { // unrolled
                peak = max(peak, abs(value_at(nth * width, min(start + i * LANES, width - 1u))));
            }
        }
        workgroupBarrier();
        atomicMax(&peaks[team], bitcast<u32>(max(max(peak.x, peak.y), max(peak.z, peak.w))));
        workgroupBarrier();
        scale = top_half_above(max(bitcast<f32>(atomicLoad(&peaks[team])) / 127.0, MIN_SCALE));
        share_part(0u, thread, lane_sum(nth * words, nth * width, width, lane));
        if lane == 0u && width > 0u {
            for (var column = width; column < words; column++) {
                codes[nth * words + column] = 0u;
            }
            let sums = team_sum(0u, team);
            let own = packed_info(scale, distance_from(sums.xy), distance_from(sums.zw));
            info[params.first_info + nth * params.pitch] = own;
        }
    }
}
