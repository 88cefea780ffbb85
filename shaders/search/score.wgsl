// Scores pairs of a query and a row of one chunk, and writes their keys to `candidates`.
//
// Every score that a search reports comes from this one pipeline, so a query gets the same bits from every strategy.
// The rows are a sample of the chunk. If params.sample.size is 0, this instead rescores the slots that a screen or
// expand_lists.wgsl has put in `candidates`.
//
// The setting SCORE chooses an included file, which declares `score_range`. That returns the sortable bits of a lower
// and an upper bound on the score, and the row or slot of the chunk that the key is to name. The keys get the upper
// bounds, and the buckets the lower ones. The two differ only in score_bounds.wgsl.
//
// Grid x is the query, so that queries read the same rows at about the same time. A team of threads takes a pair, and
// grid y strides over the pairs.

// include common/broadcast
// include search/key
// include search/score_$SCORE
// include search/sample
// include search/slots

struct Params {
    sample: Sample,
    width: u32,          // vec4s in a query
    pitch: u32,          // elements of `rows` in a row
    chunk_start: u32,    // the number of the chunk's first row
    chunk_rows: u32,
    capacity: u32,       // how many candidates each query has memory for
    first_key: u32,      // where among a query's candidates the sample's keys go
    bucket_count: u32,   // 0 unless compact.wgsl follows
    first_bit: u32,      // slots.wgsl explains first_bit and used
    used: u32,
    n_list: u32,         // lists.wgsl explains n_list and is_sorted
    is_sorted: u32,
    relative_error: f32, // the two errors are those of a score from codes
    absolute_error: f32,
    max_candidates: u32, // a query with more candidates has overflowed
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> queries: array<Query>;
@group(0) @binding(2) var<storage> rows: array<Stored>;
@group(0) @binding(3) var<storage> row_info: array<RowInfo>;
@group(0) @binding(4) var<storage, read_write> states: array<QueryState>;
@group(0) @binding(5) var<storage, read_write> candidates: array<Key>;
@group(0) @binding(6) var<storage, read_write> buckets: array<atomic<u32>>; // see compact.wgsl
@group(0) @binding(7) var<storage> mask: array<u32>;
@group(0) @binding(8) var<storage> list_offsets: array<u32>;

// Returns the chunk's slot for the pair at `position`. It is chunk_rows or more if there is no such pair, or if its
// row is in another chunk.
fn slot_at(first: u32, position: u32, count: u32) -> u32 {
    if position >= count {
        return params.chunk_rows;
    }
    if params.sample.size > 0u {
        return sampled_row(params.sample, position);
    }
    return ~candidates[first + position].x - params.chunk_start;
}

@compute @workgroup_size(THREADS)
fn score_main(
    @builtin(local_invocation_index) thread: u32,
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
) {
    let query = group.x;
    let first = query * params.capacity + params.first_key;
    let is_staged = params.bucket_count > 0u;
    var count = params.sample.size;
    if count == 0u {
        var unscored = 0u;
        if thread == 0u {
            unscored = select(atomicLoad(&states[query].found), atomicLoad(&states[query].staged), is_staged);
        }
        count = broadcast(thread == 0u, unscored);
        if count > params.max_candidates {
            return;
        }
    }

    let after = select(~Key(), flipped(states[query].after), states[query].has_after != 0u);
    var best = 0u;
    var step = 0u;
    for (var base = group.y * TEAMS; base < count; base += groups.y * TEAMS) {
        let team_slot = slot_at(first, base + thread / LANES, count);
        var part = Sums();
        if team_slot < params.chunk_rows && is_allowed(team_slot) {
            part = lane_sum(query * params.width, team_slot * params.pitch, params.width, thread % LANES);
        }
        share_part(step, thread, part);
        if thread < TEAMS {
            let slot = slot_at(first, base + thread, count);
            if slot < params.chunk_rows {
                let range = score_range(team_sum(step, thread), query, slot, candidates[first + base + thread].y);
                let key = Key(~(params.chunk_start + range.z), range.y);
                let is_valid = !at_least(key, after) && is_allowed(slot);
                candidates[first + base + thread] = Key(key.x, select(0u, key.y, is_valid));
                best = max(best, select(0u, range.x, is_valid));
            }
        }
        step++;
    }

    if is_staged && best > 0u {
        // Consecutive teams go to consecutive buckets, so that every bucket gets rows. Each run of them starts at a
        // hashed bucket, because a periodic mask could otherwise leave one empty.
        let team = group.y * TEAMS + thread;
        let turn = (team / params.bucket_count * 0x9e3779b1u) >> 12u;
        let bucket = query * params.bucket_count + (team + turn) % params.bucket_count;
        if best > atomicLoad(&buckets[bucket]) {
            atomicMax(&buckets[bucket], best);
        }
    }
}
