// A part of screen_tile.wgsl, for a screen whose candidates are all rescored. It appends to the array that top_k.wgsl
// merges.

fn candidate_count(query: u32) -> u32 {
    return atomicLoad(&states[query].found);
}

// Reserves a position among the query's candidates.
fn next_place(query: u32) -> u32 {
    return atomicAdd(&states[query].found, 1u);
}

// Returns the second word of a candidate's key.
fn high_half(sum: Sum, query: u32, slot: u32, probe: u32) -> u32 {
    return probe;
}
