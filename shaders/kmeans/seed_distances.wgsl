// Updates each row's distance from its nearest seed, given the newest seed, and writes each workgroup's best row.
//
// The best row has the greatest key. Without randomness, a row's key is its distance. For k-means++, the key is the
// distance divided by the root of an exponential random number. Each row then wins with a probability in proportion
// to its squared distance.
//
// A team of threads takes a row, and the workgroups stride over the rows.

// include kmeans/seeding
// include kmeans/distances

struct Params {
    first_row: u32,
    row_count: u32,
    width: u32,        // vec4s in a row
    first_number: u32, // the number of this piece's first row among all rows
    seed: vec2u,       // the random seed, or zeros for no randomness
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> queries: array<vec4f>; // the newest seed
@group(0) @binding(2) var<storage> rows: array<Stored>;
@group(0) @binding(3) var<storage> seeding: Seeding;
@group(0) @binding(4) var<storage, read_write> distances: array<f32>;
@group(0) @binding(5) var<storage, read_write> group_bests: array<Choice>;

var<private> thread_best: Choice;

// Hashes a word.
fn mixed(value: u32) -> u32 {
    var bits = (value ^ (value >> 16u)) * 0x85ebca6bu;
    bits = (bits ^ (bits >> 13u)) * 0xc2b2ae35u;
    return bits ^ (bits >> 16u);
}

// Returns an exponential random number, which depends only on the random seed, the step and the row.
fn exponential(row: u32) -> f32 {
    let bits = mixed(mixed(row ^ params.seed.x) + mixed(seeding.step + params.seed.y));
    let chance = min((f32(bits) + 0.5) * 0x1p-32f, 0.9999999);
    // The smallest numbers decide the choice, and the GPU's logarithm is too coarse for them. They get its series
    // instead.
    return select(-log(1.0 - chance), chance * (1.0 + 0.5 * chance), chance < 0.01);
}

fn partner(row: u32) -> u32 {
    return 0u;
}

// Keeps the lesser of the row's stored distance and its `distance` from the newest seed, and offers the row as this
// thread's best. The first step has no newest seed. It uses the distances that the host has given, or else 1 for all.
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
    thread_best = better(thread_best, Choice(bitcast<u32>(key) + 1u, row)); // The key 0 would mean no row.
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
