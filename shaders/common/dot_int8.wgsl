// Dot products of sixteen int8 values. They are exact: a sum could overflow only past 133,000 dimensions.

alias Operand = vec4u;
alias Sum = i32;

fn accumulate(sum: i32, q: vec4u, x: vec4u) -> i32 {
    return sum + dot4I8Packed(q.x, x.x) + dot4I8Packed(q.y, x.y) + dot4I8Packed(q.z, x.z) + dot4I8Packed(q.w, x.w);
}
