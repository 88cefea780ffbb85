// A tile's arithmetic on codes. It is exact: a sum could overflow only past 133,000 dimensions.

// include coded

alias Stored = vec4u;
alias Operand = vec4u;
alias Sum = i32;

fn widened(stored: Stored) -> Operand {
    return stored;
}

fn accumulate(sum: i32, q: vec4u, x: vec4u) -> i32 {
    return dot_codes(sum, q, x);
}
