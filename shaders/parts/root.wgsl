// By the bits, since compilers assume that there is no NaN or infinity.
fn is_finite(value: f32) -> bool {
    return (bitcast<u32>(value) & 0x7f800000u) != 0x7f800000u;
}

// WGSL's sqrt may be a few bits off. After one Newton step the root of 9 is 3.
fn root(square: f32) -> f32 {
    if square == 0.0 || !is_finite(square) {
        return square;
    }
    let rough = sqrt(square);
    return rough + fma(-rough, rough, square) / (2.0 * rough);
}
