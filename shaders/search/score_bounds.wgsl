// A part of score.wgsl that bounds a pair's score from its codes. Its keys name slots, not rows, so that they can be
// rescored.

// include common/metric
// include search/bounds
// include search/code_sum

fn score_range(sum: Sums, query: u32, slot: u32, probe: u32) -> vec3u {
    return vec3u(bounds(sum, query, slot), slot);
}
