// The identity quantizer: a vector's codes are its values, and its info is its norm.
// docs/architecture.md lists what a quantizer declares.

// include common/stored_f16 if HALF else common/stored_f32

alias Operand = vec4f;
alias Sum = f32;
alias RowInfo = f32;

const OPERANDS_EACH = 1u;

fn operand_at(stored: Stored, column: u32) -> Operand {
    return widened(stored);
}

// Adds four products to the sum or, with DIFFERENCES, four squared differences.
fn accumulate(sum: f32, q: vec4f, x: vec4f) -> f32 {
    let a = select(q, q - x, DIFFERENCES);
    let b = select(x, a, DIFFERENCES);
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

fn query_factors(info: vec2u) -> vec3f {
    return vec3f();
}

fn row_factors(norm: RowInfo) -> vec3f {
    return vec3f(0.0, 0.0, norm);
}

// For a distance, screen_norms.wgsl leaves query.z at 0, so its product is left out.
fn upper_bound(sum: Sum, query: vec4f, row: vec4f) -> f32 {
    return sum + select(fma(query.z, row.z, row.w), row.w, IS_DISTANCE);
}
