// Chooses the next seed from the workgroups' best rows, which farthest_rows.wgsl has written. It runs as one
// workgroup.
//
// The rows come in pieces, with a dispatch for each. A piece's best row becomes the newest seed, unless an earlier
// piece had a better one. The last piece's dispatch ends the step.

// include kmeans/traversal
// include common/stored_f16 if HALF else common/stored_f32

struct Params {
    first_row: u32,    // where the piece starts in `rows`
    group_count: u32,  // elements of `group_bests`
    width: u32,        // vec4s in a row
    first_number: u32, // the number of the piece's first row among all rows
    is_last: u32,      // 1 for the last piece
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read_write> newest: array<vec4f>;
@group(0) @binding(2) var<storage> rows: array<Stored>;
@group(0) @binding(3) var<storage, read_write> traversal: Traversal;
@group(0) @binding(4) var<storage> group_bests: array<Choice>;

const THREADS = 256u;

@compute @workgroup_size(THREADS)
fn farthest_choice_main(@builtin(local_invocation_index) thread: u32) {
    let to_beat = traversal.best;
    var own = Choice();
    for (var i = thread; i < params.group_count; i += THREADS) {
        own = better(own, group_bests[i]);
    }
    let first = workgroup_best(thread, own);
    storageBarrier(); // Every thread must have read traversal.best before thread 0 changes it.
    if first.x > to_beat {
        for (var column = thread; column < params.width; column += THREADS) {
            newest[column] = widened(rows[(params.first_row + first.y) * params.width + column]);
        }
    }
    if thread == 0u {
        if first.x > to_beat {
            traversal.best = first.x;
            traversal.chosen[traversal.step % RING] = params.first_number + first.y;
        }
        if params.is_last != 0u {
            traversal.step++;
            traversal.best = 0u;
        }
    }
}
