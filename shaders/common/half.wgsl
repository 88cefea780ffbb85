// Finite float16 values, from the top halves of words, exactly. WGSL's own unpacking may flush subnormals.
fn from_halves(words: vec4u) -> vec4f {
    // Read as if it were normal, a subnormal value v gives 2^-15 + v / 2.
    let as_normal = bitcast<vec4f>(((words >> vec4u(3u)) & vec4u(0x0fffe000u)) + (112u << 23u));
    let magnitude = min(as_normal, fma(as_normal, vec4f(2.0), vec4f(-0x1p-14f)));
    return bitcast<vec4f>(bitcast<vec4u>(magnitude) | (words & vec4u(0x80000000u)));
}
