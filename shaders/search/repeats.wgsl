// Keeps a query from meeting a row twice, if it probes both of the row's lists. The including shader also includes
// members.wgsl, and declares `list_queries` as an array of u32.

// include search/list_queries

fn probe_kind(query: u32, list_number: u32) -> u32 {
    return (list_queries[kind_word(query, list_number)] >> kind_shift(list_number)) & 3u;
}

// Tells whether the query takes this member's row from the row's other list. Of two probes, the nearer kind gets the
// row, and then the lower list.
fn is_repeat_in_list(query: u32, member: u32, list_number: u32, kind: u32) -> bool {
    if params.entries == 0u {
        return false;
    }
    let other = other_list_of(member);
    let other_kind = probe_kind(query, other);
    return other_kind > kind || (other_kind == kind && other < list_number);
}
