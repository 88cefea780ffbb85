// One level of a reduction, which sum.wgsl and extreme.wgsl share.
//
// The input has the shape (outer, length, inner), and is reduced along its middle axis. That axis is cut into pieces,
// and each piece gives one partial result. So the output has the shape (outer, pieces, inner), and the host reduces it
// again until one piece is left. A team of params.lanes threads takes a piece. The order of the operations depends on
// the shape alone, so a float sum has the same bits on every run.
//
// The including shader declares:
//   Partial                       a partial result, whose zero value stands for no values
//   partial_at(index, position)   the Partial of one value, given its index in the input and its position along the axis
//   combine(a, b)                 the Partial of both
//   store(index, partial)         writes a piece's result

// include primitives/values

struct Params {
    first_value: u32,
    length: u32,
    inner: u32,
    piece: u32,          // values in a piece; the last one may have fewer
    pieces: u32,
    out_count: u32,      // outer x pieces x inner
    lanes: u32,          // a power of two
    first_out: u32,
    first_position: u32, // this and the next two are for extreme.wgsl
    has_positions: u32,
    is_min: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> values: array<u32>;
@group(0) @binding(2) var<storage, read_write> out: array<u32>;

const THREADS = 256u;
const HALVINGS = 8u; // log2(THREADS)
const LOADS = 8u;    // How many loads a thread has in flight, to hide their latency

var<workgroup> partials: array<Partial, THREADS>;

// Reduces one lane's share of the piece for an index of the output.
fn reduce_lane(index: u32, lane: u32) -> Partial {
    let column = index % params.inner;
    let start = index / params.inner % params.pieces * params.piece;
    let stop = min(start + params.piece, params.length);
    let first_row = index / params.inner / params.pieces * params.length;

    var total = Partial();
    // All threads run this loop equally often. Otherwise FXC refuses the barriers that follow it.
    for (var done = 0u; done < params.piece; done += LOADS * params.lanes) {
        var block = Partial();
        for (var i = 0u; i < LOADS; i++) { // unrolled
            let wanted = start + done + i * params.lanes + lane;
            let position = min(wanted, stop - 1u);
            let partial = partial_at((first_row + position) * params.inner + column, position);
            block = combine(block, select(Partial(), partial, wanted == position));
        }
        total = combine(total, block);
    }
    return total;
}

fn reduce(thread: u32, group: u32) {
    // Neighbouring threads should read neighbouring values. Along the last axis, they are the lanes of one team. Along
    // another axis, they belong to the teams of neighbouring columns.
    let teams = THREADS / params.lanes;
    let is_last_axis = params.inner == 1u;
    let team = select(thread % teams, thread / params.lanes, is_last_axis);
    let lane = select(thread / teams, thread % params.lanes, is_last_axis);
    let lane_stride = select(teams, 1u, is_last_axis);

    let index = group * teams + team;
    var total = reduce_lane(min(index, params.out_count - 1u), lane);
    for (var i = 0u; i < HALVINGS; i++) { // unrolled
        let half = params.lanes >> (i + 1u);
        if lane >= half && lane < 2u * half {
            partials[thread] = total;
        }
        workgroupBarrier();
        if lane < half {
            total = combine(total, partials[thread + half * lane_stride]);
        }
    }
    if lane == 0u && index < params.out_count {
        store(index, total);
    }
}
