// A tile's arithmetic in float32: dot products or, with DIFFERENCES, sums of squared differences.

// include stored_f16 if HALF else stored_f32

alias Operand = vec4f;
alias Sum = f32;

fn accumulate(sum: f32, q: vec4f, x: vec4f) -> f32 {
    let a = select(q, q - x, DIFFERENCES);
    let b = select(x, a, DIFFERENCES);
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}
