// Lists, for each query of a tile, the rows that may reach its bound. No score goes to memory.
//
// This is a tiled matrix product whose last step is a comparison. Its arithmetic, in float32 or int8, is not exact,
// so the comparison leaves room for the worst rounding; docs/search.md derives how much.
//
// The including shader says which queries and rows meet:
//   query_count(), query_at(i)   how many queries there are, and the number of the i-th
//   row_count(), slot_at(i)      the same for rows

// include metric
// include entry
// include gate_int8 if INT8 else gate_float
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
@group(0) @binding(1) var<storage> queries: array<Operand>; // then the centre, that all lengths start from
@group(0) @binding(2) var<storage> rows: array<Stored>;
@group(0) @binding(3) var<storage> row_lengths: array<Length>;
@group(0) @binding(4) var<storage, read_write> states: array<State>;
@group(0) @binding(5) var<storage, read_write> list: array<Entry>;
@group(0) @binding(6) var<storage> mask: array<u32>;
@group(0) @binding(7) var<storage> directory: array<u32>;

const CENTRED = false; // set by the host
const DIFFERENCES = false;

// A pair passes if highest(sum, gate, terms) >= gate.w. Of the query's gate and the row's terms, x and y serve
// codes, and gate.z multiplies the row's length. terms.w is what the row alone adds.
var<workgroup> gates: array<vec4f, TILE_QUERIES>;
var<workgroup> terms: array<vec4f, TILE_ROWS>;

// Every true value is within 1.3e38 of 0, and a sum within 6.5e37. So a sum less CLOSED is below OPEN, and finite.
const CLOSED = 2.7e38;
const OPEN = -2e38;

fn gate_of(query: u32) -> vec4f {
    let bound = states[query].bound;
    let length = states[query].length;
    let merit = merit_of(bound);
    var gate = vec4f(query_factors(query), -params.underflow);
    if IS_DISTANCE {
        let reach = select(-merit, merit * merit, METRIC == EUCLIDEAN);
        gate.w += 0.5 * (1.0 - params.slack) * length * length - 0.5 * reach;
    } else if METRIC == COSINE {
        gate.z += params.slack - merit;
    } else {
        gate.z += params.slack * length + params.underflow;
        gate.w += merit;
    }
    return select(gate, vec4f(0.0, 0.0, 0.0, select(CLOSED, OPEN, bound == 0u)), bound == 0u || bound == OVERFLOWED);
}

fn terms_of(slot: u32) -> vec4f {
    var own = vec4f(row_terms(row_lengths[slot]), 0.0);
    if IS_DISTANCE {
        own.w = -0.5 * (1.0 - params.slack) * own.z * own.z;
    } else if METRIC == COSINE {
        own.z = cosine_divisor(own.z);
    }
    return select(vec4f(0.0, 0.0, 0.0, -CLOSED), own, is_allowed(slot));
}

fn meanwhile(thread: u32, first: vec2u) {
    if thread < TILE_ROWS {
        let i = first.y + thread;
        terms[thread] = select(vec4f(0.0, 0.0, 0.0, -CLOSED), terms_of(slot_or_last(i)), i < row_count());
    }
    if thread >= THREADS - TILE_QUERIES {
        let i = thread - (THREADS - TILE_QUERIES);
        gates[i] = select(vec4f(0.0, 0.0, 0.0, CLOSED), gate_of(query_or_last(first.x + i)), first.x + i < query_count());
    }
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

fn origin_at(column: u32) -> Operand {
    if CENTRED {
        return queries[params.batch * params.width + column];
    }
    return Operand();
}

// `first` is the tile's first query and first row. A barrier must come before the next call.
fn screen_tile(thread: u32, first: vec2u) {
    let sums = tile_sums(thread, first, params.width);

    var own: array<vec4f, ROWS_EACH>;
    for (var j = 0u; j < ROWS_EACH; j++) { // unrolled
        own[j] = terms[my_row(thread, j)];
    }
    var passed = vec2u(); // A bit for each pair
    for (var i = 0u; i < QUERIES_EACH; i++) { // unrolled
        let gate = gates[my_query(thread, i)];
        for (var j = 0u; j < ROWS_EACH; j++) { // unrolled
            const BIT = i * ROWS_EACH + j;
            passed[BIT / 32u] |= select(0u, 1u << (BIT % 32u), highest(sums[i][j], gate, own[j]) >= gate.w);
        }
    }
    while any(passed != vec2u()) {
        let is_low = passed.x != 0u;
        let bit = select(32u + firstTrailingBit(passed.y), firstTrailingBit(passed.x), is_low);
        passed &= passed - select(vec2u(0u, 1u), vec2u(1u, 0u), is_low);
        let query = query_at(first.x + my_query(thread, bit / ROWS_EACH));
        let place = atomicAdd(&states[query].listed, 1u);
        if place < params.capacity {
            let slot = slot_at(first.y + my_row(thread, bit % ROWS_EACH));
            list[query * params.capacity + place].x = ~(params.chunk_start + slot);
        }
    }
}
