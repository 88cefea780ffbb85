// The exact score of pairs of a query and a row of one chunk, written to `list` as entries.
//
// Every score that a search reports comes from this one pipeline, which is why a query gets the same
// bits on every route. The rows are a sample of the chunk or, if the sample is empty, the candidates
// that a screen or expand.wgsl has put in the list, which name their slots.
//
// With INT8 it is instead a screen for one query: it lists upper bounds, and fills the buckets with lower ones.
//
// Grid x is the query, so that queries read the same rows at about the same time. A team of threads
// takes a pair, and grid y strides over the pairs.

// include entry
// include estimate if INT8 else exact
// include sample
// include slots

struct Params {
    sample: Sample,
    width: u32,        // vec4s in a row
    chunk_start: u32,  // the number of the chunk's first row
    chunk_rows: u32,
    capacity: u32,     // entries in each query's list
    first_entry: u32,  // where in the list the sample goes
    bucket_count: u32, // 0 if no sift follows
    backwards: u32,    // 1 if the first workgroups take the last pairs
    first_bit: u32,
    first_number: u32,
    slack: f32,        // as for a screen
    underflow: f32,
    most_listed: u32,  // a longer list has overflowed
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> queries: array<Query>;
@group(0) @binding(2) var<storage> rows: array<Stored>;
@group(0) @binding(3) var<storage> lengths: array<Length>;
@group(0) @binding(4) var<storage, read_write> states: array<State>;
@group(0) @binding(5) var<storage, read_write> list: array<Entry>;
@group(0) @binding(6) var<storage, read_write> buckets: array<atomic<u32>>; // see sift.wgsl
@group(0) @binding(7) var<storage> mask: array<u32>;
@group(0) @binding(8) var<storage> directory: array<u32>;

var<workgroup> listed: u32;

// The slot of the chunk for one pair. It is chunk_rows or more if the pair is not this dispatch's.
fn slot_at(entries: u32, position: u32, count: u32) -> u32 {
    if position >= count {
        return params.chunk_rows;
    }
    if params.sample.count > 0u {
        return sampled_row(params.sample, position);
    }
    return ~list[entries + position].x - params.chunk_start;
}

@compute @workgroup_size(THREADS)
fn score_main(
    @builtin(local_invocation_index) thread: u32,
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
) {
    let query = group.x;
    let place = select(group.y, groups.y - 1u - group.y, params.backwards != 0u);
    let entries = query * params.capacity + params.first_entry;
    let sifted = params.bucket_count > 0u;
    var count = params.sample.count;
    if count == 0u {
        if thread == 0u {
            listed = select(atomicLoad(&states[query].listed), atomicLoad(&states[query].staged), sifted);
        }
        count = workgroupUniformLoad(&listed);
        if count > params.most_listed {
            return;
        }
    }

    let reported = select(~Entry(), converted(states[query].reported), states[query].resumed != 0u);
    var best = 0u;
    var step = 0u;
    for (var base = place * TEAMS; base < count; base += groups.y * TEAMS) {
        let team_slot = slot_at(entries, base + thread / LANES, count);
        var part = Sums();
        if team_slot < params.chunk_rows && is_allowed(team_slot) {
            part = lane_sum(query * params.width, team_slot * params.width, params.width, thread % LANES);
        }
        share_part(step, thread, part);
        if thread < TEAMS {
            let slot = slot_at(entries, base + thread, count);
            if slot < params.chunk_rows {
                let found = judged(team_sum(step, thread), query, slot);
                let entry = Entry(~(params.chunk_start + found.z), found.y);
                let counts = !at_least(entry, reported) && is_allowed(slot);
                list[entries + base + thread] = Entry(entry.x, select(0u, entry.y, counts));
                best = max(best, select(0u, found.x, counts));
            }
        }
        step++;
    }

    if sifted && best > 0u {
        // Each run of teams fills every bucket, from a scrambled start, as a mask may be periodic.
        let team = place * TEAMS + thread;
        let turn = (team / params.bucket_count * 0x9e3779b1u) >> 12u;
        let bucket = query * params.bucket_count + (team + turn) % params.bucket_count;
        if best > atomicLoad(&buckets[bucket]) {
            atomicMax(&buckets[bucket], best);
        }
    }
}
