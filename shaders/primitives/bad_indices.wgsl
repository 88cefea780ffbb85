// Reports an index that is out of range, so that the host's next read or wait raises. See gpu/runtime/receipts.py.
//
// Any number of threads may set the lowest bit of the receipt's word. count_bad_indices.wgsl then rounds the word up to an
// even number. So it grows by 2 for each call with bad indices, however many it has, and does not wrap.

@group(0) @binding(7) var<storage, read_write> receipt: array<atomic<u32>, 4>;

const BAD_INDICES = 3u; // The position of `bad_indices` in runtime/receipt.wgsl's Counter

fn report_bad_index() {
    atomicOr(&receipt[BAD_INDICES], 1u);
}
