// Merges a query's list into its best k, which stay in no particular order, and tightens its bound.
//
// One workgroup takes one query. It finds the k-th best entry by radix selection, a byte at a time from
// the top, so any k and any number of ties cost the same few passes. A query whose list has overflowed
// gets an entry better than any hit, which tells the host to search for it another way.
//
// A thin sample is unlikely to hold more than a few of the final k. So it may keep only that few, and their
// worst is a guess at the bound. The guess has held if k rows reach it in the end; otherwise the host is told.

// include entry

struct Params {
    k: u32,
    capacity: u32,
    count: u32,       // entries in every list; 0 if each state has its own count
    most_listed: u32, // a longer list has overflowed
    keep: u32,        // k, or fewer for a guess
    is_last: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read_write> list: array<Entry>;
@group(0) @binding(2) var<storage, read_write> states: array<State>;
@group(0) @binding(3) var<storage, read_write> best: array<Entry>; // in the host's form

const THREADS = 256u; // one for each value of a byte
const RUN = 16u;      // the histogram is summed in RUN runs of RUN values

var<workgroup> histogram: array<atomic<u32>, THREADS>;
var<workgroup> run_totals: array<u32, RUN>;
var<workgroup> broadcast: vec3u;
var<workgroup> written: atomic<u32>;
var<workgroup> least: atomic<u32>;
var<workgroup> short_of_guess: atomic<u32>;

// The best so far and the list, as one array.
fn entry_at(query: u32, kept: u32, i: u32) -> Entry {
    if i < kept {
        return converted(best[query * params.k + i]);
    }
    return list[query * params.capacity + i - kept];
}

// How many counted entries have a byte above this thread's.
fn count_above(thread: u32) -> u32 {
    if thread < RUN {
        var total = 0u;
        for (var i = 0u; i < RUN; i++) { // unrolled
            total += atomicLoad(&histogram[thread * RUN + (i + thread) % RUN]);
        }
        run_totals[thread] = total;
    }
    workgroupBarrier();
    let run = thread / RUN;
    var above = 0u;
    for (var i = 0u; i < RUN; i++) { // unrolled
        above += select(0u, run_totals[i], i > run);
        above += select(0u, atomicLoad(&histogram[run * RUN + i]), i > thread % RUN);
    }
    return above;
}

// A value that exactly `keep` of the entries reach. There are more, and no two are equal.
fn threshold(query: u32, kept: u32, total: u32, thread: u32) -> Entry {
    var prefix = Entry();
    var known = Entry();
    var wanted = params.keep; // of the entries that start with the prefix
    for (var digit = 0u; digit < 8u; digit++) {
        let word = select(Entry(1u, 0u), Entry(0u, 1u), digit < 4u);
        let shift = 24u - 8u * (digit % 4u);
        atomicStore(&histogram[thread], 0u);
        workgroupBarrier();
        for (var i = thread; i < total; i += THREADS) {
            let entry = entry_at(query, kept, i);
            if all((entry & known) == prefix) {
                atomicAdd(&histogram[(dot(entry, word) >> shift) & 0xffu], 1u);
            }
        }
        workgroupBarrier();
        let above = count_above(thread);
        let here = atomicLoad(&histogram[thread]);
        if above < wanted && wanted <= above + here {
            broadcast = vec3u(thread, wanted - above, here);
        }
        let found = workgroupUniformLoad(&broadcast);
        prefix |= word * (found.x << shift);
        known |= word * (0xffu << shift);
        wanted = found.y;
        if wanted == found.z {
            break;
        }
    }
    return prefix;
}

fn give_up(query: u32) {
    states[query].bound = OVERFLOWED;
    best[query * params.k] = converted(~Entry());
}

@compute @workgroup_size(THREADS)
fn select_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    let query = group.x;
    if thread == 0u {
        let listed = params.count + atomicExchange(&states[query].listed, 0u);
        atomicStore(&states[query].staged, 0u);
        let has_failed = listed > params.most_listed || states[query].bound == OVERFLOWED;
        if has_failed {
            give_up(query);
        }
        broadcast = vec3u(states[query].kept, listed, u32(has_failed));
        atomicStore(&written, 0u);
        atomicStore(&short_of_guess, 0u);
        atomicStore(&least, 0xffffffffu);
    }
    let counts = workgroupUniformLoad(&broadcast);
    let kept = counts.x;
    let total = kept + counts.y;
    if counts.z != 0u || (counts.y == 0u && params.is_last == 0u) {
        return;
    }
    if params.is_last != 0u {
        for (var i = total + thread; i < params.k; i += THREADS) {
            best[query * params.k + i] = converted(Entry());
        }
    }

    let guess = states[query].guess;
    var cut = Entry();
    if total > params.keep {
        cut = threshold(query, kept, total, thread);
    }

    // In place: a step writes only to slots that this step or an earlier one has read.
    for (var base = 0u; base < total; base += THREADS) {
        let entry = entry_at(query, kept, min(base + thread, total - 1u));
        if base < kept {
            storageBarrier();
        }
        if base + thread < total && at_least(entry, cut) {
            best[query * params.k + atomicAdd(&written, 1u)] = converted(entry);
            atomicMin(&least, entry.y);
            if !at_least(entry, guess) {
                atomicStore(&short_of_guess, 1u);
            }
        }
    }
    storageBarrier();
    workgroupBarrier();
    if thread == 0u {
        let worst = select(0u, atomicLoad(&least), total >= params.keep);
        // All that has been dropped, or will be, is below this.
        let reached = Entry(select(0u, cut.x, cut.y == worst), worst);
        if params.keep < params.k && worst >= states[query].bound && at_least(reached, guess) {
            states[query].guess = reached;
        }
        states[query].kept = min(total, params.keep);
        states[query].bound = max(states[query].bound, worst);
        if params.is_last != 0u && guess.y > 0u && (total < params.k || atomicLoad(&short_of_guess) != 0u) {
            give_up(query);
        }
    }
}
