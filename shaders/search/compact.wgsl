// Moves from `staged` to `candidates` the keys that can still be in a query's top k.
//
// score.wgsl has divided the rows among k buckets, and kept each bucket's best score. So k different rows reach the
// least of those scores, and no hit is below it. About k ln k keys pass that test. `candidates` is as long as
// `staged`, so it cannot overflow. Without buckets, keys are tested only against the query's threshold.
//
// If params.best is not 0, this instead picks the keys to rescore first. Each thread offers its best key, and the
// workgroup moves the top params.best of those. A moved key is left empty in `staged`, so a later dispatch can move
// the rest.
//
// Grid y is the query, and a workgroup takes PER_GROUP keys.

// include common/broadcast
// include search/key

struct Params {
    count: u32,    // how many keys every query has; 0 if each query's state has its count
    capacity: u32, // how many keys each query has memory for
    bucket_count: u32,
    best: u32,     // the most keys that a workgroup moves; 0 for no limit
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read_write> staged: array<Key>;
@group(0) @binding(2) var<storage, read_write> buckets: array<u32>;
@group(0) @binding(3) var<storage, read_write> states: array<QueryState>;
@group(0) @binding(4) var<storage, read_write> candidates: array<Key>;

const THREADS = 256u;
const PER_THREAD = 8u;
const PER_GROUP = THREADS * PER_THREAD;
const RUN = 16u; // How many comparisons `rank_of` unrolls

var<workgroup> least: atomic<u32>; // The least of the buckets' best scores
var<workgroup> maxima: array<u32, THREADS>; // Each thread's best key, for `rank_of`
var<workgroup> moved: atomic<u32>; // How many keys this workgroup moves

// Returns how many threads have a larger value. Every thread must call it. Threads from `active_threads` on pass 0.
fn rank_of(thread: u32, value: u32, active_threads: u32) -> u32 {
    maxima[thread] = value;
    workgroupBarrier();
    var rank = 0u;
    for (var start = 0u; start < active_threads; start += RUN) {
        for (var i = 0u; i < RUN; i++) { // unrolled
            rank += u32(maxima[start + i] > value);
        }
    }
    return rank;
}

@compute @workgroup_size(THREADS)
fn compact_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    let query = group.y;
    let start = group.x * PER_GROUP;
    var key_count = 0u;
    if thread == 0u {
        var count = params.count;
        if count == 0u {
            count = atomicLoad(&states[query].staged);
        }
        if count > params.capacity { // A screen has staged too many keys. top_k.wgsl will report the overflow.
            atomicStore(&states[query].found, count);
            count = 0u;
        }
        key_count = max(count, start) - start;
        atomicStore(&least, select(0xffffffffu, 0u, params.bucket_count == 0u));
        atomicStore(&moved, 0u);
    }
    let count = broadcast(thread == 0u, key_count);
    if count == 0u {
        return;
    }
    let first = query * params.capacity + start;
    var keys: array<Key, PER_THREAD>;
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        keys[i] = staged[first + min(thread + i * THREADS, count - 1u)];
    }
    let reached = max(states[query].threshold, 1u); // At least 1, so that empty keys fail
    for (var bucket = thread; bucket < params.bucket_count; bucket += THREADS) {
        atomicMin(&least, buckets[query * params.bucket_count + bucket]);
    }
    workgroupBarrier();

    let threshold = max(atomicLoad(&least), reached);
    var passed = 0u; // A bit for each of this thread's keys
    var best = 0u; // The best key's high bits, and its position, so that no two threads' values are equal
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        let passes = keys[i].y >= threshold && thread + i * THREADS < count;
        passed |= select(0u, 1u << i, passes);
        best = max(best, select(0u, (keys[i].y & ~(PER_GROUP - 1u)) | (thread + i * THREADS), passes));
    }
    if params.best > 0u {
        let is_among_best = rank_of(thread, best, min(count, THREADS)) < params.best;
        passed &= select(0u, 1u << (best % PER_GROUP / THREADS), is_among_best && best > 0u);
    }

    // Reserve places within the workgroup first, so that it needs only one atomic addition to the query's count.
    var place = 0u;
    if passed != 0u {
        place = atomicAdd(&moved, countOneBits(passed));
    }
    workgroupBarrier();
    let is_first = passed != 0u && place == 0u;
    var first_place = 0u;
    if is_first {
        first_place = atomicAdd(&states[query].found, atomicLoad(&moved));
    }
    first_place = broadcast(is_first, first_place);
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        if (passed & (1u << i)) != 0u {
            candidates[query * params.capacity + first_place + place] = keys[i];
            staged[first + thread + i * THREADS].y = 0u;
            place++;
        }
    }
}
