// Screens a sample of each list of a chunk for the queries that probe that list.
//
// Grid y is a tile of one list's rows, so a long list has many workgroups. Grid x strides over the tiles
// of that list's queries, which group.wgsl has collected.

// include screening

@group(0) @binding(8) var<storage, read_write> probers: array<u32>; // see group.wgsl

var<workgroup> shared_probers: vec2u;
var<private> my_probers: vec2u; // the first, and how many
var<private> my_rows: vec2u;    // the first slot, and how many the sample has

fn query_count() -> u32 {
    return my_probers.y;
}

fn query_at(i: u32) -> u32 {
    return probers[my_probers.x + i];
}

fn row_count() -> u32 {
    return my_rows.y;
}

fn slot_at(i: u32) -> u32 {
    return my_rows.x + sampled_row(params.sample, i);
}

// Numbered like this, every list has enough tiles and at most two too many, and no table is needed.
fn first_tile_of(list_number: u32) -> u32 {
    return directory[list_number] / params.sample.stride / TILE_ROWS + list_number;
}

@compute @workgroup_size(THREADS)
fn screen_lists_main(
    @builtin(local_invocation_index) thread: u32,
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
) {
    let n_list = params.first_number - 1u;
    let tile = params.first_tile + group.y;
    var own = 0u;
    for (var step = 1u << firstLeadingBit(n_list); step > 0u; step /= 2u) {
        own += select(0u, step, first_tile_of(min(own + step, n_list)) <= tile);
    }
    let first_row = (tile - first_tile_of(own)) * TILE_ROWS;
    let sampled = sampled_count(params.sample, directory[own + 1u] - directory[own]);
    if first_row >= sampled {
        return;
    }
    if thread == 0u {
        let count = probers[1u + own];
        shared_probers = vec2u(1u + 2u * n_list + probers[1u + n_list + own] - count, count);
    }
    let asking = workgroupUniformLoad(&shared_probers);
    my_probers = asking;
    my_rows = vec2u(directory[own], sampled);
    for (var first = group.x * TILE_QUERIES; first < asking.y; first += groups.x * TILE_QUERIES) {
        screen_tile(thread, vec2u(first, first_row));
        workgroupBarrier();
    }
}
