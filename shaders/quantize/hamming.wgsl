// The quantizer for rows and queries that are already bits, 128 to a vec4u. Its sum counts the bits that differ.

alias Stored = vec4u;
alias Operand = vec4u;
alias Sum = u32;
alias RowInfo = u32;

const OPERANDS_EACH = 1u;

fn operand_at(stored: Stored, column: u32) -> Operand {
    return stored;
}

fn accumulate(sum: Sum, q: vec4u, x: vec4u) -> Sum {
    let counts = countOneBits(q ^ x);
    return sum + counts.x + counts.y + counts.z + counts.w;
}
