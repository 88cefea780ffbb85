// Appends to each query's candidates the rows that may reach its threshold. No score is written to memory.
//
// This is a tiled matrix product that ends in a comparison. The quantizer's arithmetic is not exact, so the
// comparison allows for its worst error. docs/error-bounds.md derives that bound.
//
// The including shader says which queries and rows meet:
//   query_count(), query_at(i)   how many queries there are, and the number of the i-th
//   row_count(), slot_at(i)      how many rows there are, and the slot of the i-th
//   probe_at(i)                  the i-th query's score for the list's centroid; see key.wgsl
//   is_repeat(query, i)          whether that query meets the i-th row elsewhere, and so must not take it here
//
// Two settings choose included files. SCREEN's file turns a threshold and a row into the terms of the comparison.
// STAGED's file says where a candidate goes, and what the high half of its key is.

// include search/screen_$SCREEN
// include search/append_staged if STAGED else search/append_found
// include search/key
// include search/members
// include search/sample
// include search/slots
// include common/tile

struct Params {
    sample: Sample,
    width: u32,          // vec4s in a query
    pitch: u32,          // elements of `rows` in a row
    batch: u32,          // queries in all
    chunk_start: u32,    // the number of the chunk's first row
    capacity: u32,       // how many candidates each query has memory for
    first_bit: u32,      // slots.wgsl explains first_bit and used
    used: u32,
    n_list: u32,         // lists.wgsl explains n_list and is_sorted
    is_sorted: u32,
    entries: u32,        // see members.wgsl
    kind: u32,           // the kind of the probes that screen_lists.wgsl takes; see list_queries.wgsl
    relative_error: f32, // the two errors are the comparison's allowances for rounding
    absolute_error: f32,
    first_tile: u32,     // how many tiles of rows earlier dispatches took
    by_members: u32,     // 1 if screen.wgsl's sample counts the members of the chunk's lists, and not its slots
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> queries: array<Operand>; // if CENTRED, the centre follows the last query
@group(0) @binding(2) var<storage> rows: array<Stored>;
@group(0) @binding(3) var<storage> row_info: array<RowInfo>;
@group(0) @binding(4) var<storage, read_write> states: array<QueryState>;
@group(0) @binding(5) var<storage, read_write> candidates: array<Key>;
@group(0) @binding(6) var<storage> mask: array<u32>;
@group(0) @binding(7) var<storage> list_offsets: array<u32>;

const CENTRED = false; // set by the host
const STAGED = false;  // set by the host
// Only a staged candidate needs its sum. Otherwise this is 0, which removes the loop that fetches the sum.
const STAGED_QUERIES = QUERIES_EACH * u32(STAGED);

// A pair passes if upper_bound(sum, query, row) >= query.w. The x, y and z of both are the quantizer's factors, where
// query.z multiplies the row's norm. query.w is the threshold, and row.w is the term that depends on the row alone.
var<workgroup> query_terms: array<vec4f, TILE_QUERIES>;
var<workgroup> row_terms: array<vec4f, TILE_ROWS>;

// Thresholds that stand in for infinity, which WGSL does not promise. Every real term is within 1.3e38 of 0, and a
// sum within 6.5e37. A masked row has row.w = -PASS_NONE, so its upper bound is finite and fails even PASS_ALL.
const PASS_NONE = 2.7e38;
const PASS_ALL = -2e38;

// A query that has no threshold yet passes every row, and one that has overflowed passes none.
fn terms_of_query(i: u32) -> vec4f {
    let query = query_at(i);
    let threshold = states[query].threshold;
    let own = query_terms_for(states[query].info, from_sortable(threshold), probe_at(i));
    // A sweep, which screens by members, has no top_k to mark its overflows. Other screens do not read the count, as
    // that read waits for the workgroups that are adding to it.
    let is_full = params.by_members != 0u && candidate_count(query) > params.capacity;
    let has_overflowed = threshold == OVERFLOWED || is_full;
    let constant = vec4f(0.0, 0.0, 0.0, select(PASS_ALL, PASS_NONE, has_overflowed));
    return select(own, constant, threshold == 0u || has_overflowed);
}

// Fills `row_terms` and `query_terms`. Masked rows, and positions past the last row or query, get terms that never
// pass.
fn prologue(thread: u32, first: vec2u) {
    if thread < TILE_ROWS {
        let i = first.y + thread;
        let slot = slot_or_last(i);
        let counts = is_allowed(slot) && i < row_count();
        row_terms[thread] = select(vec4f(0.0, 0.0, 0.0, -PASS_NONE), row_terms_for(slot), counts);
    }
    if thread >= THREADS - TILE_QUERIES {
        let i = thread - (THREADS - TILE_QUERIES);
        let terms = terms_of_query(min(first.x + i, query_count() - 1u));
        query_terms[i] = select(vec4f(0.0, 0.0, 0.0, PASS_NONE), terms, first.x + i < query_count());
    }
}

fn slot_or_last(i: u32) -> u32 {
    return slot_at(min(i, row_count() - 1u));
}

fn row_start(i: u32) -> u32 {
    return slot_or_last(i) * params.pitch;
}

fn query_start(i: u32) -> u32 {
    return query_at(min(i, query_count() - 1u)) * params.width;
}

fn origin_at(column: u32) -> Operand {
    if CENTRED {
        return queries[params.batch * params.width + column];
    }
    return Operand();
}

// Screens one tile. `first` holds its first query and first row. A barrier must come before the next call.
fn screen_tile(thread: u32, first: vec2u) {
    let sums = tile_sums(thread, first, params.width);

    var own: array<vec4f, ROWS_EACH>;
    for (var j = 0u; j < ROWS_EACH; j++) { // unrolled
        own[j] = row_terms[my_row(thread, j)];
    }
    var passed = vec2u(); // A bit for each of this thread's pairs
    for (var i = 0u; i < QUERIES_EACH; i++) { // unrolled
        let terms = query_terms[my_query(thread, i)];
        for (var j = 0u; j < ROWS_EACH; j++) { // unrolled
            const BIT = i * ROWS_EACH + j;
            passed[BIT / 32u] |= select(0u, 1u << (BIT % 32u), upper_bound(sums[i][j], terms, own[j]) >= terms.w);
        }
    }
    // Append the pairs that passed, lowest bit first.
    while any(passed != vec2u()) {
        let is_low = passed.x != 0u;
        let bit = select(32u + firstTrailingBit(passed.y), firstTrailingBit(passed.x), is_low);
        passed &= passed - select(vec2u(0u, 1u), vec2u(1u, 0u), is_low);
        let nth = first.x + my_query(thread, bit / ROWS_EACH);
        let query = query_at(nth);
        let nth_row = first.y + my_row(thread, bit % ROWS_EACH);
        if is_repeat(query, nth_row) {
            continue;
        }
        let place = next_place(query);
        // Pick the pair's sum with selects. Indexing by a variable would move all the sums out of registers.
        var sum = Sum();
        for (var i = 0u; i < STAGED_QUERIES; i++) { // unrolled
            var of_query = Sum(); // The sum of query i with the pair's row
            for (var j = 0u; j < ROWS_EACH; j++) { // unrolled
                of_query = select(of_query, sums[i][j], bit % ROWS_EACH == j);
            }
            sum = select(sum, of_query, bit / ROWS_EACH == i);
        }
        let slot = slot_at(nth_row);
        let key = Key(~(params.chunk_start + slot), high_half(sum, query, slot, probe_at(nth)));
        if place < params.capacity {
            candidates[query * params.capacity + place] = key;
        }
    }
}
