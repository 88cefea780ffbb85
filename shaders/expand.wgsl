// Puts in each query's list the slots of a sample of the lists that it probes, for score.wgsl.
//
// A team of `lanes` threads takes one probe of one query.

// include entry
// include sample

struct Params {
    sample: Sample,
    first_probe: u32,
    stop_probe: u32,
    nprobe: u32,
    lanes: u32,
    first_slot: u32, // only the slots from here
    stop_slot: u32,  // up to here count
    chunk_start: u32,
    capacity: u32,
    sifted: u32,     // 1 if a sift follows the scoring
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> probes: array<vec2u>; // the queries' best lists, in the host's form
@group(0) @binding(2) var<storage> directory: array<u32>;
@group(0) @binding(3) var<storage, read_write> states: array<State>;
@group(0) @binding(4) var<storage, read_write> list: array<Entry>;

const THREADS = 256u;

var<workgroup> places: array<u32, THREADS>;

@compute @workgroup_size(THREADS)
fn expand_main(@builtin(local_invocation_index) thread: u32, @builtin(global_invocation_id) id: vec3u) {
    let wanted = params.first_probe + id.x / params.lanes;
    let probe = min(wanted, params.stop_probe - 1u);
    let query = probe / params.nprobe;
    let own = probes[probe].x;
    let ends = clamp(vec2u(directory[own], directory[own + 1u]), vec2u(params.first_slot), vec2u(params.stop_slot));
    let count = select(0u, sampled_count(params.sample, ends.y - ends.x), wanted == probe);

    let lane = thread % params.lanes;
    if lane == 0u && count > 0u {
        if params.sifted != 0u {
            places[thread] = atomicAdd(&states[query].staged, count);
        } else {
            places[thread] = atomicAdd(&states[query].listed, count);
        }
    }
    workgroupBarrier();
    let place = places[thread - lane];
    if place + count <= params.capacity { // Otherwise the selection reports an overflow.
        for (var i = lane; i < count; i += params.lanes) {
            let slot = ends.x + sampled_row(params.sample, i);
            list[query * params.capacity + place + i].x = ~(params.chunk_start + slot);
        }
    }
}
