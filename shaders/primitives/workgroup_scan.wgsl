// Prefix sums within one workgroup, which the scan, compaction and the sort share. They use no subgroups.
//
// A thread reads and writes GPU memory at the tile's positions thread + i * THREADS, so that neighbouring threads touch
// neighbouring words. In workgroup memory it works on a run of PER_THREAD consecutive positions.

// include primitives/add
// include primitives/tile_size

const SQUADS = 16u; // The threads form SQUADS squads of SQUADS threads.
const SQUAD_WORDS = SQUADS + 1u;

var<workgroup> tile: array<u32, TILE>;
// Each squad has a word for each of its threads, and then its total. They are atomic for the reason that
// common/broadcast.wgsl gives.
var<workgroup> squad_sums: array<atomic<u32>, SQUADS * SQUAD_WORDS>;

// Returns the sum of the values of all earlier threads, and that of all threads. Every thread must call this. It has
// barriers, and needs none before the next call.
fn scan_threads(thread: u32, value: u32) -> vec2u {
    let squad = thread / SQUADS;
    let word = squad * SQUAD_WORDS + thread % SQUADS;
    atomicStore(&squad_sums[word], value);
    workgroupBarrier();

    // Thread s scans the values of squad s.
    if thread < SQUADS {
        var sum = 0u;
        for (var i = 0u; i < SQUADS; i++) { // unrolled
            let next = add(sum, atomicLoad(&squad_sums[thread * SQUAD_WORDS + i]));
            atomicStore(&squad_sums[thread * SQUAD_WORDS + i], sum);
            sum = next;
        }
        atomicStore(&squad_sums[thread * SQUAD_WORDS + SQUADS], sum);
    }
    workgroupBarrier();

    var earlier_squads = 0u;
    var total = 0u;
    for (var i = 0u; i < SQUADS; i++) { // unrolled
        earlier_squads = select(earlier_squads, total, i == squad);
        total = add(total, atomicLoad(&squad_sums[i * SQUAD_WORDS + SQUADS]));
    }
    return vec2u(add(earlier_squads, atomicLoad(&squad_sums[word])), total);
}

// Replaces each word of `tile` with `offset` plus the sum of the words before it, and of itself if `is_inclusive`. Every
// thread must call this. It starts and ends with a barrier.
fn scan_tile(thread: u32, offset: u32, is_inclusive: bool) {
    workgroupBarrier();
    var sums: array<u32, PER_THREAD>;
    var sum = 0u;
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        let next = add(sum, tile[thread * PER_THREAD + i]);
        sums[i] = select(sum, next, is_inclusive);
        sum = next;
    }
    let before_run = add(offset, scan_threads(thread, sum).x);
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        tile[thread * PER_THREAD + i] = add(before_run, sums[i]);
    }
    workgroupBarrier();
}
