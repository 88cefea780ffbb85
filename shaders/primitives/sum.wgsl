// Sums each piece of an axis. reduce.wgsl does the work.

// include common/add
// include primitives/reduce

const ADDS_FLOATS = IS_FLOAT;

alias Partial = u32;

fn partial_at(index: u32, position: u32) -> Partial {
    return bits_at(index);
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
