// For score.wgsl: bounds on a pair's exact merit, from their codes. The entries name slots, to be scored again.

// include coded
// include metric
// include team_sum

alias Query = vec4u;
alias Stored = vec4u;
alias Length = Coded;
alias Sums = i32;

fn terms(query: u32, row: u32, start: u32, width: u32) -> Sums {
    var sum = 0;
    for (var i = 0u; i < LOADS; i++) { // unrolled
        let inside = start + i * LANES < width;
        let column = select(start, start + i * LANES, inside);
        sum = dot_codes(sum, select(vec4u(), queries[query + column], inside), rows[row + column]);
    }
    return sum;
}

fn judged(sum: Sums, query: u32, slot: u32) -> vec3u {
    let q = decoded(Coded(states[query].code, bitcast<u32>(states[query].length)));
    let x = decoded(lengths[slot]);
    let sides = vec2f(-1.0, 1.0);
    var merits = q.x * (x.x * f32(sum)) + sides * (dot(error_factors(q), x.yz) + params.underflow);
    if IS_DISTANCE {
        let halves = 0.5 * (1.0 - sides * params.slack) * (q.z * q.z + x.z * x.z) - merits;
        let squares = 2.0 * clamp(halves, vec2f(), vec2f(1.6e38));
        merits = -select(squares, sqrt(squares), METRIC == EUCLIDEAN);
    } else if METRIC == COSINE {
        merits = merits / cosine_divisor(x.z) + sides * params.slack;
    } else {
        merits += sides * (fma(params.slack, q.z, params.underflow) * x.z);
    }
    return vec3u(rank_of(merits.x), rank_of(merits.y), slot);
}
