// Labels each row with its nearest centroid. No distance is written to memory.
//
// A workgroup compares a tile of rows with a range of the centroids, which take the place of tile.wgsl's queries. It
// keeps each row's two least costs. A cost is a lower bound on half the squared distance, from the same fast
// arithmetic as a screen's. If rounding could have swapped the two, the row is ambiguous, and is added to a list. A
// second dispatch, with DIFFERENCES, labels the listed rows from differences, in which nothing cancels. Its costs are
// squared distances. rescore.wgsl and the host list rows for it too.
//
// For cosine, a cost is 1 minus the similarity. That does not suffer from cancellation, so no row is ambiguous.

// include common/broadcast
// include common/metric
// include common/tile
// include kmeans/progress

struct Params {
    first_row: u32,
    row_count: u32,
    first_centroid: u32,
    centroid_count: u32,
    first_label: u32, // the label of this range's first centroid
    width: u32,       // vec4s in a vector
    is_last: u32,     // 1 for the last range of centroids
    labels_by_list: u32, // 1 if the i-th label is for the i-th listed row, and not for row i
    relative_error: f32,
    absolute_error: f32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> queries: array<vec4f>; // the centroids
@group(0) @binding(2) var<storage> centroid_norms: array<f32>;
@group(0) @binding(3) var<storage> rows: array<Stored>;
@group(0) @binding(4) var<storage> row_norms: array<f32>;
@group(0) @binding(5) var<storage> centre: array<vec4f>; // the point that the norms are measured from
@group(0) @binding(6) var<storage, read_write> progress: Progress;
@group(0) @binding(7) var<storage, read_write> labels: array<u32>;

const CENTRED = false;     // set by the host
const DIFFERENCES = false; // set by the host

// A key is a cost's bits, with the lowest ones replaced by the centroid's position in the tile. WHICH masks those.
const WHICH = 127u;
const NO_KEY = 0xffffffffu;

var<workgroup> best: array<atomic<u32>, TILE_ROWS>;
var<workgroup> second: array<atomic<u32>, TILE_ROWS>;
var<workgroup> row_terms: array<f32, TILE_ROWS>;
var<private> row_count: u32;

// Returns the i-th row to label: of the listed rows with DIFFERENCES, and otherwise of all.
fn row_at(i: u32) -> u32 {
    if DIFFERENCES {
        return progress.rows[min(i, row_count - 1u)].listed;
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

// Returns the part of a cost that depends on one vector's norm alone.
fn term(norm: f32) -> f32 {
    return select(0.5 * (1.0 - params.relative_error) * norm * norm, 1.0 / cosine_divisor(norm), METRIC == COSINE);
}

// Returns a cost's bits, clamped at 0 and with the bits of WHICH cleared.
fn cost_bits(sum: f32, row_term: f32, centroid_term: f32) -> u32 {
    let cost = select(row_term + centroid_term - sum, 1.0 - sum * row_term * centroid_term, METRIC == COSINE);
    return u32(max(bitcast<i32>(select(cost, sum, DIFFERENCES)), 0)) & ~WHICH;
}

// Merges the costs of one tile of centroids into each row's `best` and `second`.
fn offer_tile(thread: u32, first: vec2u) {
    let sums = tile_sums(thread, first, params.width);
    var terms: array<f32, QUERIES_EACH>;
    var tags: array<u32, QUERIES_EACH>; // Each centroid's position in the tile, or NO_KEY past the last centroid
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
        // Whichever of the old and the new best loses competes for second place.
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
        count = broadcast(thread == 0u, atomicLoad(&progress.listed_count));
    }
    let first_row = group.x * TILE_ROWS;
    if first_row >= count {
        return;
    }
    row_count = count;

    // Each of the first TILE_ROWS threads keeps one row's state.
    let nth = min(first_row + thread % TILE_ROWS, count - 1u);
    let row = row_at(nth);
    let owns_row = thread < TILE_ROWS && first_row + thread < count;
    var known = NO_KEY; // The row's least cost before the present tile
    if thread < TILE_ROWS {
        let carried = params.first_label > 0u;
        known = select(NO_KEY, progress.rows[nth].best, carried);
        atomicStore(&best[thread], known);
        atomicStore(&second[thread], select(NO_KEY, progress.rows[nth].second, carried));
        row_terms[thread] = term(row_norms[params.first_row + row]);
    }
    workgroupBarrier(); // Metal may hoist the loads of row_terms out of the loop, and so above its barriers.

    var winner = NO_KEY; // The best centroid's position in this range, or NO_KEY if an earlier range has the best
    for (var first = 0u; first < params.centroid_count; first += TILE_QUERIES) {
        offer_tile(thread, vec2u(first, first_row));
        if owns_row {
            let key = atomicLoad(&best[thread]);
            winner = select(winner, first + (key & WHICH), key < known);
            known = key & ~WHICH; // Clear the position, so that an equal cost in a later tile loses.
            atomicStore(&best[thread], known);
        }
    }

    if owns_row {
        if winner != NO_KEY {
            let norms = vec2f(row_norms[params.first_row + row], centroid_norms[centroid_at(winner)]);
            labels[select(row, nth, params.labels_by_list != 0u)] = params.first_label + winner;
            progress.rows[nth].margin = params.relative_error * dot(norms, norms) + 2.0 * params.absolute_error;
        }
        let runner_up = atomicLoad(&second[thread]);
        progress.rows[nth].best = known;
        progress.rows[nth].second = runner_up;
        // The row is ambiguous if the runner-up's bound is within the most that the best centroid's true cost can be.
        let highest = bitcast<u32>(bitcast<f32>(known | WHICH) + progress.rows[nth].margin);
        if !DIFFERENCES && METRIC != COSINE && params.is_last != 0u && (runner_up & ~WHICH) <= highest {
            progress.rows[atomicAdd(&progress.listed_count, 1u)].listed = row;
        }
    }
}
