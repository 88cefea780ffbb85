// Reads rows that are stored as float32. It has the same interface as stored_f16.wgsl, with nothing to convert.

alias Stored = vec4f;

fn widened(stored: Stored) -> vec4f {
    return stored;
}
