// Counts the compute passes, and the batches of uploads, that have really run. See gpu/runtime/receipts.py.

struct Counter {
    count: u32,
    uploaded: u32,    // 1, written together with a submission's uploads
    skipped: u32,     // Counted by indirect.wgsl
    bad_indices: u32, // Counted by primitives/bad_indices.wgsl
}

@group(0) @binding(0) var<storage, read_write> counter: Counter;

@compute @workgroup_size(1)
fn receipt_main() {
    counter.count += 1u + counter.uploaded;
    counter.uploaded = 0u;
}
