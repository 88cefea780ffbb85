// Samples the inverted lists that each query probes, and appends those slots to its candidates for score.wgsl.
//
// A probe is one query's visit to one list. A team of params.lanes threads takes a probe.

// include search/key
// include search/lists
// include search/sample

struct Params {
    sample: Sample,
    first_probe: u32,  // this dispatch takes the probes from first_probe up to stop_probe
    stop_probe: u32,
    nprobe: u32,       // probes for each query
    lanes: u32,
    first_member: u32, // only the members from first_member up to stop_member count
    stop_member: u32,
    n_list: u32,       // see lists.wgsl
    is_sorted: u32,
    chunk_start: u32,  // the number of the chunk's first row
    capacity: u32,     // how many candidates each query has memory for
    is_staged: u32,    // 1 if compact.wgsl follows the scoring
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> probes: array<vec2u>; // each query's nearest centroids, as keys in the host's form
@group(0) @binding(2) var<storage> list_offsets: array<u32>;
@group(0) @binding(3) var<storage, read_write> states: array<QueryState>;
@group(0) @binding(4) var<storage, read_write> candidates: array<Key>;

const THREADS = 256u;

// Each team's first place among the candidates. It is atomic for the reason that common/broadcast.wgsl gives.
var<workgroup> places: array<atomic<u32>, THREADS>;

@compute @workgroup_size(THREADS)
fn expand_lists_main(@builtin(local_invocation_index) thread: u32, @builtin(global_invocation_id) id: vec3u) {
    let wanted = params.first_probe + id.x / params.lanes;
    let probe = min(wanted, params.stop_probe - 1u);
    let query = probe / params.nprobe;
    let own = probes[probe].x; // The number of the probed list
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
