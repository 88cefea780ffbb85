// Copies the words of `source` whose condition is true to the start of `out`, in order. A workgroup takes a tile.
//
// `values` is the condition. Earlier dispatches have put in `offsets` how many true values precede each tile.

// include primitives/bad_indices
// include primitives/values
// include primitives/scan_tile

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
@group(0) @binding(3) var<storage> offsets: array<u32>;
@group(0) @binding(4) var<storage, read_write> out: array<u32>;

const ADDS_FLOATS = false;

@compute @workgroup_size(THREADS)
fn compress_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    let start = group.x * TILE;
    var words: array<u32, PER_THREAD>;
    var is_kept: array<bool, PER_THREAD>;
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        let local = thread + i * THREADS;
        let position = min(start + local, params.count - 1u);
        words[i] = source[params.first_source + position];
        is_kept[i] = is_true(bits_at(position)) && position == start + local;
        tile[local] = u32(is_kept[i]);
    }
    scan_tile(thread, PER_THREAD, offsets[group.x], false);

    var has_overflowed = false;
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        let place = tile[thread + i * THREADS];
        has_overflowed |= is_kept[i] && place >= params.out_count;
        if is_kept[i] && place < params.out_count {
            out[params.first_out + place] = words[i];
        }
    }
    if has_overflowed {
        report_bad_index();
    }
}
