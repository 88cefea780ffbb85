// Copies the words of `source` whose condition is true to the start of `out`, in order. A workgroup takes a tile.
//
// `values` is the condition. Earlier dispatches have put in `totals` the count of true values to each tile's end.

// include primitives/bad_indices
// include primitives/scan_tile
// include primitives/tile

struct Params {
    first_value: u32,
    count: u32,
    first_source: u32,
    first_out: u32,
    out_count: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> values: array<u32>;
@group(0) @binding(2) var<storage> source: array<u32>;
@group(0) @binding(3) var<storage> totals: array<u32>;
@group(0) @binding(4) var<storage, read_write> out: array<u32>;

const ADDS_FLOATS = false;

@compute @workgroup_size(THREADS)
fn compress_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    let first = group.x * TILE + thread;
    let offset = select(totals[max(group.x, 1u) - 1u], 0u, group.x == 0u);
    let conditions = load_share(first);
    var words = Share();
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        if is_present(first, i) {
            words[i] = source[params.first_source + first + i * THREADS];
        }
    }
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        tile[thread + i * THREADS] = u32(is_true(conditions[i]));
    }
    scan_tile(thread, PER_THREAD, offset, false);

    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        let place = tile[thread + i * THREADS];
        if is_true(conditions[i]) && place < params.out_count {
            out[params.first_out + place] = words[i];
        }
    }
    if thread == 0u && totals[group.x] > params.out_count {
        report_bad_index();
    }
}
