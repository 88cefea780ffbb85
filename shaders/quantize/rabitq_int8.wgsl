// The quantizer that expands RaBitQ's codes to signed bytes, and multiplies them by a query from encode_int8.wgsl.

// include common/dot_int8
// include quantize/rabitq_row

// Sixteen codes take half a word, one word or two, for 1, 2 or 4 BITS.
const STORED_WORDS = (BITS + 1u) / 2u;
const OPERANDS_EACH = 2u * STORED_WORDS / BITS;
const OPERAND_DIMS = 16u;

alias Stored = array<u32, STORED_WORDS>;

// Expands sixteen codes to their levels y, one in each byte.
fn operand_at(stored: Stored, column: u32) -> Operand {
    const EVERY_BYTE = 0x01010101u;
    let words = vec2u(stored[0], stored[STORED_WORDS - 1u]).xxyy;
    let shifts = BITS * ((4u * (column % OPERANDS_EACH) + vec4u(0u, 1u, 2u, 3u)) % QUADS);
    let codes = (words >> shifts) & vec4u(MAX_CODE * EVERY_BYTE);
    // Compute 128 + y, which never borrows from the next byte. Flipping each byte's top bit then subtracts the 128.
    return (2u * codes + (128u - MAX_CODE) * EVERY_BYTE) ^ vec4u(128u * EVERY_BYTE);
}

// Unpacks the query's scale and the norm of its quantization error.
fn query_factors(info: vec2u) -> vec2f {
    return bitcast<vec2f>(vec2u(info.x & 0xffff0000u, info.x << 16u));
}
