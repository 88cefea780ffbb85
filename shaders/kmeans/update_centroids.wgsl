// Moves each centroid of a chunk to the mean of its rows, and clears its sums. The centroid of an empty cluster stays
// where it is.
//
// A thread takes a vec4, and the workgroups stride over the centroids.

// include kmeans/cluster

struct Params {
    count: u32, // centroids in the chunk
    width: u32, // vec4s in a centroid
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read_write> centroids: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> clusters: array<Cluster>;
@group(0) @binding(3) var<storage, read_write> low: array<i32>;
@group(0) @binding(4) var<storage, read_write> high: array<i32>;
@group(0) @binding(5) var<storage> totals: array<f32>; // each cluster's total weight, or 1 if it is empty

const WEIGHTED = false; // set by the host
const THREADS = 256u;
const COMPONENTS = 4u;

@compute @workgroup_size(THREADS)
fn update_centroids_main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
    for (var nth = id.x; nth < params.count * params.width; nth += groups.x * THREADS) {
        let cluster = nth / params.width;
        var units: vec4f;
        for (var i = 0u; i < COMPONENTS; i++) { // unrolled
            let at = sum_index(cluster, i, nth % params.width, params.width);
            units[i] = fma(f32(high[at]), 0x1p32f, f32(low[at]));
            low[at] = 0;
            high[at] = 0;
        }
        var total = f32(max(atomicLoad(&clusters[cluster].count), 1u));
        if WEIGHTED {
            total = totals[cluster];
        }
        let mean = units / total;
        centroids[nth] += mean * bitcast<f32>(unit_bits(atomicLoad(&clusters[cluster].radius)));
    }
}
