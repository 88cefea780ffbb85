// Computes prefix sums. A workgroup takes a tile.
//
// No workgroup waits for another. Instead, earlier dispatches have put in `totals` the sum up to the end of each tile.

// include primitives/scan_tile
// include primitives/tile

struct Params {
    first_value: u32,
    count: u32,
    first_out: u32,
    is_inclusive: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> values: array<u32>;
@group(0) @binding(2) var<storage> totals: array<u32>;
@group(0) @binding(3) var<storage, read_write> out: array<u32>;

const ADDS_FLOATS = IS_FLOAT;

@compute @workgroup_size(THREADS)
fn scan_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    let first = group.x * TILE + thread;
    let offset = select(totals[max(group.x, 1u) - 1u], 0u, group.x == 0u);
    let share = load_share(first);
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        tile[thread + i * THREADS] = share[i];
    }
    scan_tile(thread, PER_THREAD, offset, params.is_inclusive != 0u);
    if is_whole(first) {
        for (var i = 0u; i < PER_THREAD; i++) { // unrolled
            out[params.first_out + first + i * THREADS] = tile[thread + i * THREADS];
        }
    } else {
        for (var i = 0u; is_present(first, i); i++) {
            out[params.first_out + first + i * THREADS] = tile[thread + i * THREADS];
        }
    }
}
