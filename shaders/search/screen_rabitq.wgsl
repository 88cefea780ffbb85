// A part of screen_tile.wgsl that bounds the estimate which score_rabitq.wgsl gives a pair.

const DIFFERENCES = false;
// A relative allowance for rounding when the estimate's three terms are added, both here and in score_rabitq.wgsl.
const ADDITION_ERROR = 0x1p-20f;

// Returns the query's scale, 0, the sum's error for levels of norm 1, and the threshold less the centroid's score.
fn query_terms_for(info: vec2u, threshold: f32, probe: u32) -> vec4f {
    let factors = query_factors(info);
    let error = factors.y + params.relative_error * bitcast<f32>(info.y) + params.absolute_error;
    let centroid = centroid_score(probe);
    let slack = ADDITION_ERROR * (abs(threshold) + abs(centroid)) + params.absolute_error;
    return vec4f(factors.x, 0.0, error, threshold - centroid - slack);
}

// Returns the row's scale, 0, a bound on the norm of its scaled levels, and its bias rounded up.
fn row_terms_for(slot: u32) -> vec4f {
    let factors = factors_of(slot);
    let norm = abs(factors.x) * MAX_RMS_LEVEL * sqrt(f32(params.width * OPERAND_DIMS));
    return vec4f(factors.x, 0.0, norm, factors.y + ADDITION_ERROR * abs(factors.y));
}

fn upper_bound(sum: Sum, query: vec4f, row: vec4f) -> f32 {
    return fma(row.x, query.x * f32(sum), fma(query.z, row.z, row.w));
}
