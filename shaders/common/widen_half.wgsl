// Converts any float16 to float32 exactly, infinity and NaN included. half.wgsl is quicker for finite values.

// Returns the float32 bits for the float16 in the low half of each word.
fn widen_halves(halves: vec4u) -> vec4u {
    let magnitude = halves & vec4u(0x7fffu);
    // A normal value's exponent gains the difference of the biases, 127 - 15. Infinity and NaN gain twice that, which
    // gives them the top exponent again.
    let bias = select(vec4u(112u << 23u), vec4u(224u << 23u), magnitude >= vec4u(0x7c00u));
    let subnormal = bitcast<vec4u>(vec4f(magnitude) * 0x1p-24f);
    let sign = (halves & vec4u(0x8000u)) << vec4u(16u);
    return sign | select((magnitude << vec4u(13u)) + bias, subnormal, magnitude < vec4u(0x400u));
}
