// Defines packed keys, which order hits, and the state of one query's search.
//
// In the shaders a larger score is always better: it is a similarity, or minus a distance. A score's sortable bits
// are a u32 that sorts the same way. A key is (~row, sortable bits): x is its low half, and y its high half. Read as
// one 64-bit number, the larger key is the better hit, and of two equal scores the earlier row wins. No score has the
// sortable bits 0, so those mark an empty key.
//
// In the host's form of a key, x is the row itself and smaller is better. `flipped` converts between the two forms.
//
// A candidate that has not been scored yet is (~slot, probe). In an IVF search, `probe` is the score of the row's
// centroid: the high half of that centroid's key, in the host's form. A staged candidate, which is one that waits for
// compact.wgsl, has an upper bound on its score there instead.

alias Key = vec2u;

const SIGN = 0x80000000u;

// A threshold that nothing reaches. It marks a query that has failed, and that the host must search again.
const OVERFLOWED = 0xffffffffu;

// All zeros when a search starts, except what the host sets for a radius or for a later page of hits.
struct QueryState {
    found: atomic<u32>,  // how many candidates have come since the last top-k
    staged: atomic<u32>, // how many candidates wait for compact.wgsl
    kept: u32,           // how many keys the top-k holds so far
    threshold: u32,      // the sortable bits that a candidate must reach
    has_after: u32,      // 1 if `after` applies
    info: vec2u,         // x depends on the quantizer, and y is the bits of the query's norm
    after: Key,          // the previous page's last hit, in the host's form; only worse keys count
    estimate: Key,       // what the k-th best key is estimated to reach; see top_k.wgsl
}

fn to_sortable(score: f32) -> u32 {
    let bits = bitcast<u32>(score);
    return select(bits | SIGN, ~(bits | SIGN), bits >= SIGN || bits == 0u); // +0 sorts as -0
}

fn from_sortable(bits: u32) -> f32 {
    return bitcast<f32>(select(~bits, bits ^ SIGN, bits >= SIGN));
}

// Converts a key to or from the host's form, which search/keys.py describes.
fn flipped(key: Key) -> Key {
    return key ^ Key(0xffffffffu, 0x7fffffffu);
}

// Compares two keys as 64-bit numbers.
fn at_least(key: Key, other: Key) -> bool {
    return key.y > other.y || (key.y == other.y && key.x >= other.x);
}
