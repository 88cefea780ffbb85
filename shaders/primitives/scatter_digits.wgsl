// Moves each value to its place in the order of the digits, and its position in the original input along with it.
//
// A workgroup takes a tile, and first sorts it in workgroup memory. Values with the same digit are then neighbours, so
// they go to neighbouring words of the output. What it sorts are tags: a tag is a value's digit, followed by the
// value's place in the unsorted tile.

// include primitives/digits
// include primitives/scan_tile

@group(0) @binding(2) var<storage> offsets: array<u32>; // the prefix sums of count_digits.wgsl's counts
@group(0) @binding(3) var<storage> positions: array<u32>;
@group(0) @binding(4) var<storage, read_write> out: array<u32>;
@group(0) @binding(5) var<storage, read_write> out_positions: array<u32>;

const ADDS_FLOATS = false;
const PLACE_BITS = 12u; // Enough for any place in a tile
const PLACE_MASK = (1u << PLACE_BITS) - 1u;

// A tile is sorted by one nibble of the digits at a time. For that, `tile` holds a table of 16-bit counters, with a
// column for each thread. Row r counts the nibble r in its words' low halves, and the nibble r + ROWS in their high
// halves. One more row gets the totals, and gives the runs that are scanned an odd length, like PER_THREAD.
const ROWS = 8u;

// For each digit, what to add to a value's place in the sorted tile to get its place in the output
var<workgroup> displacements: array<atomic<u32>, DIGITS>;

// Adds 1 to a thread's counter for a nibble, and returns what the counter held before.
fn count_nibble(thread: u32, nibble: u32) -> u32 {
    let word = nibble % ROWS * THREADS + thread;
    let shift = nibble / ROWS * 16u;
    let counters = tile[word];
    tile[word] = counters + (1u << shift);
    return (counters >> shift) & 0xffffu;
}

// Sorts the tags in `tile` stably by their nibble at `shift`. It ends with a barrier.
fn sort_by_nibble(thread: u32, shift: u32) {
    var tags: Share;
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        tags[i] = tile[thread * PER_THREAD + i];
    }
    workgroupBarrier();
    for (var row = 0u; row < ROWS; row++) { // unrolled
        tile[row * THREADS + thread] = 0u;
    }
    var places: Share;
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        places[i] = count_nibble(thread, (tags[i] >> shift) % 16u);
    }

    // A tag goes after all tags with a smaller nibble, and after the earlier tags with the same nibble.
    scan_tile(thread, ROWS + 1u, 0u, false);
    let low_total = tile[ROWS * THREADS] << 16u;
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        let nibble = (tags[i] >> shift) % 16u;
        places[i] += ((tile[nibble % ROWS * THREADS + thread] + low_total) >> (nibble / ROWS * 16u)) & 0xffffu;
    }
    workgroupBarrier();
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        tile[places[i]] = tags[i];
    }
    workgroupBarrier();
}

// Returns the original positions of the share that starts at the position `first`.
fn load_positions(first: u32) -> Share {
    var share: Share;
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        share[i] = first + i * THREADS;
        if params.has_positions != 0u && is_present(first, i) {
            share[i] = positions[params.first_position + first + i * THREADS];
        }
    }
    return share;
}

// Puts the threads' shares in `tile`, and returns the words that this thread's tags name. It has barriers.
fn exchange(thread: u32, share: Share, tags: Share) -> Share {
    workgroupBarrier();
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        tile[thread + i * THREADS] = share[i];
    }
    workgroupBarrier();
    var words: Share;
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        words[i] = tile[tags[i] & PLACE_MASK];
    }
    return words;
}

@compute @workgroup_size(THREADS)
fn scatter_digits_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    let first = group.x * TILE + thread;
    let digits = load_digits(first);
    // Thread d looks after the digit d. The next offset tells how often this tile has that digit.
    let entry = thread * params.tile_count + group.x;
    let offset = offsets[entry];
    let digit_count = offsets[min(entry + 1u, DIGITS * params.tile_count - 1u)] - offset;
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        let place = thread + i * THREADS;
        tile[place] = (digits[i] << PLACE_BITS) | place;
    }
    atomicStore(&displacements[thread], offset - scan_threads(thread, digit_count));
    sort_by_nibble(thread, PLACE_BITS);
    sort_by_nibble(thread, PLACE_BITS + 4u);

    var tags: Share;
    var out_places: Share;
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        let place = thread + i * THREADS;
        tags[i] = tile[place];
        out_places[i] = atomicLoad(&displacements[tags[i] >> PLACE_BITS]) + place;
    }

    // The values pass through the tile, so that they are read in order too. Then the positions do the same.
    if params.writes_values != 0u {
        let words = exchange(thread, load_share(first), tags);
        for (var i = 0u; i < PER_THREAD; i++) { // unrolled
            if is_present(first, i) {
                out[params.first_out + out_places[i]] = words[i];
            }
        }
    }
    if params.writes_positions != 0u {
        let words = exchange(thread, load_positions(first), tags);
        for (var i = 0u; i < PER_THREAD; i++) { // unrolled
            if is_present(first, i) {
                out_positions[params.first_out_position + out_places[i]] = words[i];
            }
        }
    }
}
