// Accurate sums along vectors. The including shader declares the type Sums, and `terms`, which adds up
// the LOADS vec4s that one thread takes at a time.
//
// A team of LANES neighbouring threads shares a vector, so that its loads lie side by side. Then thread i
// of the workgroup adds up the parts of team i. Sums are blocked, and no term goes through more than
// 100 roundings at any dimension. Their order depends on LANES alone.

// include common/root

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
var<workgroup> parts: array<Sums, 2u * LANES * PITCH>;

// One lane's share. `query` and `row` are passed on to `terms`; `width` is in vec4s.
fn lane_sum(query: u32, row: u32, width: u32, lane: u32) -> Sums {
    var total = Sums();
    for (var long = lane; long < width; long += LONG_BLOCK) {
        var long_sum = Sums();
        for (var short = long; short < min(long + LONG_BLOCK, width); short += SHORT_BLOCK) {
            var short_sum = Sums();
            for (var start = short; start < min(short + SHORT_BLOCK, width); start += LOADS * LANES) {
                short_sum += terms(query, row, start, width);
            }
            long_sum += short_sum;
        }
        total += long_sum;
    }
    return total;
}

// The min must come last. Fast math would turn the square of a bare product into x * x * 2^160.
fn magnified(difference: vec4f) -> vec4f {
    return min(abs(difference) * MAGNIFY, vec4f(0x1p41f));
}

fn across(v: vec4f) -> f32 {
    return (v.x + v.y) + (v.z + v.w);
}

// Every thread calls this once a step.
fn share_part(step: u32, thread: u32, part: Sums) {
    parts[((step & 1u) * LANES + thread % LANES) * PITCH + thread / LANES] = part;
    workgroupBarrier();
}

fn team_sum(step: u32, team: u32) -> Sums {
    var sums: array<Sums, 4>;
    for (var lane = 0u; lane < LANES; lane++) { // unrolled
        sums[lane % 4u] += parts[((step & 1u) * LANES + lane) * PITCH + team];
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// From the plain and the magnified sum of squares.
fn distance_from(sums: vec2f) -> f32 {
    let tiny = sums.x < SHRINK;
    return root(select(sums.x, sums.y, tiny)) * select(1.0, SHRINK, tiny);
}
