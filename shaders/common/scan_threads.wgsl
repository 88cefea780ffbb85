// A prefix sum over one value from each of a workgroup's 256 threads. It uses no subgroups.
//
// The including shader declares ADDS_FLOATS.

// include common/add

const SQUADS = 16u; // The threads form SQUADS squads of SQUADS threads.
const SQUAD_WORDS = SQUADS + 1u;

// Each squad has a word for each of its threads, and then its total. They are atomic for the reason that
// broadcast.wgsl gives.
var<workgroup> squad_sums: array<atomic<u32>, SQUADS * SQUAD_WORDS>;

// Returns the sum of the values of all earlier threads. Every thread must call this. It has barriers, and needs none
// before the next call.
fn scan_threads(thread: u32, value: u32) -> u32 {
    let squad = thread / SQUADS;
    let word = squad * SQUAD_WORDS + thread % SQUADS;
    atomicStore(&squad_sums[word], value);
    workgroupBarrier();

    // Thread s scans the values of squad s. It loads them all first, so that the loads' latencies overlap.
    if thread < SQUADS {
        var squad_values: array<u32, SQUADS>;
        for (var i = 0u; i < SQUADS; i++) { // unrolled
            squad_values[i] = atomicLoad(&squad_sums[thread * SQUAD_WORDS + i]);
        }
        var sum = 0u;
        for (var i = 0u; i < SQUADS; i++) { // unrolled
            atomicStore(&squad_sums[thread * SQUAD_WORDS + i], sum);
            sum = add(sum, squad_values[i]);
        }
        atomicStore(&squad_sums[thread * SQUAD_WORDS + SQUADS], sum);
    }
    workgroupBarrier();

    var earlier_squads = 0u;
    for (var i = 0u; i < SQUADS; i++) { // unrolled
        let total = atomicLoad(&squad_sums[i * SQUAD_WORDS + SQUADS]);
        earlier_squads = add(earlier_squads, select(0u, total, i < squad));
    }
    return add(earlier_squads, atomicLoad(&squad_sums[word]));
}
