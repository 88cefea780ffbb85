// Converts float32 to float16 by integer arithmetic, so that every GPU rounds as NumPy does.

// Shifts right, and rounds to nearest even.
fn rounded(bits: vec4u, shift: vec4u) -> vec4u {
    return (bits + (vec4u(1u) << (shift - 1u)) - 1u + ((bits >> shift) & vec4u(1u))) >> shift;
}

// Returns the float16 bits for float32 bits, rounded to nearest even. 0x7c00 is infinity, and 0x7e00 is NaN.
fn to_halves(bits: vec4u) -> vec4u {
    let magnitude = bits & vec4u(0x7fffffffu);
    let exponent = magnitude >> vec4u(23u);
    // A value under 2^-14 gives a subnormal result. Its implicit leading 1 is then written out, and it is shifted
    // further.
    let is_normal = exponent > vec4u(112u);
    let unrounded = select((bits & vec4u(0x7fffffu)) | vec4u(0x800000u), magnitude - (112u << 23u), is_normal);
    let shift = select(min(126u - exponent, vec4u(25u)), vec4u(13u), is_normal);
    let finite = min(rounded(unrounded, shift), vec4u(0x7c00u));
    return ((bits ^ magnitude) >> vec4u(16u)) | select(finite, vec4u(0x7e00u), magnitude > vec4u(0x7f800000u));
}
