// Lists, for each query of a tile, the rows that may reach its bound. No score goes to memory.
//
// This is a tiled matrix product whose last step is a comparison. Its arithmetic is fast and not exact,
// so the comparison leaves room for the worst rounding; docs/search.md derives how much.
//
// The including shader says which queries and rows meet:
//   query_count(), query_at(i)   how many queries there are, and the number of the i-th
//   row_count(), slot_at(i)      the same for rows

// include metric
// include entry
// include sample
// include slots
// include tile

struct Params {
    sample: Sample,
    width: u32,     // vec4s in a vector
    batch: u32,     // queries in all
    chunk_start: u32,
    capacity: u32,
    first_bit: u32,
    first_number: u32,
    slack: f32,     // bounds the relative error
    underflow: f32, // bounds the absolute error
    first_tile: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> queries: array<vec4f>; // then the centre, that all lengths start from
@group(0) @binding(2) var<storage> rows: array<Stored>;
@group(0) @binding(3) var<storage> row_lengths: array<f32>;
@group(0) @binding(4) var<storage, read_write> states: array<State>;
@group(0) @binding(5) var<storage, read_write> list: array<Entry>;
@group(0) @binding(6) var<storage> mask: array<u32>;
@group(0) @binding(7) var<storage> directory: array<u32>;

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

fn weight(slot: u32) -> f32 {
    let length = row_lengths[slot];
    if IS_DISTANCE {
        return length * length;
    }
    return select(length, cosine_divisor(length), METRIC == COSINE);
}

fn slot_or_last(i: u32) -> u32 {
    return slot_at(min(i, row_count() - 1u));
}

fn query_or_last(i: u32) -> u32 {
    return query_at(min(i, query_count() - 1u));
}

fn row_start(i: u32) -> u32 {
    return slot_or_last(i) * params.width;
}

fn query_start(i: u32) -> u32 {
    return query_or_last(i) * params.width;
}

fn origin_at(column: u32) -> vec4f {
    if CENTRED {
        return queries[params.batch * params.width + column];
    }
    return vec4f();
}

// `first` is the tile's first query and first row.
fn screen_tile(thread: u32, first: vec2u) {
    let sums = tile_sums(thread, first, params.width);

    var weights: array<f32, ROWS_EACH>;
    for (var j = 0u; j < ROWS_EACH; j++) { // unrolled
        weights[j] = weight(slot_or_last(first.y + my_row(thread, j)));
    }
    var allowed = 0xffffffffu;
    if params.first_bit != UNMASKED {
        for (var j = 0u; j < ROWS_EACH; j++) { // unrolled
            allowed ^= select(1u << j, 0u, is_allowed(slot_or_last(first.y + my_row(thread, j))));
        }
    }
    var passed = array<u32, QUERIES_EACH>();
    for (var i = 0u; i < QUERIES_EACH; i++) { // unrolled
        let g = gate(query_or_last(first.x + my_query(thread, i)));
        for (var j = 0u; j < ROWS_EACH; j++) { // unrolled
            passed[i] |= select(0u, 1u << j, fma(g.x, weights[j], sums[i][j]) >= g.y);
        }
    }
    for (var i = 0u; i < QUERIES_EACH; i++) { // unrolled
        for (var bits = passed[i] & allowed; bits != 0u; bits &= bits - 1u) {
            let pair = first + vec2u(my_query(thread, i), my_row(thread, firstTrailingBit(bits)));
            if pair.x < query_count() && pair.y < row_count() {
                let query = query_at(pair.x);
                let place = atomicAdd(&states[query].listed, 1u);
                if place < params.capacity {
                    list[query * params.capacity + place].x = ~(params.chunk_start + slot_at(pair.y));
                }
            }
        }
    }
}
