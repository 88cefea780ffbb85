// Adds 1 to the bin of `out` that each value names. A workgroup takes PER_GROUP values.
//
// If the bins fit in workgroup memory, each workgroup counts there first, so that few additions meet in `out`. A value
// that names no bin is reported. A negative int32 reads as a large uint32, so it names none.

// include primitives/bad_indices

struct Params {
    first_value: u32,
    count: u32,
    first_out: u32,
    length: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> values: array<u32>;
@group(0) @binding(2) var<storage, read_write> out: array<atomic<u32>>;

const THREADS = 256u;
const LOADS = 8u; // How many loads a thread has in flight, to hide their latency
const MAX_LOCAL_BINS = 2048u;
const PER_GROUP = 8u * MAX_LOCAL_BINS; // Adding the local bins to `out` then costs an eighth of an addition per value.

var<workgroup> local_bins: array<atomic<u32>, MAX_LOCAL_BINS>;

fn count_value(bin: u32) {
    if bin >= params.length {
        report_bad_index();
    } else if params.length <= MAX_LOCAL_BINS {
        atomicAdd(&local_bins[bin], 1u);
    } else {
        atomicAdd(&out[params.first_out + bin], 1u);
    }
}

@compute @workgroup_size(THREADS)
fn bincount_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    let local_length = select(0u, params.length, params.length <= MAX_LOCAL_BINS);
    // All threads run each loop before a barrier equally often. Otherwise FXC refuses that barrier.
    for (var first = 0u; first < local_length; first += THREADS) {
        atomicStore(&local_bins[first + thread], 0u);
    }
    workgroupBarrier();

    let stop = min((group.x + 1u) * PER_GROUP, params.count);
    for (var first = group.x * PER_GROUP; first < stop; first += LOADS * THREADS) {
        var bins: array<u32, LOADS>;
        for (var i = 0u; i < LOADS; i++) { // unrolled
            bins[i] = values[params.first_value + min(first + thread + i * THREADS, stop - 1u)];
        }
        for (var i = 0u; i < LOADS; i++) { // unrolled
            if first + thread + i * THREADS < stop {
                count_value(bins[i]);
            }
        }
    }
    workgroupBarrier();

    for (var bin = thread; bin < local_length; bin += THREADS) {
        let count = atomicLoad(&local_bins[bin]);
        if count > 0u {
            atomicAdd(&out[params.first_out + bin], count);
        }
    }
}
