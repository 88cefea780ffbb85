// Sums each piece of an axis or, if COUNTS, counts its true values. reduce.wgsl does the work.

// include common/add
// include primitives/reduce

const COUNTS = false; // set by the host
const ADDS_FLOATS = IS_FLOAT && !COUNTS;

alias Partial = u32;

fn partial_at(index: u32, position: u32) -> Partial {
    let bits = bits_at(index);
    return select(bits, u32(is_true(bits)), COUNTS);
}

fn combine(a: Partial, b: Partial) -> Partial {
    return add(a, b);
}

fn store(index: u32, total: Partial) {
    out[params.first_out + index] = total;
}

@compute @workgroup_size(THREADS)
fn sum_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    reduce(thread, group.x);
}
