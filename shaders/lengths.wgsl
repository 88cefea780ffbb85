// lengths[i] = the distance of row i from one point, the only vector in `queries`.
//
// A team of threads takes a row, and the workgroups stride over the rows.

struct Params {
    first: u32,
    count: u32,
    width: u32, // vec4s from one row to the next
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> queries: array<vec4f>;
@group(0) @binding(2) var<storage> rows: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> lengths: array<f32>;

const IS_DISTANCE = true;

// include team_sum

@compute @workgroup_size(THREADS)
fn lengths_main(
    @builtin(local_invocation_index) thread: u32,
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
) {
    var step = 0u;
    for (var base = group.x * TEAMS; base < params.count; base += groups.x * TEAMS) {
        let row = params.first + min(base + thread / LANES, params.count - 1u);
        share_part(step, thread, lane_sum(0u, row * params.width, params.width, thread % LANES));
        if thread < TEAMS && base + thread < params.count {
            lengths[params.first + base + thread] = distance_from(team_sum(step, thread));
        }
        step++;
    }
}
