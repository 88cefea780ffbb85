// Finds the slot of a member of the inverted lists. The including shader also includes lists.wgsl, and declares
// params.entries.
//
// If each row is in one list, params.entries is 0, and the i-th member is the i-th listed row. If each is in two,
// `list_offsets` goes on from that word with an entry for each member: its slot, and its row's other list.

fn slot_of_member(member: u32) -> u32 {
    if params.entries != 0u {
        return list_offsets[params.entries + 2u * member];
    }
    if params.is_sorted != 0u {
        return member;
    }
    return listed_row(member);
}

fn other_list_of(member: u32) -> u32 {
    return list_offsets[params.entries + 2u * member + 1u];
}
