// Which rows of a chunk may be found. The including shader declares `mask`, a bit for each row, and
// `params.first_bit`, which is the bit of the chunk's first row.

const UNMASKED = 0xffffffffu;

fn is_allowed(row: u32) -> bool {
    if params.first_bit == UNMASKED {
        return true;
    }
    let bit = params.first_bit + row;
    return ((mask[bit / 32u] >> (bit % 32u)) & 1u) != 0u;
}
