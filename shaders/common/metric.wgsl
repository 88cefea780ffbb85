// The metrics, numbered as in compute/metrics.py.

const EUCLIDEAN = 0u;
const SQEUCLIDEAN = 1u;
const COSINE = 2u;
const DOT = 3u;

const METRIC = 0u; // set by the host
const IS_DISTANCE = METRIC == EUCLIDEAN || METRIC == SQEUCLIDEAN;

// Returns the divisor that turns a row's dot product with a unit query into a cosine.
// A zero row gets 1, so it scores 0.
fn cosine_divisor(row_norm: f32) -> f32 {
    return select(row_norm, 1.0, row_norm == 0.0);
}
