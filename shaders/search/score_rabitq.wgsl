// A part of score.wgsl that computes RaBitQ's estimate of a pair's score, from the row's codes and the rotated
// float32 query.

// include search/code_sum

fn score_range(sum: Sums, query: u32, slot: u32, probe: u32) -> vec3u {
    let factors = factors_of(slot);
    let estimate = centroid_score(probe) + fma(factors.x, sum, factors.y);
    return vec3u(vec2u(to_sortable(estimate)), row_in(slot));
}
