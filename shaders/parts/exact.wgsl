// For score.wgsl: a pair's exact merit.

// include pair

alias Query = vec4f;
alias Length = f32;

fn merit(sums: Sums, slot: u32) -> f32 {
    switch METRIC {
        case EUCLIDEAN: { return -distance_from(sums); }
        case SQEUCLIDEAN: { return -sums.x; }
        case COSINE: { return clamp(sums.x / cosine_divisor(lengths[slot]), -1.0, 1.0); }
        default: { return sums.x; }
    }
}

// The least and the most that the merit may be, and what the entry calls the row
fn judged(sums: Sums, query: u32, slot: u32) -> vec3u {
    return vec3u(vec2u(rank_of(merit(sums, slot))), row_in(slot));
}
