// Prepares a batch of rows to be the queries of search/screen.wgsl, which then screens the centroids for each.
//
// A row's threshold is its distance from the centroid that its old label names, so that centroid always passes. The
// threshold is widened by the tolerance, so that the centroids which nearly tie with it pass too.
//
// A team of threads takes a row, and the workgroups stride over the rows.

// include kmeans/batch
// include kmeans/distances

@group(0) @binding(1) var<storage> queries: array<vec4f>; // the centroids
@group(0) @binding(2) var<storage> rows: array<Stored>;
@group(0) @binding(3) var<storage> labels: array<u32>;
@group(0) @binding(4) var<storage> row_info: array<vec2u>; // the info of the rows' codes
@group(0) @binding(5) var<storage, read_write> states: array<QueryState>;

fn partner(row: u32) -> u32 {
    return labels[params.first_in_run + row];
}

fn on_distance(row: u32, distance: f32) {
    atomicStore(&states[row].found, 0u);
    states[row].threshold = to_sortable(-with_tolerance(distance * distance));
    states[row].info = row_info[params.first_row + row];
}

@compute @workgroup_size(THREADS)
fn thresholds_main(
    @builtin(local_invocation_index) thread: u32,
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
) {
    row_distances(thread, group.x, groups.x);
}
