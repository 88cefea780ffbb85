// The accurate sum over one vector of `queries` and one of `rows`: their dot product, or the sum of
// their squared differences. The including shader declares both arrays and IS_DISTANCE.
//
// A team of LANES neighbouring threads shares a pair, so that its loads lie side by side. Then thread i
// of the workgroup adds up the parts of team i. Sums are blocked, and no term goes through more than
// 100 roundings at any dimension. Their order depends on LANES alone.

const THREADS = 256u;
const LANES = 8u; // set by the host
const TEAMS = THREADS / LANES;
const LOADS = 4u; // in flight per thread
const SHORT_BLOCK = 16u * LOADS * LANES;
const LONG_BLOCK = 32u * SHORT_BLOCK;

// Squares of tiny differences underflow, so a second sum is kept, of differences magnified by this.
const MAGNIFY = 0x1p80f;
const SHRINK = 0x1p-80f;

// Two halves that steps use in turn, so one barrier a step is enough. The odd pitch spreads the banks.
const PITCH = TEAMS | 1u;
var<workgroup> parts: array<vec2f, 2u * LANES * PITCH>;

// One lane's share of both sums. `query` and `row` are where the vectors start; `width` is in vec4s.
fn lane_sum(query: u32, row: u32, width: u32, lane: u32) -> vec2f {
    var total = vec2f();
    for (var long = lane; long < width; long += LONG_BLOCK) {
        var long_sum = vec2f();
        for (var short = long; short < min(long + LONG_BLOCK, width); short += SHORT_BLOCK) {
            var short_sum = vec2f();
            for (var start = short; start < min(short + SHORT_BLOCK, width); start += LOADS * LANES) {
                var plain = vec4f();
                var magnified = vec4f();
                for (var i = 0u; i < LOADS; i++) { // unrolled
                    let inside = start + i * LANES < width;
                    let column = select(start, start + i * LANES, inside);
                    let x = rows[row + column];
                    let q = queries[query + column];
                    if IS_DISTANCE {
                        let difference = select(vec4f(), x - q, inside);
                        let large = min(abs(difference), vec4f(0x1p-39f)) * MAGNIFY;
                        plain = fma(difference, difference, plain);
                        magnified = fma(large, large, magnified);
                    } else {
                        plain = fma(x, select(vec4f(), q, inside), plain);
                    }
                }
                short_sum += vec2f(across(plain), across(magnified));
            }
            long_sum += short_sum;
        }
        total += long_sum;
    }
    return total;
}

fn across(v: vec4f) -> f32 {
    return (v.x + v.y) + (v.z + v.w);
}

// Every thread calls this once a step.
fn share_part(step: u32, thread: u32, part: vec2f) {
    parts[((step & 1u) * LANES + thread % LANES) * PITCH + thread / LANES] = part;
    workgroupBarrier();
}

fn team_sum(step: u32, team: u32) -> vec2f {
    var sums: array<vec2f, 4>;
    for (var lane = 0u; lane < LANES; lane++) { // unrolled
        sums[lane % 4u] += parts[((step & 1u) * LANES + lane) * PITCH + team];
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

fn distance_from(sums: vec2f) -> f32 {
    let tiny = sums.x < SHRINK;
    let square = select(sums.x, sums.y, tiny);
    if square == 0.0 {
        return 0.0;
    }
    // WGSL's sqrt may be a few bits off. After one Newton step the root of 9 is 3.
    let root = sqrt(square);
    return (root + fma(-root, root, square) / (2.0 * root)) * select(1.0, SHRINK, tiny);
}
