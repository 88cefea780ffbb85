// The exact score of pairs of a query and a row of one chunk, written to `list` as entries.
//
// Every score that a search reports comes from this one pipeline, which is why a query gets the same
// bits on every route. The rows are a sample of the chunk or, if the sample is empty, the candidates
// that the screen has put in the list.
//
// Grid x is the query, so that queries read the same rows at about the same time. A team of threads
// takes a pair, and grid y strides over the pairs.

// include metric
// include entry
// include mask
// include sample
// include stored_f16 if HALF else stored_f32
// include team_sum

struct Params {
    sample: Sample,
    width: u32,        // vec4s in a row
    query_width: u32,  // vec4s from one query to the next
    chunk_start: u32,  // the number of the chunk's first row
    chunk_rows: u32,
    capacity: u32,     // entries in each query's list
    first_slot: u32,   // where in the list the sample goes
    bucket_count: u32, // 0 if no sift follows
    backwards: u32,    // 1 if the first workgroups take the last pairs
    first_bit: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> queries: array<vec4f>;
@group(0) @binding(2) var<storage> rows: array<Stored>;
@group(0) @binding(3) var<storage> lengths: array<f32>;
@group(0) @binding(4) var<storage, read_write> states: array<State>;
@group(0) @binding(5) var<storage, read_write> list: array<Entry>;
@group(0) @binding(6) var<storage, read_write> buckets: array<atomic<u32>>; // see sift.wgsl
@group(0) @binding(7) var<storage> mask: array<u32>;

var<workgroup> listed: u32;

// The dot product, or the plain and the magnified sum of squared differences.
alias Sums = vec2f;

fn terms(query: u32, row: u32, start: u32, width: u32) -> Sums {
    var plain = vec4f();
    var large = vec4f();
    for (var i = 0u; i < LOADS; i++) { // unrolled
        let inside = start + i * LANES < width;
        let column = select(start, start + i * LANES, inside);
        let x = widened(rows[row + column]);
        let q = queries[query + column];
        if IS_DISTANCE {
            let difference = select(vec4f(), x - q, inside);
            plain = fma(difference, difference, plain);
            large = fma(magnified(difference), magnified(difference), large);
        } else {
            plain = fma(x, select(vec4f(), q, inside), plain);
        }
    }
    return Sums(across(plain), across(large));
}

// The row of the chunk for one pair. It is chunk_rows or more if the pair is not this dispatch's.
fn row_at(slots: u32, position: u32, count: u32) -> u32 {
    if position >= count {
        return params.chunk_rows;
    }
    if params.sample.count > 0u {
        return sampled_row(params.sample, position);
    }
    return ~list[slots + position].x - params.chunk_start;
}

fn merit(sums: Sums, row: u32) -> f32 {
    switch METRIC {
        case EUCLIDEAN: { return -distance_from(sums); }
        case SQEUCLIDEAN: { return -sums.x; }
        case COSINE: { return clamp(sums.x / cosine_divisor(lengths[row]), -1.0, 1.0); }
        default: { return sums.x; }
    }
}

@compute @workgroup_size(THREADS)
fn score_main(
    @builtin(local_invocation_index) thread: u32,
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
) {
    let query = group.x;
    let place = select(group.y, groups.y - 1u - group.y, params.backwards != 0u);
    let slots = query * params.capacity + params.first_slot;
    var count = params.sample.count;
    if count == 0u {
        if thread == 0u {
            listed = atomicLoad(&states[query].listed);
        }
        count = workgroupUniformLoad(&listed);
        if count > params.capacity {
            return;
        }
    }

    let reported = select(~Entry(), converted(states[query].reported), states[query].resumed != 0u);
    var best = 0u;
    var step = 0u;
    for (var base = place * TEAMS; base < count; base += groups.y * TEAMS) {
        let team_row = row_at(slots, base + thread / LANES, count);
        var part = Sums();
        if team_row < params.chunk_rows && is_allowed(team_row) {
            part = lane_sum(query * params.query_width, team_row * params.width, params.width, thread % LANES);
        }
        share_part(step, thread, part);
        if thread < TEAMS {
            let row = row_at(slots, base + thread, count);
            if row < params.chunk_rows {
                var entry = Entry(~(params.chunk_start + row), rank_of(merit(team_sum(step, thread), row)));
                entry.y = select(entry.y, 0u, at_least(entry, reported) || !is_allowed(row));
                list[slots + base + thread] = entry;
                best = max(best, entry.y);
            }
        }
        step++;
    }

    if params.bucket_count > 0u && best > 0u {
        // Each run of teams fills every bucket, from a scrambled start, as a mask may be periodic.
        let team = place * TEAMS + thread;
        let turn = (team / params.bucket_count * 0x9e3779b1u) >> 12u;
        let bucket = query * params.bucket_count + (team + turn) % params.bucket_count;
        if best > atomicLoad(&buckets[bucket]) {
            atomicMax(&buckets[bucket], best);
        }
    }
}
