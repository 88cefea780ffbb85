// Screens a sample of a chunk's rows for every query. screen_tile.wgsl does the work, and says what these functions
// mean.
//
// Grid x is the tile of queries, and y the tile of rows.

// include search/screen_tile

fn query_count() -> u32 {
    return params.batch;
}

fn query_at(i: u32) -> u32 {
    return i;
}

fn probe_at(i: u32) -> u32 {
    return 0u;
}

fn row_count() -> u32 {
    return params.sample.size;
}

fn slot_at(i: u32) -> u32 {
    let position = sampled_row(params.sample, i);
    if params.by_members != 0u {
        return slot_of_member(position);
    }
    return position;
}

fn is_repeat(query: u32, i: u32) -> bool {
    return false;
}

@compute @workgroup_size(THREADS)
fn screen_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    screen_tile(thread, vec2u(group.x * TILE_QUERIES, (params.first_tile + group.y) * TILE_ROWS));
}
