// Computes prefix sums. A workgroup takes a tile.
//
// No workgroup waits for another. Instead, earlier dispatches have summed each tile, and scanned those sums into
// `offsets`. The first tile needs no offset.

// include primitives/values
// include primitives/scan_tile

struct Params {
    first_value: u32,
    count: u32,
    first_out: u32,
    is_inclusive: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> values: array<u32>;
@group(0) @binding(2) var<storage> offsets: array<u32>;
@group(0) @binding(3) var<storage, read_write> out: array<u32>;

const ADDS_FLOATS = IS_FLOAT;

@compute @workgroup_size(THREADS)
fn scan_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    let start = group.x * TILE;
    // Past the end, the last value is repeated. That changes only sums which are never written.
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        let local = thread + i * THREADS;
        tile[local] = bits_at(min(start + local, params.count - 1u));
    }
    scan_tile(thread, PER_THREAD, select(offsets[group.x], 0u, group.x == 0u), params.is_inclusive != 0u);
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        let local = thread + i * THREADS;
        if start + local < params.count {
            out[params.first_out + start + local] = tile[local];
        }
    }
}
