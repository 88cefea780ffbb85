// For screen_tile.wgsl: candidates that are all to be rescored. `candidates` are those of top_k.wgsl.

fn next_place(query: u32) -> u32 {
    return atomicAdd(&states[query].found, 1u);
}

fn high_half(sum: Sum, query: u32, slot: u32, probe: u32) -> u32 {
    return probe;
}
