// How hits are ordered, and what is known of a query while it is searched.
//
// A merit is a similarity, or minus a distance. Its rank is a u32 that sorts the same way. An entry
// is (~row, rank): read as one 64-bit number, the larger is the better hit, and of two equal scores
// the earlier row. No score has rank 0, which marks an entry that does not count.

alias Entry = vec2u;

const SIGN = 0x80000000u;

// A bound that nothing reaches. It marks a query whose list overflowed.
const OVERFLOWED = 0xffffffffu;

// All zeros when a search starts, unless the host has a bound or resumes one.
struct State {
    listed: atomic<u32>, // candidates offered since the last selection
    staged: atomic<u32>, // the same, for those that a sift is still to see
    kept: u32,           // entries among the best so far
    bound: u32,          // the rank of the k-th best so far; as it started until there are k
    resumed: u32,        // 1 if this search continues one that has already reported hits
    padding: u32,        // so that the next two start at a multiple of 8 bytes
    code: u32,           // these two are the query's Coded, for an int8 screen
    length: f32,         // of the query, for any screen
    reported: Entry,     // the last hit reported, in the host's form
    guess: Entry,        // what the k-th best was only likely to reach; see select.wgsl
}

fn rank_of(merit: f32) -> u32 {
    let bits = bitcast<u32>(merit);
    return select(bits | SIGN, ~(bits | SIGN), bits >= SIGN || bits == 0u); // +0 ranks as -0
}

fn merit_of(rank: u32) -> f32 {
    return bitcast<f32>(select(~rank, rank ^ SIGN, rank >= SIGN));
}

// To the host's form of an entry, that of engines/entries.py, or back from it.
fn converted(entry: Entry) -> Entry {
    return entry ^ Entry(0xffffffffu, 0x7fffffffu);
}

fn at_least(entry: Entry, other: Entry) -> bool {
    return entry.y > other.y || (entry.y == other.y && entry.x >= other.x);
}
