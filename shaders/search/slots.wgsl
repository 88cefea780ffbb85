// Which row lies in a slot of a chunk, and whether it counts. Beside what lists.wgsl needs, the including shader declares:
//   mask, params.first_bit   a bit for each row, and the bit of the chunk's first row
//   params.used              how many slots have a row. A plan for a growing chunk visits more.

// include search/lists

const UNMASKED = 0x7fffffffu;

fn row_in(slot: u32) -> u32 {
    if params.is_sorted == 0u {
        return slot;
    }
    return row_of_member(slot);
}

fn is_allowed(slot: u32) -> bool {
    if params.first_bit == UNMASKED || slot >= params.used {
        return slot < params.used;
    }
    let bit = params.first_bit + row_in(slot);
    return ((mask[bit / 32u] >> (bit % 32u)) & 1u) != 0u;
}
