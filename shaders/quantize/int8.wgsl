// The int8 scalar quantizer: x = scale * codes + residual. docs/error-bounds.md derives its error bound.
//
// Sixteen codes are one vec4u. A vector's info has its scale and its residual's norm, as the top halves of two
// floats, both rounded up; and its own norm.

// include common/dot_int8

alias Stored = vec4u;
alias RowInfo = vec2u;

const OPERANDS_EACH = 1u;

fn operand_at(stored: Stored, column: u32) -> Operand {
    return stored;
}

// The scale, the residual's norm and the norm
fn row_factors(info: RowInfo) -> vec3f {
    return bitcast<vec3f>(vec3u(info.x & 0xffff0000u, info.x << 16u, info.y));
}

// What multiplies each of a row's factors: the codes' error is at most (|q| + |r_q|) |r_x| + |r_q| |x|.
fn query_factors(info: vec2u) -> vec3f {
    let own = row_factors(info);
    return vec3f(own.x, own.z + own.y, own.y);
}

fn upper_bound(sum: Sum, query: vec4f, row: vec4f) -> f32 {
    return fma(query.x, row.x * f32(sum), fma(query.y, row.y, fma(query.z, row.z, row.w)));
}
