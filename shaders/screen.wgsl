// Lists, for each query, the sampled rows that may reach its bound. No score goes to memory.
//
// This is a tiled matrix product whose last step is a comparison. Its arithmetic is fast and not exact,
// so the comparison leaves room for the worst rounding; docs/search.md derives how much.
//
// Grid x is the tile of queries and y the tile of rows. Both operands pass through workgroup memory
// DEPTH vec4s at a time, and a thread keeps QUERIES_EACH x ROWS_EACH sums in registers.

// include metric
// include entry
// include sample

struct Params {
    sample: Sample,
    width: u32,       // vec4s in a row
    query_width: u32, // the same, with zeros up to a multiple of DEPTH
    query_count: u32,
    chunk_start: u32,
    capacity: u32,
    slack: f32,       // bounds the relative error
    underflow: f32,   // bounds the absolute error
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> queries: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> query_lengths: array<f32>;
@group(0) @binding(3) var<storage> rows: array<vec4f>;
@group(0) @binding(4) var<storage> row_lengths: array<f32>;
@group(0) @binding(5) var<storage> centre: array<vec4f>; // all lengths are measured from here
@group(0) @binding(6) var<storage, read_write> states: array<State>;
@group(0) @binding(7) var<storage, read_write> list: array<Entry>;

const CENTRED = false;     // set by the host
const DEPTH = 2u;          // set by the host
const QUERIES_EACH = 8u;   // set by the host
const ROWS_EACH = 8u;      // set by the host
const QUERY_THREADS = 16u; // set by the host
const ROW_THREADS = 16u;   // set by the host

const THREADS = QUERY_THREADS * ROW_THREADS;
const TILE_QUERIES = QUERIES_EACH * QUERY_THREADS;
const TILE_ROWS = ROWS_EACH * ROW_THREADS;
const PER_LOAD = THREADS / DEPTH;
const QUERY_LOADS = (TILE_QUERIES + PER_LOAD - 1u) / PER_LOAD;
const ROW_LOADS = TILE_ROWS / PER_LOAD;
const QUERY_PITCH = TILE_QUERIES + 8u / DEPTH;
const ROW_PITCH = TILE_ROWS + 8u / DEPTH;
const HUGE = 3.4e38;

var<workgroup> query_tile: array<vec4f, DEPTH * QUERY_PITCH>;
var<workgroup> row_tile: array<vec4f, DEPTH * ROW_PITCH>;

// A pair passes if sum + gate.x * weight >= gate.y, with the query's gate and the row's weight.
fn gate(query: u32) -> vec2f {
    let bound = states[query].bound;
    let length = query_lengths[query];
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

@compute @workgroup_size(THREADS)
fn screen_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    let first_query = group.x * TILE_QUERIES;
    let first_row = group.y * TILE_ROWS;
    let last_query = params.query_count - 1u;

    let load_column = thread % DEPTH;
    let load_line = thread / DEPTH;
    var query_starts: array<u32, QUERY_LOADS>;
    var row_starts: array<u32, ROW_LOADS>;
    var next_queries: array<vec4f, QUERY_LOADS>;
    var next_rows: array<vec4f, ROW_LOADS>;
    for (var i = 0u; i < QUERY_LOADS; i++) { // unrolled
        query_starts[i] = min(first_query + load_line + i * PER_LOAD, last_query) * params.query_width;
        next_queries[i] = queries[query_starts[i] + load_column];
    }
    for (var i = 0u; i < ROW_LOADS; i++) { // unrolled
        row_starts[i] = row_at(first_row + load_line + i * PER_LOAD) * params.width;
        next_rows[i] = rows[row_starts[i] + min(load_column, params.width - 1u)];
    }

    let my_query = thread % 2u + thread / (2u * ROW_THREADS) * 2u;
    let my_row = thread / 2u % ROW_THREADS;
    var sums: array<array<f32, ROWS_EACH>, QUERIES_EACH>;
    for (var start = 0u; start < params.query_width; start += DEPTH) {
        var origin = vec4f();
        if CENTRED {
            origin = centre[start + load_column];
        }
        for (var i = 0u; i < QUERY_LOADS; i++) { // unrolled
            if (i + 1u) * PER_LOAD <= TILE_QUERIES || load_line + i * PER_LOAD < TILE_QUERIES {
                query_tile[load_column * QUERY_PITCH + load_line + i * PER_LOAD] = next_queries[i] - origin;
            }
        }
        for (var i = 0u; i < ROW_LOADS; i++) { // unrolled
            row_tile[load_column * ROW_PITCH + load_line + i * PER_LOAD] = next_rows[i] - origin;
        }
        workgroupBarrier();

        if start + DEPTH < params.query_width {
            let column = start + DEPTH + load_column;
            for (var i = 0u; i < QUERY_LOADS; i++) { // unrolled
                next_queries[i] = queries[query_starts[i] + column];
            }
            for (var i = 0u; i < ROW_LOADS; i++) { // unrolled
                next_rows[i] = rows[row_starts[i] + min(column, params.width - 1u)];
            }
        }

        for (var column = 0u; column < DEPTH; column++) { // unrolled
            var q: array<vec4f, QUERIES_EACH>;
            for (var i = 0u; i < QUERIES_EACH; i++) { // unrolled
                q[i] = query_tile[column * QUERY_PITCH + my_query + i * QUERY_THREADS];
            }
            for (var j = 0u; j < ROWS_EACH; j++) { // unrolled
                let x = row_tile[column * ROW_PITCH + my_row + j * ROW_THREADS];
                for (var i = 0u; i < QUERIES_EACH; i++) { // unrolled
                    sums[i][j] = fma(q[i].w, x.w, fma(q[i].z, x.z, fma(q[i].y, x.y, fma(q[i].x, x.x, sums[i][j]))));
                }
            }
        }
        workgroupBarrier();
    }

    var weights: array<f32, ROWS_EACH>;
    for (var j = 0u; j < ROWS_EACH; j++) { // unrolled
        weights[j] = weight(row_at(first_row + my_row + j * ROW_THREADS));
    }
    var passed: array<u32, QUERIES_EACH>;
    for (var i = 0u; i < QUERIES_EACH; i++) { // unrolled
        let g = gate(min(first_query + my_query + i * QUERY_THREADS, last_query));
        for (var j = 0u; j < ROWS_EACH; j++) { // unrolled
            passed[i] |= select(0u, 1u << j, fma(g.x, weights[j], sums[i][j]) >= g.y);
        }
    }
    for (var i = 0u; i < QUERIES_EACH; i++) { // unrolled
        let query = first_query + my_query + i * QUERY_THREADS;
        for (var bits = passed[i]; bits != 0u; bits &= bits - 1u) {
            let position = first_row + my_row + firstTrailingBit(bits) * ROW_THREADS;
            if query <= last_query && position < params.sample.count {
                let slot = atomicAdd(&states[query].listed, 1u);
                if slot < params.capacity {
                    list[query * params.capacity + slot].x = ~(params.chunk_start + row_at(position));
                }
            }
        }
    }
}
