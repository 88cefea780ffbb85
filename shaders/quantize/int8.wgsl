// The int8 scalar quantizer: x = scale * codes + residual. docs/error-bounds.md derives its error bound.
//
// Sixteen codes make one vec4u. A vector's info is two words. The first holds the scale and the residual's norm, each
// as the top half of a float32, rounded up. The second is the vector's norm.

// include common/dot_int8

alias Stored = vec4u;
alias RowInfo = vec2u;

const OPERANDS_EACH = 1u;

fn operand_at(stored: Stored, column: u32) -> Operand {
    return stored;
}

// Unpacks the scale, the residual's norm and the vector's norm.
fn row_factors(info: RowInfo) -> vec3f {
    return bitcast<vec3f>(vec3u(info.x & 0xffff0000u, info.x << 16u, info.y));
}

// Returns the numbers to multiply a row's three factors by. With residuals r, the error of the codes' dot product is
// at most (|q| + |r_q|) |r_x| + |r_q| |x|.
fn query_factors(info: vec2u) -> vec3f {
    let own = row_factors(info);
    return vec3f(own.x, own.z + own.y, own.y);
}

fn upper_bound(sum: Sum, query: vec4f, row: vec4f) -> f32 {
    return fma(query.x, row.x * f32(sum), fma(query.y, row.y, fma(query.z, row.z, row.w)));
}
