// Defines the layout and the levels of RaBitQ's codes. search/rabitq/codec.py has the estimator.
//
// A code u of BITS bits stands for the odd level y = 2u - MAX_CODE. A word holds QUADS groups of four dimensions:
// dimension 4j + b is in byte b, from bit BITS * j. So one shift and one mask give four codes as four bytes.

const BITS = 2u; // set by the host
const MAX_CODE = (1u << BITS) - 1u;
const QUADS = 8u / BITS;

// A step is the width of the range of values that share a code, in units of the rotated residual's RMS value. The
// encoder tries some between MIN_STEP and MIN_STEP + STEP_RANGE, around the step that is best for Gaussian values.
const BEST_GAUSSIAN_STEP = select(0.9957, 0.3352, BITS == 4u);
const MIN_STEP = 0.8 * BEST_GAUSSIAN_STEP;
const STEP_RANGE = 0.45 * BEST_GAUSSIAN_STEP;
// |y| <= 2|z| / step + 1 in each dimension, so this bounds the RMS value of a row's levels.
const MAX_RMS_LEVEL = min(f32(MAX_CODE), 2.0 / MIN_STEP + 1.0);
