// The quantizer that expands RaBitQ's codes to float levels, and multiplies them by a float32 query.

// include quantize/rabitq_row

alias Stored = u32;
alias Operand = vec4f;
alias Sum = f32;

const STORED_WORDS = 1u;
const OPERANDS_EACH = QUADS;
const OPERAND_DIMS = 4u;

// Expands four codes u to their levels 2u - MAX_CODE. Placing u at bit 19 of the float 32.0 gives 32 + 2u, which is
// far faster on a GPU than converting an integer.
fn operand_at(stored: Stored, column: u32) -> Operand {
    let bytes = stored >> (BITS * (column % QUADS));
    let moved = vec4u(bytes << 19u, bytes << 11u, bytes << 3u, bytes >> 5u);
    return bitcast<vec4f>((moved & vec4u(MAX_CODE << 19u)) | vec4u(0x42000000u)) - f32(32u + MAX_CODE);
}

fn accumulate(sum: f32, q: vec4f, x: vec4f) -> f32 {
    return fma(q.w, x.w, fma(q.z, x.z, fma(q.y, x.y, fma(q.x, x.x, sum))));
}

// Returns the query's scale and the norm of its quantization error. A float32 query is not quantized.
fn query_factors(info: vec2u) -> vec2f {
    return vec2f(1.0, 0.0);
}
