// Copies to `list` those entries of `scored` that can still be among a query's best k.
//
// The score kernel has dealt the rows into k buckets and noted each bucket's best rank. So k different
// rows reach the least of those ranks, and no hit is below it. About k ln k entries get through.
// The list is as long as `scored`, and cannot overflow.
//
// Grid y is the query, and a workgroup takes SHARE entries.

// include entry

struct Params {
    count: u32, // entries for every query; 0 if each state has its own count
    capacity: u32,
    bucket_count: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read_write> scored: array<Entry>;
@group(0) @binding(2) var<storage, read_write> buckets: array<u32>;
@group(0) @binding(3) var<storage, read_write> states: array<State>;
@group(0) @binding(4) var<storage, read_write> list: array<Entry>;

const THREADS = 256u;
const PER_THREAD = 8u;
const SHARE = THREADS * PER_THREAD;

var<workgroup> least: atomic<u32>;

@compute @workgroup_size(THREADS)
fn sift_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    let query = group.y;
    let slots = query * params.capacity;
    let first = group.x * SHARE + thread;
    let count = params.count + atomicLoad(&states[query].staged);
    var entries: array<Entry, PER_THREAD>;
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        entries[i] = scored[slots + min(first + i * THREADS, max(count, 1u) - 1u)];
    }

    if thread == 0u {
        atomicStore(&least, 0xffffffffu);
    }
    workgroupBarrier();
    for (var bucket = thread; bucket < params.bucket_count; bucket += THREADS) {
        atomicMin(&least, buckets[query * params.bucket_count + bucket]);
    }
    workgroupBarrier();

    let bound = max(max(atomicLoad(&least), states[query].bound), 1u);
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        if entries[i].y >= bound && first + i * THREADS < count {
            list[slots + atomicAdd(&states[query].listed, 1u)] = entries[i];
        }
    }
}
