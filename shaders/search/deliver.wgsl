// Sends each scored pair to the inbox of either of its rows whose threshold it reaches.
//
// Rows are ordered by threshold, the loosest first, and then by number. Only the earlier row of a pair delivers it.
// A query whose candidates have overflowed delivers nothing, so that it can be searched again.
//
// Grid x is the query, and grid y strides over its candidates.

// include search/inbox

@group(0) @binding(6) var<storage> thresholds: array<u32>; // each row's, as sortable bits
@group(0) @binding(7) var<storage, read_write> has_overflowed: array<u32>; // 0 or 1 for each row

fn send(receiver: u32, row: u32) {
    let place = atomicAdd(&counts[receiver], 1u);
    if place < params.inbox_capacity {
        inboxes[receiver * params.inbox_capacity + place] = row;
    }
}

@compute @workgroup_size(THREADS)
fn deliver_main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
    let query = id.x / THREADS;
    let first = id.y * THREADS + id.x % THREADS;
    let own_row = query_rows[query];
    let count = atomicLoad(&states[query].found);
    if first == 0u {
        has_overflowed[own_row] = u32(count > params.capacity);
    }
    if count > params.capacity {
        return;
    }

    let own_rank = Key(own_row, thresholds[own_row]);
    for (var i = first; i < count; i += groups.y * THREADS) {
        let key = candidates[query * params.capacity + i];
        if key.y < own_rank.y { // A later row's threshold is no looser, so the pair reaches neither.
            continue;
        }
        let row = ~key.x;
        let rank = Key(row, thresholds[row]);
        if at_least(rank, own_rank) {
            send(own_row, row);
            if row != own_row && key.y >= rank.y {
                send(row, own_row);
            }
        }
    }
}
