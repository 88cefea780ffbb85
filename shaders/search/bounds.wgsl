// Bounds a pair's exact score from the sum over its codes. docs/error-bounds.md has the derivation. The including
// shader also includes common/metric.wgsl and a quantizer.

// Returns the sortable bits of the lower and the upper bound.
fn bounds(sum: Sum, query: u32, slot: u32) -> vec2u {
    let q = query_factors(states[query].info);
    let norm = bitcast<f32>(states[query].info.y);
    let x = row_factors(row_info[slot]);
    let sides = vec2f(-1.0, 1.0);
    // First bound the dot product, then turn those bounds into the metric's.
    var scores = q.x * (x.x * f32(sum)) + sides * (dot(q.yz, x.yz) + params.absolute_error);
    if IS_DISTANCE {
        // Half the squared distance is (|query|^2 + |row|^2) / 2 - dot(query, row).
        let halves = 0.5 * (1.0 - sides * params.relative_error) * (norm * norm + x.z * x.z) - scores;
        let squares = 2.0 * clamp(halves, vec2f(), vec2f(1.6e38)); // Twice the cap is still a finite float32.
        scores = -select(squares, sqrt(squares), METRIC == EUCLIDEAN);
    } else if METRIC == COSINE {
        scores = scores / cosine_divisor(x.z) + sides * params.relative_error;
    } else {
        scores += sides * (fma(params.relative_error, norm, params.absolute_error) * x.z);
    }
    return vec2u(to_sortable(scores.x), to_sortable(scores.y));
}
