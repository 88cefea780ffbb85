// Reads a primitive's input, whatever its dtype. Every value is handled as the bits of a 32-bit number.
//
// The including shader declares the array of words `values`, and params.first_value, which is where the input starts in
// it, counted in values.

// include common/widen_half

// The dtypes, numbered as in compute/primitive_ops.py
const UINT32 = 0u;
const INT32 = 1u;
const FLOAT32 = 2u;
const FLOAT16 = 3u;
const BOOL = 4u;

const DTYPE = 0u; // set by the host
const IS_FLOAT = DTYPE == FLOAT32 || DTYPE == FLOAT16;

const SIGN = 0x80000000u;
const INFINITY = 0x7f800000u;
const NAN_KEY = 0xffffffffu;

// Returns the bits of a value. A float16 is widened to a float32, and a boolean to a uint32.
fn bits_at(position: u32) -> u32 {
    let at = params.first_value + position;
    if DTYPE == FLOAT16 {
        return widen_halves(vec4u(values[at / 2u] >> (at % 2u * 16u))).x;
    }
    if DTYPE == BOOL {
        return (values[at / 4u] >> (at % 4u * 8u)) & 0xffu;
    }
    return values[at];
}

// As in NumPy, -0.0 is false and NaN is true.
fn is_true(bits: u32) -> bool {
    return select(bits, bits & ~SIGN, IS_FLOAT) != 0u;
}

fn is_nan(bits: u32) -> bool {
    return IS_FLOAT && (bits & ~SIGN) > INFINITY;
}

// Returns a u32 that sorts as NumPy sorts the value: -0.0 equals 0.0, and all NaNs are equal and come last.
fn sort_key(bits: u32) -> u32 {
    if IS_FLOAT {
        let magnitude = bits & ~SIGN;
        return select(select(SIGN + magnitude, SIGN - magnitude, bits >= SIGN), NAN_KEY, is_nan(bits));
    }
    return select(bits, bits ^ SIGN, DTYPE == INT32);
}
