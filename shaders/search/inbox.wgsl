// Declares what deliver.wgsl and open_inboxes.wgsl share. search/webgpu/sweep.py explains the method.
//
// The queries are rows of the store. Each row has an inbox, which collects the rows that reach its threshold.

// include search/key

struct Params {
    capacity: u32,       // how many candidates each query has memory for
    inbox_capacity: u32, // how many rows each inbox has memory for
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> query_rows: array<u32>; // the row that each query is
@group(0) @binding(2) var<storage, read_write> states: array<QueryState>;
@group(0) @binding(3) var<storage, read_write> candidates: array<Key>;
@group(0) @binding(4) var<storage, read_write> counts: array<atomic<u32>>; // how many rows each inbox has been sent
@group(0) @binding(5) var<storage, read_write> inboxes: array<u32>;

const THREADS = 256u;
