// For screening.wgsl: the most that a dot product may be, given that of the codes.

alias Length = Coded;

fn query_factors(query: u32) -> vec3f {
    let own = decoded(Coded(states[query].code, bitcast<u32>(states[query].length)));
    return vec3f(own.x, error_factors(own));
}

fn row_terms(length: Length) -> vec3f {
    return decoded(length);
}

fn highest(sum: Sum, gate: vec4f, row: vec4f) -> f32 {
    return fma(gate.x, row.x * f32(sum), fma(gate.y, row.y, fma(gate.z, row.z, row.w)));
}
