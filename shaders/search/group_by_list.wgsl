// Turns each query's probed lists into each list's queries, in any order. This is a counting sort in three
// dispatches: COUNT each list's queries, ALLOCATE a range for each list, and then fill the ranges. A thread takes one
// probe, or in the second phase one list.
//
// `list_queries` starts as zeros, and ends up with four parts:
//   1 word         how many places have been allocated
//   n_list words   each list's count of queries
//   n_list words   the place at which each list's queries end
//   the places     two words each: a query's number, and the high half of its probe's key

struct Params {
    phase: u32,
    first: u32,  // this dispatch takes the probes, or the lists, from `first` up to `stop`
    stop: u32,
    nprobe: u32, // probes for each query
    n_list: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> probes: array<vec2u>; // each query's nearest centroids, as keys in the host's form
@group(0) @binding(2) var<storage, read_write> list_queries: array<atomic<u32>>;

const THREADS = 256u;
const COUNT = 0u;
const ALLOCATE = 1u;

@compute @workgroup_size(THREADS)
fn group_by_list_main(@builtin(global_invocation_id) id: vec3u) {
    let nth = params.first + id.x;
    if nth >= params.stop {
        return;
    }
    let ends = 1u + params.n_list;
    if params.phase == COUNT {
        atomicAdd(&list_queries[1u + probes[nth].x], 1u);
    } else if params.phase == ALLOCATE {
        atomicStore(&list_queries[ends + nth], atomicAdd(&list_queries[0], atomicLoad(&list_queries[1u + nth])));
    } else {
        let place = ends + params.n_list + 2u * atomicAdd(&list_queries[ends + probes[nth].x], 1u);
        atomicStore(&list_queries[place], nth / params.nprobe);
        atomicStore(&list_queries[place + 1u], probes[nth].y);
    }
}
