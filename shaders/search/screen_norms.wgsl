// A part of screen_tile.wgsl that rewrites "the score reaches the threshold" as a test on a dot product and two
// norms.
//
// Before the allowances for error, the tests are:
//   dot product   dot(q, x) >= threshold
//   cosine        dot(q, x) - threshold |x| >= 0, for a query of norm 1
//   distance      dot(q, x) - |x|^2 / 2 >= (|q|^2 - threshold^2) / 2

// include common/metric

const DIFFERENCES = false;

fn query_terms_for(info: vec2u, threshold: f32, probe: u32) -> vec4f {
    let norm = bitcast<f32>(info.y);
    var own = vec4f(query_factors(info), -params.absolute_error);
    if IS_DISTANCE {
        let squared = select(-threshold, threshold * threshold, METRIC == EUCLIDEAN);
        own.w += 0.5 * (1.0 - params.relative_error) * norm * norm - 0.5 * squared;
    } else if METRIC == COSINE {
        own.z += params.relative_error - threshold;
    } else {
        own.z += params.relative_error * norm + params.absolute_error;
        own.w += threshold;
    }
    return own;
}

fn row_terms_for(slot: u32) -> vec4f {
    var own = vec4f(row_factors(row_info[slot]), 0.0);
    if IS_DISTANCE {
        own.w = -0.5 * (1.0 - params.relative_error) * own.z * own.z;
    } else if METRIC == COSINE {
        own.z = cosine_divisor(own.z);
    }
    return own;
}
