// For score.wgsl: lower and upper bounds on a pair's score, from its codes. Keys name slots, for rescoring.

// include common/metric
// include search/bounds
// include search/code_sum

fn score_range(sum: Sums, query: u32, slot: u32, probe: u32) -> vec3u {
    return vec3u(bounds(sum, query, slot), slot);
}
