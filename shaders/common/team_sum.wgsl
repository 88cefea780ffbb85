// Computes accurate sums along vectors, such as dot products and norms.
//
// A team is LANES neighbouring threads, its lanes, which share one vector so that their loads lie side by side. A
// step is one turn of the including shader's loop, in which each team sums one vector: every lane calls `lane_sum` and
// `share_part`. Then thread i of the workgroup can call `team_sum` for team i.
//
// Terms are added in nested blocks, so none goes through more than 100 roundings at any dimension. The order of the
// additions depends on LANES alone.
//
// The including shader declares the type Sums, and a function `terms` that adds up one thread's next LOADS vec4s.

// include common/root

const THREADS = 256u;
const LANES = 8u; // set by the host
const TEAMS = THREADS / LANES;
const LOADS = 4u; // How many loads a thread has in flight, to hide their latency
// The lengths of the nested blocks, in vec4s
const SHORT_BLOCK = 16u * LOADS * LANES;
const LONG_BLOCK = 32u * SHORT_BLOCK;

// Squares of tiny differences underflow, so a second sum is kept of the differences times MAGNIFY. SHRINK is its
// inverse.
const MAGNIFY = 0x1p80f;
const SHRINK = 0x1p-80f;

// `parts` has two halves, which the steps use in turn, so one barrier a step is enough. An odd pitch spreads the
// accesses over the banks of workgroup memory.
const PITCH = TEAMS | 1u;
var<workgroup> parts: array<Sums, 2u * LANES * PITCH>;

// Returns one lane's share of the sum over a vector of `width` vec4s. `query` and `row` are only passed on to
// `terms`.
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

// Scales a difference up, with a cap that keeps its square finite. The min must come last, because fast math would
// rewrite the square of a bare product as x * x * 2^160, which overflows.
fn magnified(difference: vec4f) -> vec4f {
    return min(abs(difference) * MAGNIFY, vec4f(0x1p41f));
}

// Adds up a vector's four components, in a fixed order.
fn across(v: vec4f) -> f32 {
    return (v.x + v.y) + (v.z + v.w);
}

// Stores a lane's share for `team_sum`. It has a barrier, so every thread must call it once in each step.
fn share_part(step: u32, thread: u32, part: Sums) {
    parts[((step & 1u) * LANES + thread % LANES) * PITCH + thread / LANES] = part;
    workgroupBarrier();
}

// Adds up the shares that a team's lanes have stored in this step.
fn team_sum(step: u32, team: u32) -> Sums {
    var sums: array<Sums, 4>;
    for (var lane = 0u; lane < LANES; lane++) { // unrolled
        sums[lane % 4u] += parts[((step & 1u) * LANES + lane) * PITCH + team];
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// Returns a distance from its plain and its magnified sum of squares. The second is used if the first is tiny.
fn distance_from(sums: vec2f) -> f32 {
    let tiny = sums.x < SHRINK;
    return root(select(sums.x, sums.y, tiny)) * select(1.0, SHRINK, tiny);
}
