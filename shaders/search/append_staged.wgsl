// For screen_tile.wgsl: candidates with upper bounds on their scores. `candidates` are the staged ones of compact.wgsl.

// include search/bounds

fn next_place(query: u32) -> u32 {
    return atomicAdd(&states[query].staged, 1u);
}

fn high_half(sum: Sum, query: u32, slot: u32, probe: u32) -> u32 {
    return bounds(sum, query, slot).y;
}
