// Makes the rows in each query's inbox its candidates, for score.wgsl. One workgroup takes one query.
//
// The candidates have the inbox's capacity, so top_k.wgsl reports a query whose inbox has overflowed.

// include search/inbox

@compute @workgroup_size(THREADS)
fn open_inboxes_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    let query = group.x;
    let row = query_rows[query];
    let count = atomicLoad(&counts[row]);
    if thread == 0u {
        atomicStore(&states[query].found, count);
    }
    for (var i = thread; i < min(count, params.inbox_capacity); i += THREADS) {
        candidates[query * params.capacity + i] = Key(~inboxes[row * params.inbox_capacity + i], 0u);
    }
}
