// Four float32 values of a row, as they lie in memory.

alias Stored = vec4f;

fn widened(stored: Stored) -> vec4f {
    return stored;
}
