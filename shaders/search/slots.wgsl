// Finds the row in a slot of a chunk, and whether the search may return it.
//
// Beside what lists.wgsl needs, the including shader declares:
//   mask               the part of the index's mask that covers the chunk; a row's bit is 1 if it is allowed
//   params.first_bit   the position in `mask` of the chunk's first row, or UNMASKED if all rows are allowed
//   params.used        how many slots hold a row; a plan for a growing chunk also visits empty ones

// include search/lists

const UNMASKED = 0x7fffffffu;

fn row_in(slot: u32) -> u32 {
    if params.is_sorted == 0u {
        return slot;
    }
    return listed_row(slot);
}

fn is_allowed(slot: u32) -> bool {
    if params.first_bit == UNMASKED || slot >= params.used {
        return slot < params.used;
    }
    let bit = params.first_bit + row_in(slot);
    return ((mask[bit / 32u] >> (bit % 32u)) & 1u) != 0u;
}
