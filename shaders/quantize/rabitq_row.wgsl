// What follows a row's RaBitQ codes. `rows` and `row_info` are the same buffer, and a row is whole pairs of words.

// include quantize/rabitq_levels

alias RowInfo = vec2f;

// The row's scale and bias
fn factors_of(slot: u32) -> vec2f {
    return row_info[(slot + 1u) * (params.pitch * STORED_WORDS / 2u) - 1u];
}

fn centroid_score(probe: u32) -> f32 {
    return from_sortable(flipped(Key(0u, probe)).y);
}
