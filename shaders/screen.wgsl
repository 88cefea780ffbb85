// Lists, for each query, the sampled rows that may reach its bound. No score goes to memory.
//
// This is a tiled matrix product whose last step is a comparison. Its arithmetic is fast and not exact,
// so the comparison leaves room for the worst rounding; docs/search.md derives how much.
//
// Grid x is the tile of queries, and y the tile of rows.

// include metric
// include entry
// include mask
// include sample
// include tile

struct Params {
    sample: Sample,
    width: u32,       // vec4s in a row
    query_width: u32, // the same, with zeros up to a multiple of DEPTH
    query_count: u32,
    chunk_start: u32,
    capacity: u32,
    first_bit: u32,
    slack: f32,       // bounds the relative error
    underflow: f32,   // bounds the absolute error
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> queries: array<vec4f>; // then the centre, that all lengths start from
@group(0) @binding(2) var<storage> rows: array<Stored>;
@group(0) @binding(3) var<storage> row_lengths: array<f32>;
@group(0) @binding(4) var<storage, read_write> states: array<State>;
@group(0) @binding(5) var<storage, read_write> list: array<Entry>;
@group(0) @binding(6) var<storage> mask: array<u32>;

const CENTRED = false; // set by the host
const DIFFERENCES = false;
const HUGE = 3.4e38;

// A pair passes if sum + gate.x * weight >= gate.y, with the query's gate and the row's weight.
fn gate(query: u32) -> vec2f {
    let bound = states[query].bound;
    let length = states[query].length;
    let merit = merit_of(bound);
    var gate: vec2f;
    if IS_DISTANCE {
        let reach = select(-merit, merit * merit, METRIC == EUCLIDEAN);
        let half = 0.5 * (1.0 - params.slack);
        gate = vec2f(-half, half * length * length - 0.5 * reach);
    } else if METRIC == COSINE {
        gate = vec2f(params.slack - merit, 0.0);
    } else {
        gate = vec2f(params.slack * length + params.underflow, merit);
    }
    gate.y -= params.underflow;
    return select(gate, vec2f(0.0, select(HUGE, -HUGE, bound == 0u)), bound == 0u || bound == OVERFLOWED);
}

fn weight(row: u32) -> f32 {
    let length = row_lengths[row];
    if IS_DISTANCE {
        return length * length;
    }
    return select(length, cosine_divisor(length), METRIC == COSINE);
}

fn row_at(position: u32) -> u32 {
    return sampled_row(params.sample, min(position, params.sample.count - 1u));
}

fn row_start(position: u32) -> u32 {
    return row_at(position) * params.width;
}

fn query_start(query: u32) -> u32 {
    return min(query, params.query_count - 1u) * params.query_width;
}

fn origin_at(column: u32) -> vec4f {
    if CENTRED {
        return queries[params.query_count * params.query_width + column];
    }
    return vec4f();
}

@compute @workgroup_size(THREADS)
fn screen_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    let first = group.xy * vec2u(TILE_QUERIES, TILE_ROWS);
    let sums = tile_sums(thread, first, params.query_width, params.width);

    var weights: array<f32, ROWS_EACH>;
    for (var j = 0u; j < ROWS_EACH; j++) { // unrolled
        weights[j] = weight(row_at(first.y + my_row(thread, j)));
    }
    var allowed = 0xffffffffu;
    if params.first_bit != UNMASKED {
        for (var j = 0u; j < ROWS_EACH; j++) { // unrolled
            allowed ^= select(1u << j, 0u, is_allowed(row_at(first.y + my_row(thread, j))));
        }
    }
    var passed: array<u32, QUERIES_EACH>;
    for (var i = 0u; i < QUERIES_EACH; i++) { // unrolled
        let g = gate(min(first.x + my_query(thread, i), params.query_count - 1u));
        for (var j = 0u; j < ROWS_EACH; j++) { // unrolled
            passed[i] |= select(0u, 1u << j, fma(g.x, weights[j], sums[i][j]) >= g.y);
        }
    }
    for (var i = 0u; i < QUERIES_EACH; i++) { // unrolled
        let query = first.x + my_query(thread, i);
        for (var bits = passed[i] & allowed; bits != 0u; bits &= bits - 1u) {
            let position = first.y + my_row(thread, firstTrailingBit(bits));
            if query < params.query_count && position < params.sample.count {
                let slot = atomicAdd(&states[query].listed, 1u);
                if slot < params.capacity {
                    list[query * params.capacity + slot].x = ~(params.chunk_start + row_at(position));
                }
            }
        }
    }
}
