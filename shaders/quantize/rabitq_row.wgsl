// Reads the scale and the bias that follow a row's RaBitQ codes. They are the row's last pair of words, so `row_info`
// is bound to the same buffer as `rows`.

// include quantize/rabitq_levels

alias RowInfo = vec2f;

// Returns the row's scale and bias.
fn factors_of(slot: u32) -> vec2f {
    return row_info[(slot + 1u) * (params.pitch * STORED_WORDS / 2u) - 1u];
}

// Returns the query's score for the row's centroid, from the high half of that centroid's key.
fn centroid_score(probe: u32) -> f32 {
    return from_sortable(flipped(Key(0u, probe)).y);
}
