// Computes each row's distance from its centroid, and each cluster's count and radius, for one chunk of centroids.
//
// A team of threads takes a row, and the workgroups stride over the rows.

// include kmeans/cluster
// include kmeans/labelled
// include kmeans/distances

@group(0) @binding(1) var<storage> queries: array<vec4f>; // the centroids
@group(0) @binding(2) var<storage> rows: array<Stored>;
@group(0) @binding(3) var<storage> labels: array<u32>;
@group(0) @binding(4) var<storage, read_write> clusters: array<Cluster>;
@group(0) @binding(5) var<storage, read_write> distances: array<f32>;
@group(0) @binding(6) var<storage, read_write> filled: atomic<u32>; // how many clusters have a row

fn partner(row: u32) -> u32 {
    let cluster = cluster_of(row);
    return select(NO_PARTNER, cluster, cluster < params.label_count);
}

fn on_distance(row: u32, distance: f32) {
    let cluster = partner(row);
    distances[params.first_row + row] = distance;
    atomicMax(&clusters[cluster].radius, bitcast<u32>(distance));
    if atomicAdd(&clusters[cluster].count, 1u) == 0u {
        atomicAdd(&filled, 1u);
    }
}

@compute @workgroup_size(THREADS)
fn cluster_stats_main(
    @builtin(local_invocation_index) thread: u32,
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
) {
    row_distances(thread, group.x, groups.x);
}
