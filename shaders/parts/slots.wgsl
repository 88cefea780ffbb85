// Which row lies in a slot of a chunk, and whether it may be found. The including shader declares:
//   directory, params.first_number   a chunk that is sorted into lists has its rows' numbers from there on
//   mask, params.first_bit           a bit for each row, and the bit of the chunk's first row

const IN_ORDER = 0u;
const UNMASKED = 0xffffffffu;

fn row_in(slot: u32) -> u32 {
    if params.first_number == IN_ORDER {
        return slot;
    }
    return directory[params.first_number + slot];
}

fn is_allowed(slot: u32) -> bool {
    if params.first_bit == UNMASKED {
        return true;
    }
    let bit = params.first_bit + row_in(slot);
    return ((mask[bit / 32u] >> (bit % 32u)) & 1u) != 0u;
}
