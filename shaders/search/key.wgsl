// Packed keys, which order hits, and the state of one query's search.
//
// Here a larger score is always better: it is a similarity, or minus a distance. Its sortable bits are a u32 that
// sorts the same way. A key is (~row, sortable bits). Read as one 64-bit number, the larger key is the better hit,
// and of two equal scores the earlier row. No score has the sortable bits 0, so those mark an empty key.
//
// Until it is scored, a candidate is (~slot, probe). In an IVF search, `probe` is the high half of the key that the
// row's centroid got from the coarse quantizer, in the host's form. A staged candidate has an upper bound there instead.

alias Key = vec2u;

const SIGN = 0x80000000u;

// A threshold that nothing reaches. It marks a query that has failed, and that the host must search again.
const OVERFLOWED = 0xffffffffu;

// All zeros when a search starts, except what the host sets for a radius or for a later page of hits.
struct QueryState {
    found: atomic<u32>,  // candidates since the last top-k
    staged: atomic<u32>, // candidates that compact.wgsl is still to see
    kept: u32,           // keys in the top-k so far
    threshold: u32,      // the sortable bits that a candidate must reach
    has_after: u32,      // 1 if `after` applies
    info: vec2u,         // from the quantizer: x is its own, and y is the bits of the query's norm
    after: Key,          // only worse keys count: it is the last hit of the page before, in the host's form
    estimate: Key,       // what the k-th best was estimated to reach; see top_k.wgsl
}

fn to_sortable(score: f32) -> u32 {
    let bits = bitcast<u32>(score);
    return select(bits | SIGN, ~(bits | SIGN), bits >= SIGN || bits == 0u); // +0 sorts as -0
}

fn from_sortable(bits: u32) -> f32 {
    return bitcast<f32>(select(~bits, bits ^ SIGN, bits >= SIGN));
}

// To or from the host's form of a key, where smaller is better. See search/keys.py.
fn flipped(key: Key) -> Key {
    return key ^ Key(0xffffffffu, 0x7fffffffu);
}

fn at_least(key: Key, other: Key) -> bool {
    return key.y > other.y || (key.y == other.y && key.x >= other.x);
}
