// Computes a vector's Euclidean norm without overflow or underflow. Loads are of single words, so the vector may
// start anywhere.
//
// The including shader declares:
//   values               the array of words that holds the vector, as float16 if HALF and otherwise as float32
//   origin_at(columns)   four coordinates of the point to measure from

// include common/half
// include common/team_sum

const HALF = false; // set by the host

// These are float32 bit patterns.
const INFINITY = 0x7f800000u;
const QUIET_NAN = 0x7fc00000u;

// x, y and z are sums of squares: plain, magnified against underflow, and shrunk against overflow. The norm comes
// from one that has stayed in range. w is positive if there is an infinity, and at least NAN_WEIGHT if there is a
// NaN. Both are found by their bits, because WGSL does not define arithmetic on them.
alias Sums = vec4f;
const NAN_WEIGHT = 0x1p30f; // More than all the infinities of a vector can add up to

// Returns the float32 bits of the values at four positions of `values`.
fn bits_at(at: vec4u) -> vec4u {
    let word = select(at, at / 2u, HALF);
    let words = vec4u(values[word.x], values[word.y], values[word.z], values[word.w]);
    if HALF {
        return bitcast<vec4u>(from_halves(words << ((~at & vec4u(1u)) * 16u)));
    }
    return words;
}

// Adds up LOADS vec4s for team_sum.wgsl, from vec4 number `start` of the vector. The vector has `size` values, and
// begins at position `first`.
fn terms(size: u32, first: u32, start: u32, width: u32) -> Sums {
    let zero = vec4f(0.0);
    var plain = zero;
    var large = zero;
    var small = zero;
    var peaks = vec4u(0u);
    for (var i = 0u; i < LOADS; i++) { // unrolled
        let wanted = 4u * (start + i * LANES) + vec4u(0u, 1u, 2u, 3u);
        let at = min(wanted, vec4u(size - 1u));
        let bits = bits_at(first + at);
        let x = select(zero, bitcast<vec4f>(bits) - origin_at(at), wanted == at);
        // The max must come last, for the same reason as the min of `magnified` in team_sum.wgsl.
        let shrunk = max(abs(x) * SHRINK, vec4f(0x1p-63f));
        peaks = max(peaks, bits & vec4u(0x7fffffffu));
        plain = fma(x, x, plain);
        large = fma(magnified(x), magnified(x), large);
        small = fma(shrunk, shrunk, small);
    }
    let peak = max(max(peaks.x, peaks.y), max(peaks.z, peaks.w));
    let not_finite = select(f32(peak == INFINITY), NAN_WEIGHT, peak > INFINITY);
    return Sums(across(plain), across(large), across(small), not_finite);
}

// Returns the float32 bits of the norm, which may be those of infinity or NaN.
fn norm_bits(sums: Sums) -> u32 {
    if sums.w > 0.0 {
        return select(INFINITY, QUIET_NAN, sums.w >= NAN_WEIGHT);
    }
    if sums.z >= 0x1p-34f { // The plain sum is 2^126 or more. Adding to the exponent undoes SHRINK.
        return min(bitcast<u32>(root(sums.z)) + (80u << 23u), INFINITY);
    }
    return bitcast<u32>(distance_from(sums.xy));
}
