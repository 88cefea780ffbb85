// Sums each tile or, if COUNTS, counts its true values. A workgroup takes a tile.

// include common/scan_threads
// include primitives/tile

struct Params {
    first_value: u32,
    count: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> values: array<u32>;
@group(0) @binding(2) var<storage, read_write> out: array<u32>;

const COUNTS = false; // set by the host
const ADDS_FLOATS = IS_FLOAT && !COUNTS;

@compute @workgroup_size(THREADS)
fn sum_tiles_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    // The tiles are taken from last to first, so that the next kernel finds the first ones still in the cache.
    let number = (params.count - 1u) / TILE - group.x;
    let share = load_share(number * TILE + thread);
    var sum = 0u;
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        sum = add(sum, select(share[i], u32(is_true(share[i])), COUNTS));
    }
    let earlier_threads = scan_threads(thread, sum);
    if thread == THREADS - 1u {
        out[number] = add(earlier_threads, sum);
    }
}
