// A part of score.wgsl that computes a pair's exact score.

// include common/pair

alias Query = vec4f;
alias RowInfo = f32; // The row's norm

// Distances are negated, so that a larger score is always better.
fn score_of(sums: Sums, slot: u32) -> f32 {
    switch METRIC {
        case EUCLIDEAN: { return -distance_from(sums); }
        case SQEUCLIDEAN: { return -sums.x; }
        case COSINE: { return clamp(sums.x / cosine_divisor(row_info[slot]), -1.0, 1.0); }
        default: { return sums.x; }
    }
}

// Returns the score's sortable bits as both bounds, and the row's number within the chunk.
fn score_range(sums: Sums, query: u32, slot: u32, probe: u32) -> vec3u {
    return vec3u(vec2u(to_sortable(score_of(sums, slot))), row_in(slot));
}
