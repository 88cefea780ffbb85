// Four float16 values of a row, as they lie in memory.

// include common/half

alias Stored = vec2u;

fn widened(stored: Stored) -> vec4f {
    return from_halves(stored.xxyy << vec4u(16u, 0u, 16u, 0u));
}
