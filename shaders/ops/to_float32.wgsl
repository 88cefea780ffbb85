// Converts float16 to float32, which is exact.

// include ops/convert

fn four_words(nth: u32) -> vec4u {
    let at = positions(4u * nth + vec4u(0u, 1u, 2u, 3u));
    let halves = gather(at / 2u) >> (at % 2u * 16u);
    let magnitude = halves & vec4u(0x7fffu);
    // A normal value's exponent gains the difference of the biases, 127 - 15. Infinity and NaN gain twice that, which
    // gives them the top exponent again.
    let bias = select(vec4u(112u << 23u), vec4u(224u << 23u), magnitude >= vec4u(0x7c00u));
    let subnormal = bitcast<vec4u>(vec4f(magnitude) * 0x1p-24f);
    let sign = (halves & vec4u(0x8000u)) << vec4u(16u);
    return sign | select((magnitude << vec4u(13u)) + bias, subnormal, magnitude < vec4u(0x400u));
}

@compute @workgroup_size(THREADS)
fn to_float32_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    convert((params.count + 3u) / 4u, group.x, thread);
}
