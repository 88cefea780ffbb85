// Encodes vectors as int8 codes of their leading principal components. If CENTRED, it subtracts `centre` first.
//
// A vector x becomes a = Px + t / sqrt(m), which has m values. The matrix P projects onto m - 1 axes, and mixes them
// so that the entries of Px, the head, sum to 0. t is the norm of the tail that P drops. So
//   a(q).a(x) = Pq.Px + t(q) t(x) >= q.x
// The codes and the info are those of int8.wgsl for a, but with the norm of x. docs/error-bounds.md derives the bound.
//
// A workgroup takes VECTORS vectors, so that they share each load of P. During the projection, a thread computes one
// component of them all. Before and after it, a team of LANES threads works on each vector.

// include common/stored_f16 if HALF else common/stored_f32
// include common/root
// include quantize/int8_info

struct Params {
    first: u32,      // the first vector to encode
    count: u32,      // how many vectors to encode
    width: u32,      // vec4s in a vector
    components: u32, // m, a multiple of 16
    first_info: u32, // where the info of vector 0 goes
    pitch: u32,      // elements of `info` from one vector's to the next
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> vectors: array<Stored>;
@group(0) @binding(2) var<storage> centre: array<vec4f>;
@group(0) @binding(3) var<storage> basis: array<vec4f>; // P, by vec4 column and then by component
@group(0) @binding(4) var<storage, read_write> codes: array<u32>;
@group(0) @binding(5) var<storage, read_write> info: array<vec2u>;

const CENTRED = false; // set by the host

const THREADS = 256u;
const VECTORS = 4u;
const LANES = THREADS / VECTORS;
const RUN = 8u; // A team's values are combined in RUN runs of RUN lanes.
// How many loads of P a thread has in flight. P's columns are padded with zeros to a multiple of this.
const LOADS = 16u;
const MAX_COMPONENTS = 512u;

// Up to 4,096 dimensions, a component goes through under 128 roundings, each of at most 2^-23 |x|.
const COMPONENT_ERROR = 0x1p-16f;
// Vectors are scaled by a power of two, so that no square overflows or underflows. The next two floors keep the final
// scale at 2^-100 or more.
const MIN_PEAK = 0x1p-88f;
const MIN_SCALE = 0x1p-12f;
const FLUSHED = 0x1p-118f; // Bounds the norm of a vector of subnormals, which a GPU may read as zeros.

var<workgroup> columns: array<vec4f, THREADS>; // The next LANES vec4s of each vector
var<workgroup> heads: array<f32, VECTORS * MAX_COMPONENTS>; // Px of each vector
var<workgroup> parts: array<vec4f, THREADS>;

// Combines RUN elements of `parts`: it adds their x and y, and takes their largest z and w.
fn joined(first: u32, stride: u32) -> vec4f {
    var total = vec4f();
    for (var i = 0u; i < RUN; i++) { // unrolled
        total = vec4f(total.xy + parts[first + i * stride].xy, max(total.zw, parts[first + i * stride].zw));
    }
    return total;
}

// Returns the sums of a team's x and y, and its largest z and w. Every thread must call it.
fn over_team(thread: u32, part: vec4f) -> vec4f {
    workgroupBarrier();
    parts[thread] = part;
    workgroupBarrier();
    if thread % RUN == 0u {
        parts[thread] = joined(thread, 1u);
    }
    workgroupBarrier();
    return joined(thread / LANES * LANES, RUN);
}

fn largest(v: vec4f) -> f32 {
    return max(max(v.x, v.y), max(v.z, v.w));
}

// Loads a vec4 of vector number `nth`, or zeros past its end.
fn value_at(nth: u32, column: u32) -> vec4f {
    let within = min(column, params.width - 1u);
    var x = widened(vectors[nth * params.width + within]);
    if CENTRED {
        x -= centre[within];
    }
    return select(vec4f(), x, column == within);
}

fn head_at(team: u32, word: u32) -> vec4f {
    let first = team * MAX_COMPONENTS + 4u * word;
    return vec4f(heads[first], heads[first + 1u], heads[first + 2u], heads[first + 3u]);
}

// Adds to `heads` the contribution of `columns`, which holds the vectors from column `first` on.
fn project(thread: u32, first: u32) {
    for (var component = thread; component < params.components; component += THREADS) {
        var sums: array<f32, VECTORS>;
        for (var v = 0u; v < VECTORS; v++) { // unrolled
            sums[v] = 0.0;
        }
        for (var start = 0u; start < min(LANES, params.width - first); start += LOADS) {
            var axes: array<vec4f, LOADS>;
            for (var i = 0u; i < LOADS; i++) { // unrolled
                axes[i] = basis[(first + start + i) * params.components + component];
            }
            for (var v = 0u; v < VECTORS; v++) { // unrolled
                if v < params.count { // A lone query saves three quarters of the arithmetic.
                    var block = vec4f();
                    for (var i = 0u; i < LOADS; i++) { // unrolled
                        block = fma(axes[i], columns[v * LANES + start + i], block);
                    }
                    sums[v] += dot(block, vec4f(1.0));
                }
            }
        }
        for (var v = 0u; v < VECTORS; v++) { // unrolled
            heads[v * MAX_COMPONENTS + component] =
                select(0.0, heads[v * MAX_COMPONENTS + component], first > 0u) + sums[v];
        }
    }
}

@compute @workgroup_size(THREADS)
fn encode_prefix_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    if group.x * VECTORS >= params.count {
        return;
    }
    let team = thread / LANES;
    let lane = thread % LANES;
    let is_there = group.x * VECTORS + team < params.count;
    let nth = params.first + min(group.x * VECTORS + team, params.count - 1u);
    let words = params.components / 4u;

