// Packs a vector's info as int8.wgsl reads it. Both int8 encoders include this.

// Rounds a non-negative float up to one whose low 16 bits are zeros.
fn top_half_above(value: f32) -> f32 {
    return bitcast<f32>((bitcast<u32>(value) + 0xffffu) & 0xffff0000u);
}

// `scale` must already have been rounded by `top_half_above`.
fn packed_info(scale: f32, residual_norm: f32, norm: f32) -> vec2u {
    return vec2u(bitcast<u32>(scale) | (bitcast<u32>(top_half_above(residual_norm)) >> 16u), bitcast<u32>(norm));
}
