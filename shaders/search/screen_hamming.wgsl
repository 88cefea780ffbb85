// A part of screen_tile.wgsl for Hamming distance. A count of differing bits is exact, so the comparison needs no
// margin.

const DIFFERENCES = true;

fn query_terms_for(info: vec2u, threshold: f32, probe: u32) -> vec4f {
    return vec4f(0.0, 0.0, 0.0, threshold);
}

fn row_terms_for(slot: u32) -> vec4f {
    return vec4f();
}

fn upper_bound(sum: Sum, query: vec4f, row: vec4f) -> f32 {
    return row.w - f32(sum);
}
