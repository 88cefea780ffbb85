// Choosing rows one at a time, each far from those before it. race.wgsl and pick.wgsl make one step.

const PICKS = 128u;

struct Race {
    known: u32,  // 1 if `distances` holds each row's distance from the vectors before the newest
    placed: u32, // 1 if there is a newest vector
    step: u32,
    best: u32,   // the greatest key of this step so far
    picks: array<u32, PICKS>, // the row of each step, in a ring
}

// A key, and the row that has it
alias Runner = vec2u;

var<workgroup> top_key: atomic<u32>;
var<workgroup> top_row: atomic<u32>;

fn ahead(one: Runner, other: Runner) -> Runner {
    return select(other, one, one.x > other.x || (one.x == other.x && one.y < other.y));
}

fn first_in_workgroup(thread: u32, own: Runner) -> Runner {
    if thread == 0u {
        atomicStore(&top_key, 0u);
        atomicStore(&top_row, 0xffffffffu);
    }
    workgroupBarrier();
    if own.x > 0u {
        atomicMax(&top_key, own.x);
    }
    workgroupBarrier();
    if own.x == atomicLoad(&top_key) {
        atomicMin(&top_row, own.y);
    }
    workgroupBarrier();
    return Runner(atomicLoad(&top_key), atomicLoad(&top_row));
}