    // Find `unit`, the power of two that the vector is divided by.
    var peak = MIN_PEAK;
    // All lanes must run this loop equally often. Otherwise FXC refuses the barriers in the next one.
    for (var first = 0u; first < params.width; first += LANES) {
        peak = max(peak, largest(abs(value_at(nth, first + lane))));
    }
    let exponent = bitcast<u32>(over_team(thread, vec4f(peak)).z) & 0x7f800000u;
    let unit = bitcast<f32>(exponent);

    // Project the vector. squares.x and .y sum the squares of the vector and of its head. .z and .w are the largest
    // entry of the head and of its negation.
    var squares = vec4f();
    for (var first = 0u; first < params.width; first += LANES) {
        columns[thread] = value_at(nth, first + lane) * bitcast<f32>(0x7f000000u - exponent); // Times 1 / unit
        workgroupBarrier();
        squares.x += dot(columns[thread], columns[thread]);
        project(thread, first);
        workgroupBarrier();
    }
    for (var word = lane; word < words; word += LANES) {
        let head = head_at(team, word);
        squares = vec4f(squares.x, squares.y + dot(head, head), max(squares.zw, vec2f(largest(head), largest(-head))));
    }
    let totals = over_team(thread, squares);

    // Add the tail to the head, and quantize the result. `error` bounds the rounding in Px, relative to |x|.
    let error = sqrt(f32(params.components)) * COMPONENT_ERROR;
    let tail_squared = max(totals.x - totals.y, 0.0) + 3.0 * error * totals.x;
    let offset = root(tail_squared / f32(params.components));
    let scale = top_half_above(max(max(totals.z + offset, totals.w - offset) / 127.0, MIN_SCALE));
    var residual = 0.0;
    for (var word = lane; word < words; word += LANES) {
        let a = head_at(team, word) + offset;
        let code = clamp(round(a / scale), vec4f(-127.0), vec4f(127.0));
        residual += dot(a - scale * code, a - scale * code);
        if is_there {
            codes[nth * words + word] = pack4xI8(vec4i(code));
        }
    }
    residual = root(over_team(thread, vec4f(residual)).x);

    if is_there && lane == 0u {
        let norm = root(totals.x);
        let bound = (residual + error * norm) * (1.0 + 8.0 * error) * unit + FLUSHED;
        info[params.first_info + nth * params.pitch] = packed_info(scale * unit, bound, norm * unit);
    }
}
