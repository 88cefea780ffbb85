// A part of screen_tile.wgsl, for a screen whose best candidates are rescored first. It appends to the array that
// compact.wgsl calls `staged`, and gives each candidate an upper bound on its score.

// include search/bounds

fn candidate_count(query: u32) -> u32 {
    return atomicLoad(&states[query].staged);
}

// Reserves a position among the query's staged candidates.
fn next_place(query: u32) -> u32 {
    return atomicAdd(&states[query].staged, 1u);
}

// Returns the second word of a candidate's key: the upper bound.
fn high_half(sum: Sum, query: u32, slot: u32, probe: u32) -> u32 {
    return bounds(sum, query, slot).y;
}
