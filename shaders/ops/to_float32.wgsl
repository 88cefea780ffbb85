// Converts float16 to float32, which is exact.

// include ops/convert
// include common/widen_half

fn four_words(nth: u32) -> vec4u {
    let at = positions(4u * nth + vec4u(0u, 1u, 2u, 3u));
    return widen_halves(gather(at / 2u) >> (at % 2u * 16u));
}

@compute @workgroup_size(THREADS)
fn to_float32_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    convert((params.count + 3u) / 4u, group.x, thread);
}
