// Computes the exact sums for a query and a row. The including shader declares the arrays `queries` and `rows`.

// include common/metric
// include common/stored_f16 if HALF else common/stored_f32
// include common/team_sum

// x is the dot product. For a distance, x and y are the plain and the magnified sum of squared differences.
alias Sums = vec2f;

// Adds up LOADS vec4s for team_sum.wgsl, from column `start`. `query` and `row` are where the two vectors begin.
fn terms(query: u32, row: u32, start: u32, width: u32) -> Sums {
    var plain = vec4f();
    var large = vec4f();
    for (var i = 0u; i < LOADS; i++) { // unrolled
        let inside = start + i * LANES < width;
        let column = select(start, start + i * LANES, inside);
        let x = widened(rows[row + column]);
        let q = queries[query + column];
        if IS_DISTANCE {
            let difference = select(vec4f(), x - q, inside);
            plain = fma(difference, difference, plain);
            large = fma(magnified(difference), magnified(difference), large);
        } else {
            plain = fma(x, select(vec4f(), q, inside), plain);
        }
    }
    return Sums(across(plain), across(large));
}
