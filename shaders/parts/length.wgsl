// The length of a vector that lies anywhere in `values`, which the including shader declares, together with
// origin_at(columns), the point to measure from. Loads are of single words, so vectors need no alignment.

// include half
// include team_sum

const HALF = false; // set by the host

// The sums of squares: plain, magnified against underflow, and shrunk against overflow.
alias Sums = vec3f;

fn values_at(at: vec4u) -> vec4f {
    let word = select(at, at / 2u, HALF);
    let words = vec4u(values[word.x], values[word.y], values[word.z], values[word.w]);
    if HALF {
        return from_halves(words << ((~at & vec4u(1u)) * 16u));
    }
    return bitcast<vec4f>(words);
}

// `size` values from `first` are the vector.
fn terms(size: u32, first: u32, start: u32, width: u32) -> Sums {
    var plain = vec4f();
    var large = vec4f();
    var small = vec4f();
    for (var i = 0u; i < LOADS; i++) { // unrolled
        let wanted = 4u * (start + i * LANES) + vec4u(0u, 1u, 2u, 3u);
        let at = min(wanted, vec4u(size - 1u));
        let x = select(vec4f(), values_at(first + at) - origin_at(at), wanted == at);
        let shrunk = x * SHRINK;
        plain = fma(x, x, plain);
        large = fma(magnified(x), magnified(x), large);
        small = fma(shrunk, shrunk, small);
    }
    return Sums(across(plain), across(large), across(small));
}

fn length_from(sums: Sums) -> f32 {
    let overflowed = bitcast<u32>(sums.x) == 0x7f800000u;
    return select(distance_from(sums.xy), root(sums.z) * MAGNIFY, overflowed);
}
