// The state of a farthest-first traversal, which chooses the rows at which empty clusters restart: their new seeds. Each
// step chooses one, by running farthest_rows.wgsl and then farthest_choice.wgsl.

const RING = 128u; // How many steps' choices are kept for the host to read

struct Traversal {
    step: u32,
    best: u32,                // the greatest key of this step so far
    chosen: array<u32, RING>, // the row that each step chose, at position step % RING
}

// x is a row's key, and y is the row. This is not a packed key: it is the bits of the row's distance, plus 1. The key 0
// means no row.
alias Choice = vec2u;

var<workgroup> top_key: atomic<u32>;
var<workgroup> top_row: atomic<u32>;

// Returns the choice with the greater key or, if they tie, with the earlier row.
fn better(one: Choice, other: Choice) -> Choice {
    return select(other, one, one.x > other.x || (one.x == other.x && one.y < other.y));
}

// Returns the best of all threads' choices. Every thread must call it.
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
