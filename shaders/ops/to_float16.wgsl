// Converts float32 to float16, rounded to nearest even, and packs two results in each word.

// include ops/convert
// include common/to_half

fn four_words(nth: u32) -> vec4u {
    let even = 8u * nth + vec4u(0u, 2u, 4u, 6u);
    return to_halves(gather(positions(even))) | (to_halves(gather(positions(even + 1u))) << vec4u(16u));
}

@compute @workgroup_size(THREADS)
fn to_float16_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    convert((params.count + 7u) / 8u, group.x, thread);
}
