// Adds each row's difference from its centroid to its cluster's sums, for one chunk of centroids. cluster.wgsl
// describes the fixed-point sums. If WEIGHTED, each difference is first multiplied by the row's weight, which is at
// most 1.
//
// A thread takes a vec4, and the workgroups stride over the rows.

// include kmeans/cluster
// include kmeans/labelled
// include common/stored_f16 if HALF else common/stored_f32

@group(0) @binding(1) var<storage> centroids: array<vec4f>;
@group(0) @binding(2) var<storage> rows: array<Stored>;
@group(0) @binding(3) var<storage> labels: array<u32>;
@group(0) @binding(4) var<storage, read_write> clusters: array<Cluster>;
@group(0) @binding(5) var<storage, read_write> low: array<atomic<i32>>;
@group(0) @binding(6) var<storage, read_write> high: array<atomic<i32>>;
@group(0) @binding(7) var<storage> weights: array<f32>;

const WEIGHTED = false; // set by the host
const THREADS = 256u;
const COMPONENTS = 4u;

@compute @workgroup_size(THREADS)
fn accumulate_main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
    for (var nth = id.x; nth < params.row_count * params.width; nth += groups.x * THREADS) {
        let cluster = cluster_of(nth / params.width);
        let column = nth % params.width;
        if cluster >= params.label_count {
            continue;
        }
        let row = widened(rows[params.first_row * params.width + nth]);
        // The unit is a power of two, so negating its exponent gives its reciprocal.
        let per_unit = bitcast<f32>((254u << 23u) - unit_bits(atomicLoad(&clusters[cluster].radius)));
        var scaled = (row - centroids[cluster * params.width + column]) * per_unit;
        if WEIGHTED {
            scaled *= weights[nth / params.width];
        }
        let units = vec4i(round(scaled));
        var before: vec4i;
        for (var i = 0u; i < COMPONENTS; i++) { // unrolled
            before[i] = atomicAdd(&low[sum_index(cluster, i, column, params.width)], units[i]);
        }
        // A signed addition has wrapped if the result's sign differs from both operands' signs.
        let after = bitcast<vec4i>(bitcast<vec4u>(before) + bitcast<vec4u>(units));
        let wrapped = ((before ^ after) & (units ^ after)) < vec4i();
        for (var i = 0u; i < COMPONENTS; i++) { // unrolled
            if wrapped[i] {
                atomicAdd(&high[sum_index(cluster, i, column, params.width)], sign(units[i]));
            }
        }
    }
}
