// Reads rows that are stored as float16. A `Stored` holds four values, and `widened` converts them to float32.

// include common/half

alias Stored = vec2u;

fn widened(stored: Stored) -> vec4f {
    return from_halves(stored.xxyy << vec4u(16u, 0u, 16u, 0u));
}
