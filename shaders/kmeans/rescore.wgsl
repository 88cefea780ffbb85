// Labels each row of a batch with the nearest of its candidates, which are the centroids that have passed its screen.
//
// A row is instead listed for assign.wgsl if its two nearest candidates nearly tie, or if it has more candidates than
// memory. So every row gets the label that assign.wgsl alone would give it.
//
// A workgroup takes ROWS rows. They differ widely in their counts of candidates, so its teams take turns over all the
// pairs of a row and a candidate.

// include common/broadcast
// include common/pair
// include common/scan_threads
// include kmeans/batch
// include kmeans/progress

@group(0) @binding(1) var<storage> queries: array<vec4f>; // the centroids
@group(0) @binding(2) var<storage> rows: array<Stored>;
@group(0) @binding(3) var<storage, read_write> states: array<QueryState>;
@group(0) @binding(4) var<storage, read_write> candidates: array<Key>; // y gets the bits of the squared distance
@group(0) @binding(5) var<storage, read_write> progress: Progress;
@group(0) @binding(6) var<storage, read_write> labels: array<u32>;
@group(0) @binding(7) var<storage, read_write> summary: array<atomic<u32>, 2>;

const ADDS_FLOATS = false;
const HALVINGS = 5u;
const ROWS = 1u << HALVINGS;
const OVERFLOWED_ROWS = 1u; // The word of `summary` that counts the rows with too many candidates

var<workgroup> first_pairs: array<atomic<u32>, ROWS>; // How many pairs the workgroup's earlier rows have

// Returns a pair's row in the batch, and its position in `candidates`.
fn find_pair(first_row: u32, pair: u32) -> vec2u {
    var row = 0u;
    for (var i = 0u; i < HALVINGS; i++) { // unrolled
        let later = row + (ROWS >> (i + 1u));
        row = select(row, later, atomicLoad(&first_pairs[later]) <= pair);
    }
    return vec2u(first_row + row, (first_row + row) * params.capacity + pair - atomicLoad(&first_pairs[row]));
}

fn list_row(row: u32) {
    progress.rows[atomicAdd(&progress.listed_count, 1u)].listed = params.first_in_run + row;
}

fn label_row(row: u32, count: u32) {
    var nearest = Key(0u, 0xffffffffu);
    var second = 0xffffffffu;
    for (var i = 0u; i < count; i++) {
        let key = candidates[row * params.capacity + i];
        second = min(second, max(nearest.y, key.y));
        nearest = select(nearest, key, key.y < nearest.y);
    }
    if bitcast<f32>(second) <= with_tolerance(bitcast<f32>(nearest.y)) {
        list_row(row);
    } else {
        labels[params.first_in_run + row] = ~nearest.x;
    }
}

@compute @workgroup_size(THREADS)
fn rescore_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    // Each of the first ROWS threads looks after a row. If it has one candidate, that is its old centroid.
    let first_row = group.x * ROWS;
    let own_row = first_row + thread;
    var found = 0u;
    if thread < ROWS && own_row < params.row_count {
        found = atomicLoad(&states[own_row].found);
    }
    let count = select(0u, found, found > 1u && found <= params.capacity);
    let first_pair = scan_threads(thread, count);
    if thread < ROWS {
        atomicStore(&first_pairs[thread], first_pair);
    }
    let pair_count = broadcast(thread == ROWS, first_pair);

    var step = 0u;
    for (var base = 0u; base < pair_count; base += TEAMS) {
        var part = Sums();
        if base + thread / LANES < pair_count {
            let pair = find_pair(first_row, base + thread / LANES);
            let centroid = ~candidates[pair.y].x;
            let row = params.first_row + pair.x;
            part = lane_sum(centroid * params.width, row * params.width, params.width, thread % LANES);
        }
        share_part(step, thread, part);
        if thread < TEAMS && base + thread < pair_count {
            candidates[find_pair(first_row, base + thread).y].y = bitcast<u32>(team_sum(step, thread).x);
        }
        step++;
    }
    storageBarrier();

    if found > params.capacity {
        atomicAdd(&summary[OVERFLOWED_ROWS], 1u);
        list_row(own_row);
    } else if count > 0u {
        label_row(own_row, count);
    }
}
