// A vector as int8: x = scale * codes + a remainder. docs/search.md derives the bound that follows.
//
// Sixteen codes are one vec4u. Beside them a vector has a Coded: its scale and the length of its remainder, as
// the top halves of floats, both rounded up; and its own length.

alias Coded = vec2u;

// The scale, the remainder's length and the length
fn decoded(coded: Coded) -> vec3f {
    return bitcast<vec3f>(vec3u(coded.x & 0xffff0000u, coded.x << 16u, coded.y));
}

fn dot_codes(sum: i32, q: vec4u, x: vec4u) -> i32 {
    return sum + dot4I8Packed(q.x, x.x) + dot4I8Packed(q.y, x.y) + dot4I8Packed(q.z, x.z) + dot4I8Packed(q.w, x.w);
}

// A dot product is within (these factors . a row's remainder and length) of that of the codes.
fn error_factors(query: vec3f) -> vec2f {
    return vec2f(query.z + query.y, query.y);
}
