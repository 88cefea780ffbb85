// Updates each row's distance from its nearest seed, given the newest seed, and writes each workgroup's best row.
//
// The best row is the farthest from all seeds.
//
// A team of threads takes a row, and the workgroups stride over the rows.

// include kmeans/traversal
// include kmeans/distances

struct Params {
    first_row: u32,
    row_count: u32,
    width: u32, // vec4s in a row
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> queries: array<vec4f>; // the newest seed
@group(0) @binding(2) var<storage> rows: array<Stored>;
@group(0) @binding(3) var<storage> traversal: Traversal;
@group(0) @binding(4) var<storage, read_write> distances: array<f32>;
@group(0) @binding(5) var<storage, read_write> group_bests: array<Choice>;

var<private> thread_best: Choice;

fn partner(row: u32) -> u32 {
    return 0u;
}

// Keeps the lesser of the row's stored distance and its `distance` from the newest seed, and offers the row as this
// thread's best. The first step has no newest seed.
fn on_distance(row: u32, distance: f32) {
    let slot = params.first_row + row;
    let least = select(distances[slot], min(distances[slot], distance), traversal.step > 0u);
    distances[slot] = least;
    thread_best = better(thread_best, Choice(bitcast<u32>(least) + 1u, row)); // The key 0 would mean no row.
}

@compute @workgroup_size(THREADS)
fn farthest_rows_main(
    @builtin(local_invocation_index) thread: u32,
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
) {
    row_distances(thread, group.x, groups.x);
    let first = workgroup_best(thread, thread_best);
    if thread == 0u {
        group_bests[group.x] = first;
    }
}
