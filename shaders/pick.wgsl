// Makes the leading row of a piece of the rows the newest vector, unless an earlier piece had a better one.
//
// It is one workgroup. The last piece's dispatch ends the step.

// include race
// include stored_f16 if HALF else stored_f32

struct Params {
    first_row: u32,
    leader_count: u32,
    width: u32,
    first_number: u32,
    is_last: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read_write> newest: array<vec4f>;
@group(0) @binding(2) var<storage> rows: array<Stored>;
@group(0) @binding(3) var<storage, read_write> race: Race;
@group(0) @binding(4) var<storage> leaders: array<Runner>;

const THREADS = 256u;

@compute @workgroup_size(THREADS)
fn pick_main(@builtin(local_invocation_index) thread: u32) {
    let to_beat = race.best;
    var own = Runner();
    for (var i = thread; i < params.leader_count; i += THREADS) {
        own = ahead(own, leaders[i]);
    }
    let first = first_in_workgroup(thread, own);
    storageBarrier();
    if first.x > to_beat {
        for (var column = thread; column < params.width; column += THREADS) {
            newest[column] = widened(rows[(params.first_row + first.y) * params.width + column]);
        }
    }
    if thread == 0u {
        if first.x > to_beat {
            race.best = first.x;
            race.picks[race.step % PICKS] = params.first_number + first.y;
        }
        if params.is_last != 0u {
            race.known |= race.placed;
            race.placed = 1u;
            race.step++;
            race.best = 0u;
        }
    }
}
