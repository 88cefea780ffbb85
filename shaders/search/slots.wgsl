// Which row lies in a slot of a chunk, and whether the filter allows it. The including shader declares:
//   list_offsets, params.row_numbers   in a chunk sorted by list, each slot's row follows the offsets, from there on
//   mask, params.first_bit             a bit for each row, and the bit of the chunk's first row

const IN_ORDER = 0u;
const UNMASKED = 0x7fffffffu;

fn row_in(slot: u32) -> u32 {
    if params.row_numbers == IN_ORDER {
        return slot;
    }
    return list_offsets[params.row_numbers + slot];
}

fn is_allowed(slot: u32) -> bool {
    if params.first_bit == UNMASKED {
        return true;
    }
    let bit = params.first_bit + row_in(slot);
    return ((mask[bit / 32u] >> (bit % 32u)) & 1u) != 0u;
}
