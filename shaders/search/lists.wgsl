// Reads a chunk's inverted lists. The including shader declares list_offsets, params.n_list and params.is_sorted.
//
// A slot is a position in the chunk's memory. A member is a position in the lists, when those are laid end to end.
// `list_offsets` holds the member at which each list starts, then the total count, and then each member's row.
//
// In a sorted chunk, slot i holds member i. In an unsorted one, slot i holds row i, so that the chunk can take new
// rows without moving any.

fn row_of_member(member: u32) -> u32 {
    return list_offsets[params.n_list + 1u + member];
}

fn slot_of_member(member: u32) -> u32 {
    if params.is_sorted != 0u {
        return member;
    }
    return row_of_member(member);
}
