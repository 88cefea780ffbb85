// Computes prefix sums. A workgroup takes params.tiles_each tiles, and loads each while it scans the one before.
//
// No workgroup waits for another. Instead, earlier dispatches have put in `totals` the sum up to the end of each tile.

// include primitives/scan_tile
// include primitives/tile

struct Params {
    first_value: u32,
    count: u32,
    first_out: u32,
    is_inclusive: u32,
    tiles_each: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> values: array<u32>;
@group(0) @binding(2) var<storage> totals: array<u32>;
@group(0) @binding(3) var<storage, read_write> out: array<u32>;

const ADDS_FLOATS = IS_FLOAT;

// Scans the tile that has the position `first`, given this thread's share of it. It has barriers.
fn scan_and_store(thread: u32, first: u32, share: Share, offset: u32) {
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        tile[thread + i * THREADS] = share[i];
    }
    scan_tile(thread, PER_THREAD, offset, params.is_inclusive != 0u);
    if is_whole(first) {
        for (var i = 0u; i < PER_THREAD; i++) { // unrolled
            out[params.first_out + first + i * THREADS] = tile[thread + i * THREADS];
        }
    } else {
        for (var i = 0u; i < PER_THREAD; i++) { // unrolled
            if is_present(first, i) {
                out[params.first_out + first + i * THREADS] = tile[thread + i * THREADS];
            }
        }
    }
}

@compute @workgroup_size(THREADS)
fn scan_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    let first_tile = group.x * params.tiles_each;
    let stop_tile = min(first_tile + params.tiles_each, (params.count - 1u) / TILE + 1u);
    var next_share = load_share(first_tile * TILE + thread);
    for (var number = first_tile; number < stop_tile; number++) {
        let offset = select(totals[max(number, 1u) - 1u], 0u, number == 0u);
        let share = next_share;
        if number + 1u < stop_tile {
            next_share = load_share((number + 1u) * TILE + thread);
        }
        scan_and_store(thread, number * TILE + thread, share, offset);
    }
}
