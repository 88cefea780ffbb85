// For screening.wgsl: the most that a dot product may be, given a float32 sum.

alias Length = f32;

fn query_factors(query: u32) -> vec3f {
    return vec3f();
}

fn row_terms(length: Length) -> vec3f {
    return vec3f(0.0, 0.0, length);
}

fn highest(sum: Sum, gate: vec4f, row: vec4f) -> f32 {
    return sum + select(fma(gate.z, row.z, row.w), row.w, IS_DISTANCE);
}
