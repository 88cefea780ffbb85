// A part of score.wgsl that sums over a query's codes and a row's, in the quantizer's arithmetic.

// include common/team_sum
// include quantize/$QUANTIZER

alias Query = Operand;
alias Sums = Sum;

// Adds up LOADS operands for team_sum.wgsl, from column `start`. `query` and `row` are where the two vectors begin.
fn terms(query: u32, row: u32, start: u32, width: u32) -> Sums {
    var sum = Sums();
    for (var i = 0u; i < LOADS; i++) { // unrolled
        let inside = start + i * LANES < width;
        let column = select(start, start + i * LANES, inside);
        let x = operand_at(rows[row + column / OPERANDS_EACH], column);
        sum = select(sum, accumulate(sum, queries[query + column], x), inside);
    }
    return sum;
}
