// Screens a sample of each inverted list of a chunk for the queries that probe that list. A dispatch takes either
// the near probes or the far ones.
//
// Grid y is a tile of one list's rows, so a long list has many workgroups. Grid x strides over the tiles
// of that list's queries, which group_by_list.wgsl has collected.

// include common/broadcast
// include search/repeats
// include search/screen_tile

@group(0) @binding(8) var<storage, read_write> list_queries: array<u32>; // see list_queries.wgsl

var<private> my_list: u32;
var<private> my_queries: vec2u; // Where the list's queries start in `list_queries`, and their count
var<private> my_rows: vec2u; // The list's first member, and how many of its members the sample has

fn query_count() -> u32 {
    return my_queries.y;
}

fn query_at(i: u32) -> u32 {
    return list_queries[my_queries.x + 2u * i];
}

fn probe_at(i: u32) -> u32 {
    return list_queries[my_queries.x + 2u * i + 1u];
}

fn row_count() -> u32 {
    return my_rows.y;
}

fn slot_at(i: u32) -> u32 {
    return slot_of_member(my_rows.x + sampled_row(params.sample, i));
}

fn is_repeat(query: u32, i: u32) -> bool {
    return is_repeat_in_list(query, my_rows.x + sampled_row(params.sample, i), my_list, params.kind);
}

// Returns the number of a list's first tile of rows. This formula gives every list enough tiles, and at most two too
// many, without a table.
fn first_tile_of(list_number: u32) -> u32 {
    return list_offsets[list_number] / params.sample.stride / TILE_ROWS + list_number;
}

@compute @workgroup_size(THREADS)
fn screen_lists_main(
    @builtin(local_invocation_index) thread: u32,
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
) {
    let n_list = params.n_list;
    let tile = params.first_tile + group.y;
    // Find the list that this tile belongs to, by binary search.
    var own = 0u;
    for (var step = 1u << firstLeadingBit(n_list); step > 0u; step /= 2u) {
        own += select(0u, step, first_tile_of(min(own + step, n_list)) <= tile);
    }
    if own >= n_list { // The grid also covers slots that a growing chunk has not filled yet.
        return;
    }
    let first_row = (tile - first_tile_of(own)) * TILE_ROWS;
    let sampled = sampled_count(params.sample, list_offsets[own + 1u] - list_offsets[own]);
    if first_row >= sampled {
        return;
    }
    let end = list_queries[end_word(group_of(own, params.kind))];
    // The loop below has barriers, and the broadcast proves to the compiler that all threads have the same count.
    let count = broadcast(thread == 0u, list_queries[count_word(group_of(own, params.kind))]);
    my_list = own;
    my_queries = vec2u(end - 2u * count, count);
    my_rows = vec2u(list_offsets[own], sampled);
    for (var first = group.x * TILE_QUERIES; first < count; first += groups.x * TILE_QUERIES) {
        screen_tile(thread, vec2u(first, first_row));
        workgroupBarrier();
    }
}
