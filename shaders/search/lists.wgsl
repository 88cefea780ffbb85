// Reads a chunk's inverted lists. The including shader declares list_offsets, params.n_list and params.is_sorted.
//
// A slot is a position in the chunk's memory. A member is a position in the lists, when those are laid end to end.
// `list_offsets` holds the member at which each list starts, then the total count, and then the rows in the order of
// their first lists.
//
// The slots of a sorted chunk are in that order too. In an unsorted one, slot i holds row i, so that the chunk can take
// new rows without moving any. members.wgsl finds the members' slots. If it has entries to do so, an unsorted chunk
// leaves the rows out.

// Returns the i-th row when the rows are ordered by their first list.
fn listed_row(i: u32) -> u32 {
    return list_offsets[params.n_list + 1u + i];
}
