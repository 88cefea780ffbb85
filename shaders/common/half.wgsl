// Converts float16 to float32 exactly. WGSL's own unpacking may flush subnormal values to zero.

// Converts the float16 in the top half of each word. The values must be finite.
fn from_halves(words: vec4u) -> vec4f {
    // Move the exponent and mantissa into place, and add the difference of the exponents' biases, 127 - 15. A
    // subnormal value v then reads as 2^-15 + v / 2. The min below undoes that, and leaves normal values alone.
    let as_normal = bitcast<vec4f>(((words >> vec4u(3u)) & vec4u(0x0fffe000u)) + (112u << 23u));
    let magnitude = min(as_normal, fma(as_normal, vec4f(2.0), vec4f(-0x1p-14f)));
    return bitcast<vec4f>(bitcast<vec4u>(magnitude) | (words & vec4u(0x80000000u)));
}
