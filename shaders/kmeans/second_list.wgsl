// Chooses each row's second inverted list, from squared distances. search/rows/second_lists.py explains the loss.
//
// One workgroup takes one row.

struct Params {
    n_list: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> from_rows: array<f32>; // n_list squared distances for each row
@group(0) @binding(2) var<storage> from_centroids: array<f32>; // the same for each of the rows' first centroids
@group(0) @binding(3) var<storage> firsts: array<vec2u>; // a row's first list, and its line in `from_centroids`
@group(0) @binding(4) var<storage, read_write> labels: array<u32>;

const THREADS = 256u;
const NONE = 0xffffffffu;

var<workgroup> least_loss: atomic<u32>;
var<workgroup> best_list: atomic<u32>;

@compute @workgroup_size(THREADS)
fn second_list_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    let row = group.x;
    let first = firsts[row];
    let residual_square = from_rows[row * params.n_list + first.x];
    let residual = sqrt(max(residual_square, 0x1p-126f));

    var best = vec2u(NONE); // The bits of this thread's least loss, and its list
    for (var list_number = thread; list_number < params.n_list; list_number += THREADS) {
        let square = from_rows[row * params.n_list + list_number];
        let between_centroids = from_centroids[first.y * params.n_list + list_number];
        // By the law of cosines, this is the dot product of the row's two residuals.
        let product = abs(0.5 * (square - between_centroids + residual_square));
        // A projection is no longer than its vector, which keeps rounding errors from overflowing.
        let projection = min(product, sqrt(square) * residual) / residual;
        let loss = bitcast<u32>(fma(projection, projection, square)) & 0x7fffffffu;
        if list_number != first.x && loss < best.x {
            best = vec2u(loss, list_number);
        }
    }

    if thread == 0u {
        atomicStore(&least_loss, NONE);
        atomicStore(&best_list, NONE);
    }
    workgroupBarrier();
    atomicMin(&least_loss, best.x);
    workgroupBarrier();
    if best.x == atomicLoad(&least_loss) {
        atomicMin(&best_list, best.y);
    }
    workgroupBarrier();
    if thread == 0u {
        labels[row] = atomicLoad(&best_list);
    }
}
