// For score.wgsl: lower and upper bounds on a pair's score, from its codes. Keys name slots, for rescoring.

// include common/metric
// include search/code_sum

fn score_range(sum: Sums, query: u32, slot: u32, probe: u32) -> vec3u {
    let q = query_factors(states[query].info);
    let norm = bitcast<f32>(states[query].info.y);
    let x = row_factors(row_info[slot]);
    let sides = vec2f(-1.0, 1.0);
    var scores = q.x * (x.x * f32(sum)) + sides * (dot(q.yz, x.yz) + params.absolute_error);
    if IS_DISTANCE {
        let halves = 0.5 * (1.0 - sides * params.relative_error) * (norm * norm + x.z * x.z) - scores;
        let squares = 2.0 * clamp(halves, vec2f(), vec2f(1.6e38));
        scores = -select(squares, sqrt(squares), METRIC == EUCLIDEAN);
    } else if METRIC == COSINE {
        scores = scores / cosine_divisor(x.z) + sides * params.relative_error;
    } else {
        scores += sides * (fma(params.relative_error, norm, params.absolute_error) * x.z);
    }
    return vec3u(to_sortable(scores.x), to_sortable(scores.y), slot);
}
