// Compacts by threshold: moves to `candidates` those keys of `staged` that can still be in a query's top k.
//
// score.wgsl has dealt the rows into k buckets, and kept each bucket's best score. So k different rows reach the
// least of those, and no hit is below it. About k ln k keys pass. `candidates` is as long as `staged`, so it cannot
// overflow. With no buckets, only the query's threshold counts.
//
// Grid y is the query, and a workgroup takes PER_GROUP keys.

// include search/key

struct Params {
    count: u32, // keys for every query; 0 if each state has its own count
    capacity: u32,
    bucket_count: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read_write> staged: array<Key>;
@group(0) @binding(2) var<storage, read_write> buckets: array<u32>;
@group(0) @binding(3) var<storage, read_write> states: array<QueryState>;
@group(0) @binding(4) var<storage, read_write> candidates: array<Key>;

const THREADS = 256u;
const PER_THREAD = 8u;
const PER_GROUP = THREADS * PER_THREAD;

var<workgroup> least: atomic<u32>;

@compute @workgroup_size(THREADS)
fn compact_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    let query = group.y;
    let slots = query * params.capacity;
    let first = group.x * PER_GROUP + thread;
    var count = params.count + atomicLoad(&states[query].staged);
    if count > params.capacity { // A screen has staged too many, which top_k.wgsl is to report.
        atomicStore(&states[query].found, count);
        count = 0u;
    }
    var keys: array<Key, PER_THREAD>;
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        keys[i] = staged[slots + min(first + i * THREADS, max(count, 1u) - 1u)];
    }

    if thread == 0u {
        atomicStore(&least, select(0xffffffffu, 0u, params.bucket_count == 0u));
    }
    workgroupBarrier();
    for (var bucket = thread; bucket < params.bucket_count; bucket += THREADS) {
        atomicMin(&least, buckets[query * params.bucket_count + bucket]);
    }
    workgroupBarrier();

    let threshold = max(max(atomicLoad(&least), states[query].threshold), 1u);
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        if keys[i].y >= threshold && first + i * THREADS < count {
            candidates[slots + atomicAdd(&states[query].found, 1u)] = keys[i];
            staged[slots + first + i * THREADS].y = 0u;
        }
    }
}
