// Samples the inverted lists that each query probes, and appends those slots to its candidates for score.wgsl.
//
// A probe is one query's visit to one list. A team of params.lanes threads takes a probe.

// include search/key
// include search/lists
// include search/members
// include search/repeats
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
    entries: u32,      // see members.wgsl
    has_kinds: u32,    // 1 if only the near probes count, by the kinds in list_queries; 0 if all probes count
    chunk_start: u32,  // the number of the chunk's first row
    capacity: u32,     // how many candidates each query has memory for
    is_staged: u32,    // 1 if compact.wgsl follows the scoring
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> probes: array<vec2u>; // each query's nearest centroids, as keys in the host's form
@group(0) @binding(2) var<storage> list_offsets: array<u32>;
@group(0) @binding(3) var<storage, read_write> states: array<QueryState>;
@group(0) @binding(4) var<storage, read_write> candidates: array<Key>;
@group(0) @binding(5) var<storage, read_write> list_queries: array<u32>; // see list_queries.wgsl

const THREADS = 256u;

// For each team, first its count of slots, and then its first place among the candidates
var<workgroup> team_words: array<atomic<u32>, THREADS>;

@compute @workgroup_size(THREADS)
fn expand_lists_main(@builtin(local_invocation_index) thread: u32, @builtin(global_invocation_id) id: vec3u) {
    let wanted = params.first_probe + id.x / params.lanes;
    let probe = min(wanted, params.stop_probe - 1u);
    let query = probe / params.nprobe;
    let own = probes[probe].x; // The number of the probed list
    let whole = vec2u(list_offsets[own], list_offsets[own + 1u]);
    let ends = clamp(whole, vec2u(params.first_member), vec2u(params.stop_member));
    var sampled = select(0u, sampled_count(params.sample, ends.y - ends.x), wanted == probe);
    if params.has_kinds != 0u && probe_kind(query, own) != NEAR {
        sampled = 0u;
    }

    let lane = thread % params.lanes;
    let team = thread - lane;
    atomicStore(&team_words[thread], 0u);
    var count = 0u; // How many slots this thread writes
    for (var i = lane; i < sampled; i += params.lanes) {
        count += u32(!is_repeat_in_list(query, ends.x + sampled_row(params.sample, i), own, NEAR));
    }
    workgroupBarrier();
    var place = atomicAdd(&team_words[team], count);
    workgroupBarrier();
    if lane == 0u && sampled > 0u {
        let team_count = atomicLoad(&team_words[team]);
        if params.is_staged != 0u {
            atomicStore(&team_words[team], atomicAdd(&states[query].staged, team_count));
        } else {
            atomicStore(&team_words[team], atomicAdd(&states[query].found, team_count));
        }
    }
    workgroupBarrier();

    place += atomicLoad(&team_words[team]);
    if place + count <= params.capacity { // Otherwise top_k.wgsl reports an overflow.
        for (var i = lane; i < sampled; i += params.lanes) {
            let member = ends.x + sampled_row(params.sample, i);
            if !is_repeat_in_list(query, member, own, NEAR) {
                let slot = slot_of_member(member);
                candidates[query * params.capacity + place] = Key(~(params.chunk_start + slot), probes[probe].y);
                place++;
            }
        }
    }
}
