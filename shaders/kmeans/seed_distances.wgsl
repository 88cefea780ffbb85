// Brings each row's distance from the chosen vectors up to date, and writes each workgroup's best row.
//
// A row's key is its distance or, for k-means++, its distance over the root of an exponential random
// number. The greatest such key falls to a row with a chance in proportion to its squared distance.
// A team of threads takes a row, and the workgroups stride over them.

// include kmeans/seeding
// include kmeans/distances

struct Params {
    first_row: u32,
    row_count: u32,
    width: u32,
    first_number: u32, // of the first row, among all
    seed: vec2u,       // zeros for no randomness
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> queries: array<vec4f>; // the newest vector
@group(0) @binding(2) var<storage> rows: array<Stored>;
@group(0) @binding(3) var<storage> seeding: Seeding;
@group(0) @binding(4) var<storage, read_write> distances: array<f32>;
@group(0) @binding(5) var<storage, read_write> group_bests: array<Choice>;

var<private> thread_best: Choice;

fn mixed(value: u32) -> u32 {
    var bits = (value ^ (value >> 16u)) * 0x85ebca6bu;
    bits = (bits ^ (bits >> 13u)) * 0xc2b2ae35u;
    return bits ^ (bits >> 16u);
}

fn exponential(row: u32) -> f32 {
    let bits = mixed(mixed(row ^ params.seed.x) + mixed(seeding.step + params.seed.y));
    let chance = min((f32(bits) + 0.5) * 0x1p-32f, 0.9999999);
    // The smallest decide the choice, and for those the logarithm is too coarse.
    return select(-log(1.0 - chance), chance * (1.0 + 0.5 * chance), chance < 0.01);
}

fn partner(row: u32) -> u32 {
    return 0u;
}

fn on_distance(row: u32, distance: f32) {
    let slot = params.first_row + row;
    var key = select(1.0, distance, seeding.has_newest != 0u);
    if seeding.has_distances != 0u {
        key = select(distances[slot], min(distances[slot], distance), seeding.has_newest != 0u);
    }
    distances[slot] = key;
    if any(params.seed != vec2u()) {
        key *= inverseSqrt(exponential(params.first_number + row));
    }
    thread_best = better(thread_best, Choice(bitcast<u32>(key) + 1u, row));
}

@compute @workgroup_size(THREADS)
fn seed_distances_main(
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
