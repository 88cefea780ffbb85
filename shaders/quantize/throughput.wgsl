// Runs only a quantizer's multiply-adds, so that the host can time them. A thread calls `accumulate` `turns` x CHAINS
// times.

// include common/metric
// include quantize/$QUANTIZER

struct Params {
    turns: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read_write> out: array<Sum>;

const DIFFERENCES = false;
const CHAINS = 16u; // Independent sums, so that no multiply-add waits for the previous one

@compute @workgroup_size(256)
fn throughput_main(@builtin(local_invocation_index) thread: u32) {
    var sums: array<Sum, CHAINS>;
    var rows: array<Operand, CHAINS>;
    for (var i = 0u; i < CHAINS; i++) { // unrolled
        rows[i] = Operand(vec4u(1u, 2u, 3u, 4u) * (thread + i));
    }
    var query = rows[0];
    for (var turn = 0u; turn < params.turns; turn++) {
        query += rows[1];
        for (var i = 0u; i < CHAINS; i++) { // unrolled
            sums[i] = accumulate(sums[i], query, rows[i]);
        }
    }
    var total = Sum();
    for (var i = 0u; i < CHAINS; i++) { // unrolled
        total += sums[i];
    }
    out[thread] = total;
}
