// Turns each query's probed lists into each list's queries, in any order. list_queries.wgsl describes the result.
//
// This is a counting sort in three dispatches: COUNT each group's queries, ALLOCATE a range for each group, and then
// fill the ranges. A thread takes one probe, or in the second phase one group. The first phase also writes the kinds.

// include search/list_queries

struct Params {
    phase: u32,
    first: u32,       // this dispatch takes the probes, or the groups, from `first` up to `stop`
    stop: u32,
    batch: u32,       // queries in all
    nprobe: u32,      // probes for each query
    near_probes: u32, // how many of those are near
    n_list: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> probes: array<vec2u>; // each query's nearest centroids, as keys in the host's form
@group(0) @binding(2) var<storage, read_write> list_queries: array<atomic<u32>>;

const THREADS = 256u;
const COUNT = 0u;
const ALLOCATE = 1u;

// Returns a probe's kind. A query's probes are in no order, so this counts the better ones.
fn find_kind(query: u32, probe: vec2u) -> u32 {
    var better = 0u;
    if params.near_probes < params.nprobe {
        for (var i = 0u; i < params.nprobe && better < params.near_probes; i++) {
            let other = probes[query * params.nprobe + i];
            better += u32(bitcast<i32>(other.y) < bitcast<i32>(probe.y) || (other.y == probe.y && other.x < probe.x));
        }
    }
    return select(FAR, NEAR, better < params.near_probes);
}

@compute @workgroup_size(THREADS)
fn group_by_list_main(@builtin(global_invocation_id) id: vec3u) {
    let nth = params.first + id.x;
    if nth >= params.stop {
        return;
    }
    if params.phase == ALLOCATE {
        let first_place = kind_word(params.batch, 0u);
        let words = 2u * atomicLoad(&list_queries[count_word(nth)]);
        atomicStore(&list_queries[end_word(nth)], first_place + atomicAdd(&list_queries[0], words));
        return;
    }

    let query = nth / params.nprobe;
    let own = probes[nth].x; // The number of the probed list
    if params.phase == COUNT {
        let kind = find_kind(query, probes[nth]);
        atomicOr(&list_queries[kind_word(query, own)], kind << kind_shift(own));
        atomicAdd(&list_queries[count_word(group_of(own, kind))], 1u);
    } else {
        let kind = (atomicLoad(&list_queries[kind_word(query, own)]) >> kind_shift(own)) & 3u;
        let place = atomicAdd(&list_queries[end_word(group_of(own, kind))], 2u);
        atomicStore(&list_queries[place], query);
        atomicStore(&list_queries[place + 1u], probes[nth].y);
    }
}
