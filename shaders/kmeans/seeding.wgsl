// k-means++ sampling, a row at a time. seed_distances.wgsl and seed_choose.wgsl make one step.

const RING = 128u;

struct Seeding {
    has_distances: u32, // 1 if `distances` has each row's distance from the seeds before the newest
    has_newest: u32,
    step: u32,
    best: u32,          // the greatest key of this step so far
    chosen: array<u32, RING>, // the row of each step, in a ring
}

// A key, and the row that has it
alias Choice = vec2u;

var<workgroup> top_key: atomic<u32>;
var<workgroup> top_row: atomic<u32>;

fn better(one: Choice, other: Choice) -> Choice {
    return select(other, one, one.x > other.x || (one.x == other.x && one.y < other.y));
}

fn workgroup_best(thread: u32, own: Choice) -> Choice {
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
    return Choice(atomicLoad(&top_key), atomicLoad(&top_row));
}
