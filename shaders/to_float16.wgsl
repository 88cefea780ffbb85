// float32 to float16, rounded to nearest even, two to a word.

// include convert

// Shifts right, and rounds to nearest even.
fn rounded(bits: u32, shift: u32) -> u32 {
    return (bits + (1u << (shift - 1u)) - 1u + ((bits >> shift) & 1u)) >> shift;
}

fn half_of(bits: u32) -> u32 {
    let magnitude = bits & 0x7fffffffu;
    let exponent = magnitude >> 23u;
    // Under 2^-14 the result is subnormal: the leading 1 is spelled out, and more bits go.
    let is_normal = exponent > 112u;
    let unrounded = select((magnitude & 0x7fffffu) | 0x800000u, magnitude - (112u << 23u), is_normal);
    let finite = min(rounded(unrounded, select(min(126u - exponent, 25u), 13u, is_normal)), 0x7c00u);
    let nan = 0x7c00u | max((magnitude >> 13u) & 0x3ffu, 1u);
    return ((bits >> 16u) & 0x8000u) | select(finite, nan, magnitude > 0x7f800000u);
}

fn word(nth: u32) -> u32 {
    let second = min(2u * nth + 1u, params.count - 1u);
    let low = half_of(source[params.first_value + 2u * nth]);
    return low | select(0u, half_of(source[params.first_value + second]) << 16u, second > 2u * nth);
}

@compute @workgroup_size(THREADS)
fn to_float16_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    convert((params.count + 1u) / 2u, group.x, thread);
}
