// Finds the largest value in each piece of an axis, or the smallest if params.is_min, and its position along that axis.
// reduce.wgsl does the work. As in NumPy, a NaN wins either way, and so does the first of equal values.
//
// After the first level, params.has_positions is 1, and `positions` holds each value's position in the original input.

// include primitives/reduce

@group(0) @binding(3) var<storage> positions: array<u32>;
@group(0) @binding(4) var<storage, read_write> out_positions: array<u32>;

// The value's rank, the complement of its position, and its bits. The larger rank wins, and then the larger complement.
alias Partial = vec3u;

fn partial_at(index: u32, position: u32) -> Partial {
    let bits = bits_at(index);
    let is_reversed = (params.is_min != 0u) & !is_nan(bits);
    let rank = select(sort_key(bits), ~sort_key(bits), is_reversed);
    var original_position = position;
    if params.has_positions != 0u {
        original_position = positions[index];
    }
    return Partial(rank, ~original_position, bits);
}

fn combine(a: Partial, b: Partial) -> Partial {
    // With || and &&, which become branches, the kernel takes 40% longer.
    return select(b, a, (a.x > b.x) | ((a.x == b.x) & (a.y > b.y)));
}

fn store(index: u32, best: Partial) {
    out[params.first_out + index] = best.z;
    out_positions[params.first_position + index] = ~best.y;
}

@compute @workgroup_size(THREADS)
fn extreme_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    reduce(thread, group.x);
}
