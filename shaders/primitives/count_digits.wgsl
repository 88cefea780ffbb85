// Counts how often each digit occurs in each tile. A workgroup takes a tile.
//
// `counts` is ordered by digit and then by tile, which is the order of the sorted values. So its prefix sums are where
// each tile's values with each digit go. The last tile's padding is counted too, but only into the very last count.

// include primitives/digits

@group(0) @binding(2) var<storage, read_write> counts: array<u32>;

var<workgroup> histogram: array<atomic<u32>, DIGITS>;

@compute @workgroup_size(THREADS)
fn count_digits_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    let digits = load_digits(group.x * TILE + thread);
    atomicStore(&histogram[thread], 0u);
    workgroupBarrier();
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        atomicAdd(&histogram[digits[i]], 1u);
    }
    workgroupBarrier();
    counts[thread * params.tile_count + group.x] = atomicLoad(&histogram[thread]);
}
