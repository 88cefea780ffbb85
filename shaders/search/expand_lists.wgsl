// Fills each query's candidates with a sample of slots from its probed inverted lists, for score.wgsl.
//
// A team of `lanes` threads takes one probe of one query.

// include search/key
// include search/lists
// include search/sample

struct Params {
    sample: Sample,
    first_probe: u32,
    stop_probe: u32,
    nprobe: u32,
    lanes: u32,
    first_member: u32, // only the members from here
    stop_member: u32,  // up to here count
    n_list: u32,       // see lists.wgsl
    is_sorted: u32,
    chunk_start: u32,
    capacity: u32,
    is_staged: u32,    // 1 if compact.wgsl follows the scoring
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> probes: array<vec2u>; // the coarse quantizer's top-k, in the host's form
@group(0) @binding(2) var<storage> list_offsets: array<u32>;
@group(0) @binding(3) var<storage, read_write> states: array<QueryState>;
@group(0) @binding(4) var<storage, read_write> candidates: array<Key>;

const THREADS = 256u;

var<workgroup> places: array<atomic<u32>, THREADS>; // Atomic for the reason in common/broadcast.wgsl

@compute @workgroup_size(THREADS)
fn expand_lists_main(@builtin(local_invocation_index) thread: u32, @builtin(global_invocation_id) id: vec3u) {
    let wanted = params.first_probe + id.x / params.lanes;
    let probe = min(wanted, params.stop_probe - 1u);
    let query = probe / params.nprobe;
    let own = probes[probe].x;
    let whole = vec2u(list_offsets[own], list_offsets[own + 1u]);
    let ends = clamp(whole, vec2u(params.first_member), vec2u(params.stop_member));
    let count = select(0u, sampled_count(params.sample, ends.y - ends.x), wanted == probe);

    let lane = thread % params.lanes;
    if lane == 0u && count > 0u {
        if params.is_staged != 0u {
            atomicStore(&places[thread], atomicAdd(&states[query].staged, count));
        } else {
            atomicStore(&places[thread], atomicAdd(&states[query].found, count));
        }
    }
    workgroupBarrier();
    let place = atomicLoad(&places[thread - lane]);
    if place + count <= params.capacity { // Otherwise top_k.wgsl reports an overflow.
        for (var i = lane; i < count; i += params.lanes) {
            let slot = slot_of_member(ends.x + sampled_row(params.sample, i));
            candidates[query * params.capacity + place + i] = Key(~(params.chunk_start + slot), probes[probe].y);
        }
    }
}
