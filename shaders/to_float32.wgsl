// float16 to float32, which is exact.

// include convert

fn word(nth: u32) -> u32 {
    let at = params.first_value + nth;
    let half = source[at / 2u] >> (at % 2u * 16u);
    let magnitude = half & 0x7fffu;
    let bias = select(112u, 224u, magnitude >= 0x7c00u); // Infinity and NaN keep the top exponent.
    let subnormal = bitcast<u32>(f32(magnitude) * 0x1p-24f);
    return ((half & 0x8000u) << 16u) | select((magnitude << 13u) + (bias << 23u), subnormal, magnitude < 0x400u);
}

@compute @workgroup_size(THREADS)
fn to_float32_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    convert(params.count, group.x, thread);
}
