// Quantizes vectors to the int8 codes and the info that int8.wgsl describes. If CENTRED, it subtracts `centre` first.
//
// A team of threads takes a vector, and the workgroups stride over the vectors. The first pass finds the largest
// magnitude, which sets the scale. The second writes the codes and measures their error.

// include common/stored_f16 if HALF else common/stored_f32
// include common/team_sum
// include quantize/int8_info

struct Params {
    first: u32,      // the first vector to encode
    count: u32,      // how many vectors to encode
    width: u32,      // vec4s in a vector
    first_info: u32, // where the info of vector 0 goes
    pitch: u32,      // elements of `info` from one vector's to the next
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> vectors: array<Stored>;
@group(0) @binding(2) var<storage> centre: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> codes: array<u32>;
@group(0) @binding(4) var<storage, read_write> info: array<vec2u>;

const CENTRED = false; // set by the host
const MIN_SCALE = 0x1p-100f; // Keeps the division by the scale finite for a zero or tiny vector.

var<workgroup> peaks: array<atomic<u32>, TEAMS>; // The bits of each team's largest magnitude
var<private> scale: f32;

// xy are the plain and the magnified sum of squares of the residual, and zw those of the vector.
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

// Quantizes LOADS vec4s, writes their codes, and returns their sums for team_sum.wgsl.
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
    let words = (params.width + 3u) & ~3u; // A vector's codes are padded with zeros to whole vec4s.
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
