// Prefix sums of a tile in workgroup memory, which the scan, compaction and the sort share.
// A thread takes a run of consecutive words. The including shader includes tile.wgsl.

// include common/scan_threads

var<workgroup> tile: array<u32, TILE>;

// Replaces each word of `tile` with `offset` plus the sum of the words before it, and of itself if `is_inclusive`. It
// takes the first THREADS runs of `run` words, which is at most PER_THREAD. Every thread must call this. It starts and
// ends with a barrier.
fn scan_tile(thread: u32, run: u32, offset: u32, is_inclusive: bool) {
    workgroupBarrier();
    var sums: Share;
    var sum = 0u;
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        if i < run {
            let next = add(sum, tile[thread * run + i]);
            sums[i] = select(sum, next, is_inclusive);
            sum = next;
        }
    }
    let before_run = add(offset, scan_threads(thread, sum));
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        if i < run {
            tile[thread * run + i] = add(before_run, sums[i]);
        }
    }
    workgroupBarrier();
}
