// Labels each row with its nearest centroid. No distance goes to memory.
//
// A workgroup takes a tile of rows through a range of the centroids, which are the tile's queries, and keeps each
// row's two least costs. A cost is a lower bound on half the squared distance, from the same fast arithmetic as a
// screen's. Where the second might really be the less, the row is ambiguous. A dispatch with DIFFERENCES then labels
// those rows again, with arithmetic in which nothing cancels.
//
// For cosine, a cost is one less the similarity. That does not cancel, and no row is ambiguous.

// include common/broadcast
// include common/metric
// include common/tile

struct Params {
    first_row: u32,
    row_count: u32,
    first_centroid: u32,
    centroid_count: u32,
    first_label: u32, // that of the first centroid
    width: u32,
    is_last: u32,     // of the ranges of centroids
    relative_error: f32,
    absolute_error: f32,
}

// What is carried from one range of centroids to the next
struct RowState {
    best: u32,
    second: u32,
    margin: f32,  // how far the best one's true cost may be above its bound
    ambiguous: u32, // not about this row: the list of ambiguous rows, stored one to a RowState
}

struct Progress {
    ambiguous_count: atomic<u32>,
    rows: array<RowState>,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> queries: array<vec4f>;
@group(0) @binding(2) var<storage> centroid_norms: array<f32>;
@group(0) @binding(3) var<storage> rows: array<Stored>;
@group(0) @binding(4) var<storage> row_norms: array<f32>;
@group(0) @binding(5) var<storage> centre: array<vec4f>; // that the norms are measured from
@group(0) @binding(6) var<storage, read_write> progress: Progress;
@group(0) @binding(7) var<storage, read_write> labels: array<u32>;

const CENTRED = false;     // set by the host
const DIFFERENCES = false; // set by the host

// A key is a cost whose lowest bits say which of the tile's centroids it belongs to.
const WHICH = 127u;
const NO_KEY = 0xffffffffu;

var<workgroup> best: array<atomic<u32>, TILE_ROWS>;
var<workgroup> second: array<atomic<u32>, TILE_ROWS>;
var<workgroup> row_terms: array<f32, TILE_ROWS>;
var<private> row_count: u32;

fn row_at(i: u32) -> u32 {
    if DIFFERENCES {
        return progress.rows[min(i, row_count - 1u)].ambiguous;
    }
    return min(i, params.row_count - 1u);
}

fn row_start(i: u32) -> u32 {
    return (params.first_row + row_at(i)) * params.width;
}

fn centroid_at(i: u32) -> u32 {
    return params.first_centroid + min(i, params.centroid_count - 1u);
}

fn query_start(i: u32) -> u32 {
    return centroid_at(i) * params.width;
}

fn origin_at(column: u32) -> Operand {
    if CENTRED {
        return centre[column];
    }
    return Operand();
}

fn prologue(thread: u32, first: vec2u) {}

fn term(norm: f32) -> f32 {
    return select(0.5 * (1.0 - params.relative_error) * norm * norm, 1.0 / cosine_divisor(norm), METRIC == COSINE);
}

fn cost_bits(sum: f32, row_term: f32, centroid_term: f32) -> u32 {
    let cost = select(row_term + centroid_term - sum, 1.0 - sum * row_term * centroid_term, METRIC == COSINE);
    return u32(max(bitcast<i32>(select(cost, sum, DIFFERENCES)), 0)) & ~WHICH;
}

fn offer_tile(thread: u32, first: vec2u) {
    let sums = tile_sums(thread, first, params.width);
    var terms: array<f32, QUERIES_EACH>;
    var tags: array<u32, QUERIES_EACH>;
    for (var i = 0u; i < QUERIES_EACH; i++) { // unrolled
        terms[i] = term(centroid_norms[centroid_at(first.x + my_query(thread, i))]);
        tags[i] = select(NO_KEY, my_query(thread, i), first.x + my_query(thread, i) < params.centroid_count);
    }
    for (var j = 0u; j < ROWS_EACH; j++) { // unrolled
        let row = my_row(thread, j);
        let row_term = row_terms[row];
        var least = vec2u(NO_KEY);
        for (var i = 0u; i < QUERIES_EACH; i++) { // unrolled
            let key = cost_bits(sums[i][j], row_term, terms[i]) | tags[i];
            least = vec2u(min(least.x, key), min(least.y, max(least.x, key)));
        }
        if least.x < atomicLoad(&second[row]) {
            atomicMin(&second[row], min(max(atomicMin(&best[row], least.x), least.x), least.y));
        }
    }
    workgroupBarrier();
}

@compute @workgroup_size(THREADS)
fn assign_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    var count = params.row_count;
    if DIFFERENCES {
        count = broadcast(thread == 0u, atomicLoad(&progress.ambiguous_count));
    }
    let first_row = group.x * TILE_ROWS;
    if first_row >= count {
        return;
    }
    row_count = count;

    // Each of the first threads looks after one row.
    let row = row_at(first_row + thread % TILE_ROWS);
    let owns_row = thread < TILE_ROWS && first_row + thread < count;
    var known = NO_KEY;
    if thread < TILE_ROWS {
        let carried = params.first_label > 0u;
        known = select(NO_KEY, progress.rows[row].best, carried);
        atomicStore(&best[thread], known);
        atomicStore(&second[thread], select(NO_KEY, progress.rows[row].second, carried));
        row_terms[thread] = term(row_norms[params.first_row + row]);
    }
    workgroupBarrier(); // Metal may hoist the loads of row_terms out of the loop, and so above its barriers.

    var winner = NO_KEY;
    for (var first = 0u; first < params.centroid_count; first += TILE_QUERIES) {
        offer_tile(thread, vec2u(first, first_row));
        if owns_row {
            let key = atomicLoad(&best[thread]);
            winner = select(winner, first + (key & WHICH), key < known);
            known = key & ~WHICH; // So that an equal cost in a later tile loses
            atomicStore(&best[thread], known);
        }
    }

    if owns_row {
        if winner != NO_KEY {
            let norms = vec2f(row_norms[params.first_row + row], centroid_norms[centroid_at(winner)]);
            labels[row] = params.first_label + winner;
            progress.rows[row].margin = params.relative_error * dot(norms, norms) + 2.0 * params.absolute_error;
        }
        let runner_up = atomicLoad(&second[thread]);
        progress.rows[row].best = known;
        progress.rows[row].second = runner_up;
        let highest = bitcast<u32>(bitcast<f32>(known | WHICH) + progress.rows[row].margin);
        if !DIFFERENCES && METRIC != COSINE && params.is_last != 0u && (runner_up & ~WHICH) <= highest {
            progress.rows[atomicAdd(&progress.ambiguous_count, 1u)].ambiguous = row;
        }
    }
}
