// A chunk's inverted lists. The including shader declares list_offsets, params.n_list and params.is_sorted.
//
// A list is a run of members. `list_offsets` has the member at which each list starts, the one after the last, and
// then each member's row. In a sorted chunk, member i lies in slot i. Otherwise row i does, so that a chunk can take
// new rows without moving any.

fn row_of_member(member: u32) -> u32 {
    return list_offsets[params.n_list + 1u + member];
}

fn slot_of_member(member: u32) -> u32 {
    if params.is_sorted != 0u {
        return member;
    }
    return row_of_member(member);
}
