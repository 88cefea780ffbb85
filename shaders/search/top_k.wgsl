// Merges a query's candidates into its top k, which stay in no particular order, and raises its threshold.
//
// One workgroup takes one query. It finds the k-th best key by radix select, a byte at a time from the top, so any k
// and any number of ties cost the same few passes. A query whose candidates have overflowed gets a key better than
// any hit, which tells the host to search for it another way.
//
// A thin sample is unlikely to hold more than a few of the final k. So it may keep only that few, and their worst is
// an estimate of the threshold. If fewer than k rows reach it in the end, it was too high, and the query has failed.

// include common/broadcast
// include common/scan_threads
// include search/key

struct Params {
    k: u32,
    capacity: u32,       // how many candidates each query has memory for
    count: u32,          // how many candidates every query has; 0 if each query's state has its count
    max_candidates: u32, // a query with more candidates has overflowed
    keep: u32,           // how many keys to keep: k, or fewer for an estimate
    is_last: u32,        // 1 in a search's final merge
    keeps_staged: u32,   // 1 if compact.wgsl will go through the staged keys again
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read_write> candidates: array<Key>;
@group(0) @binding(2) var<storage, read_write> states: array<QueryState>;
@group(0) @binding(3) var<storage, read_write> top_k: array<Key>; // in the host's form

const THREADS = 256u; // one for each value of a byte
const ADDS_FLOATS = false;
const NOTHING_TO_MERGE = 0xffffffffu;

var<workgroup> histogram: array<atomic<u32>, THREADS>;
var<workgroup> written: atomic<u32>; // How many keys have been written to the top k
var<workgroup> least: atomic<u32>; // The worst score among them
var<workgroup> misses_estimate: atomic<u32>; // 1 if any of them is worse than the estimate

// Reads the `kept` keys of the top k so far, followed by the candidates, as one array.
fn key_at(query: u32, kept: u32, i: u32) -> Key {
    if i < kept {
        return flipped(top_k[query * params.k + i]);
    }
    return candidates[query * params.capacity + i - kept];
}

// Returns a value that exactly params.keep of the keys reach. `total` must be more than that. No two keys are equal.
fn radix_select(query: u32, kept: u32, total: u32, thread: u32) -> Key {
    let byte = THREADS - 1u - thread; // The value of a byte that this thread looks after
    var prefix = Key(); // The leading bytes of the result that are found so far
    var known = Key(); // A mask of those bytes
    var wanted = params.keep; // How many of the keys that start with the prefix are to be kept
    for (var digit = 0u; digit < 8u; digit++) {
        let word = select(Key(1u, 0u), Key(0u, 1u), digit < 4u); // 1 in the half of a key that has this digit
        let shift = 24u - 8u * (digit % 4u);
        atomicStore(&histogram[thread], 0u);
        workgroupBarrier();
        for (var i = thread; i < total; i += THREADS) {
            let key = key_at(query, kept, i);
            if all((key & known) == prefix) {
                atomicAdd(&histogram[(dot(key, word) >> shift) & 0xffu], 1u);
            }
        }
        workgroupBarrier();
        let here = atomicLoad(&histogram[byte]);
        let above = scan_threads(thread, here); // How many keys have a greater byte
        let has_the_byte = above < wanted && wanted <= above + here;
        let still_wanted = select(wanted - above, 0u, wanted == above + here); // 0 if all with this byte are kept
        prefix |= word * (broadcast(has_the_byte, byte) << shift);
        known |= word * (0xffu << shift);
        wanted = broadcast(has_the_byte, still_wanted);
        if wanted == 0u {
            break;
        }
    }
    return prefix;
}

// Marks the query as failed, for later dispatches and for the host.
fn fail(query: u32) {
    states[query].threshold = OVERFLOWED;
    top_k[query * params.k] = flipped(~Key());
}

@compute @workgroup_size(THREADS)
fn top_k_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    let query = group.x;
    var counts = vec2u(0u); // How many keys are kept so far, and how many candidates there are
    if thread == 0u {
        let found = params.count + atomicExchange(&states[query].found, 0u);
        if params.keeps_staged == 0u {
            atomicStore(&states[query].staged, 0u);
        }
        let has_failed = found > params.max_candidates || states[query].threshold == OVERFLOWED;
        if has_failed {
            fail(query);
        }
        let is_idle = has_failed || (found == 0u && params.is_last == 0u);
        counts = vec2u(select(states[query].kept, NOTHING_TO_MERGE, is_idle), found);
        atomicStore(&written, 0u);
        atomicStore(&misses_estimate, 0u);
        atomicStore(&least, 0xffffffffu);
    }
    let kept = broadcast(thread == 0u, counts.x);
    if kept == NOTHING_TO_MERGE {
        return;
    }
    let total = kept + broadcast(thread == 0u, counts.y);
    if params.is_last != 0u {
        for (var i = total + thread; i < params.k; i += THREADS) {
            top_k[query * params.k + i] = flipped(Key());
        }
    }

    let estimate = states[query].estimate;
    var cut = Key();
    if total > params.keep {
        cut = radix_select(query, kept, total, thread);
    }

    // Write the kept keys over the old top k. A step writes only to places that it, or an earlier step, has already
    // read.
    for (var base = 0u; base < total; base += THREADS) {
        let key = key_at(query, kept, min(base + thread, total - 1u));
        if base < kept {
            storageBarrier();
        }
        if base + thread < total && at_least(key, cut) {
            top_k[query * params.k + atomicAdd(&written, 1u)] = flipped(key);
            atomicMin(&least, key.y);
            if !at_least(key, estimate) {
                atomicStore(&misses_estimate, 1u);
            }
        }
    }
    storageBarrier();
    workgroupBarrier();
    if thread == 0u {
        let worst = select(0u, atomicLoad(&least), total >= params.keep);
        // Every key that has been dropped, or will be, is below `reached`.
        let reached = Key(select(0u, cut.x, cut.y == worst), worst);
        if params.keep < params.k && worst >= states[query].threshold && at_least(reached, estimate) {
            states[query].estimate = reached;
        }
        states[query].kept = min(total, params.keep);
        states[query].threshold = max(states[query].threshold, worst);
        if params.is_last != 0u && estimate.y > 0u && (total < params.k || atomicLoad(&misses_estimate) != 0u) {
            fail(query);
        }
    }
}
