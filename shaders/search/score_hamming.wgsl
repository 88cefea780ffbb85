// A part of score.wgsl that computes a pair's Hamming distance. float32 holds every count up to 2^24 exactly.

// include search/code_sum

fn score_range(sum: Sums, query: u32, slot: u32, probe: u32) -> vec3u {
    return vec3u(vec2u(to_sortable(-f32(sum))), row_in(slot));
}
