// Turns each query's probed lists into each list's queries, in any order. It is a counting sort in three dispatches.
//
// `list_queries` starts as zeros, and gets: how many places have been allocated; each list's count of queries; where
// each list's queries end; and the queries, each followed by the high half of its probe's key. A thread takes a probe, or
// in the second phase a list.

struct Params {
    phase: u32,
    first: u32,
    stop: u32,
    nprobe: u32,
    n_list: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> probes: array<vec2u>; // the coarse quantizer's top-k, in the host's form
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
