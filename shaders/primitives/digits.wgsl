// What the two kernels of the radix sort share. The sort makes a pass for each byte of the sort keys, from the lowest
// to the highest, and calls that byte the digit. Each pass is stable, so the result is sorted and stable too.

// include primitives/tile

struct Params {
    first_value: u32,
    count: u32,
    tile_count: u32,
    shift: u32,            // the position of the digit's lowest bit
    first_out: u32,        // this and the rest are for scatter_digits.wgsl
    writes_values: u32,
    first_position: u32,
    has_positions: u32,    // 0 in the first pass, where each value's position is its index
    first_out_position: u32,
    writes_positions: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> values: array<u32>;

const DIGITS = 256u; // As many as a workgroup has threads

// Returns the digits of the share that starts at the position `first`. Past the end of the input it gives the largest
// digit, so that a last tile's padding stays behind its values.
fn load_digits(first: u32) -> Share {
    var share = load_share(first);
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        share[i] = select(DIGITS - 1u, (sort_key(share[i]) >> params.shift) % DIGITS, is_present(first, i));
    }
    return share;
}
