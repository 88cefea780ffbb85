// A tile is the consecutive values that one workgroup sums, scans, compresses or sorts.
//
// A thread's share of a tile is the places thread + i * THREADS, so that neighbouring threads touch neighbouring words
// of GPU memory. The including shader declares params.count, the number of values.

// include primitives/values

const THREADS = 256u;
// An odd number puts the threads' runs in different banks of workgroup memory. This is the largest that leaves room for
// the other arrays in WebGPU's default 16 KiB.
const PER_THREAD = 13u;
const TILE = THREADS * PER_THREAD;

alias Share = array<u32, PER_THREAD>;

// Tells whether the input reaches place `i` of the share that starts at the position `first`.
fn is_present(first: u32, i: u32) -> bool {
    return i32(i * THREADS) < i32(params.count - first);
}

// Tells whether the share that starts at the position `first` is complete, as all are except in the last tile. Such
// a share is read and written with no further test, which is a tenth faster.
fn is_whole(first: u32) -> bool {
    return is_present(first, PER_THREAD - 1u);
}

// Returns the bits of the share that starts at the position `first`, with zeros past the end of the input.
fn load_share(first: u32) -> Share {
    var share = Share();
    if is_whole(first) {
        for (var i = 0u; i < PER_THREAD; i++) { // unrolled
            share[i] = bits_at(first + i * THREADS);
        }
        return share;
    }
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        if is_present(first, i) {
            share[i] = bits_at(first + i * THREADS);
        }
    }
    return share;
}
