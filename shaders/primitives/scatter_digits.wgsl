// Moves each value to its place in the order of the digits, and its position in the original input along with it.
//
// A workgroup takes a tile, and first sorts it in workgroup memory. Values with the same digit are then neighbours, so
// they go to neighbouring words of the output. What it sorts are tags: a tag is a value's digit, followed by the
// value's place in the unsorted tile.

// include primitives/digits
// include primitives/workgroup_scan

@group(0) @binding(2) var<storage> offsets: array<u32>; // the prefix sums of count_digits.wgsl's counts
@group(0) @binding(3) var<storage> positions: array<u32>;
@group(0) @binding(4) var<storage, read_write> out: array<u32>;
@group(0) @binding(5) var<storage, read_write> out_positions: array<u32>;

const ADDS_FLOATS = false;
const PLACE_BITS = 12u; // Enough for any place in a tile
const PLACE_MASK = (1u << PLACE_BITS) - 1u;
const TAG_BITS = PLACE_BITS + 8u;

// For each digit, what to add to a value's place in the sorted tile to get its place in the output
var<workgroup> displacements: array<atomic<u32>, DIGITS>;

// Two bits have four values, and each has a counter of 16 bits in a vec2u. This returns a 1 in the counter for `bits`.
fn one_for(bits: u32) -> vec2u {
    let one = 1u << (bits % 2u * 16u);
    return select(vec2u(one, 0u), vec2u(0u, one), bits >= 2u);
}

fn counter_for(counters: vec2u, bits: u32) -> u32 {
    return (select(counters.x, counters.y, bits >= 2u) >> (bits % 2u * 16u)) & 0xffffu;
}

// Sorts the tags in `tile` stably by their two bits from `shift` on. It ends with a barrier.
fn sort_by_two_bits(thread: u32, shift: u32) {
    var tags: array<u32, PER_THREAD>;
    var counts = vec2u(0u);
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        tags[i] = tile[thread * PER_THREAD + i];
        counts += one_for((tags[i] >> shift) % 4u);
    }
    let low = scan_threads(thread, counts.x);
    let high = scan_threads(thread, counts.y);

    // A tag goes after all tags with smaller bits, and after the earlier tags with the same bits.
    let totals = vec2u(low.y, high.y);
    let ones_start = counter_for(totals, 0u);
    let twos_start = ones_start + counter_for(totals, 1u);
    let threes_start = twos_start + counter_for(totals, 2u);
    var places = vec2u(low.x, high.x) + vec2u(ones_start << 16u, twos_start + (threes_start << 16u));
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        let bits = (tags[i] >> shift) % 4u;
        tile[counter_for(places, bits)] = tags[i];
        places += one_for(bits);
    }
    workgroupBarrier();
}

fn original_position(index: u32) -> u32 {
    if params.has_positions != 0u {
        return positions[params.first_position + index];
    }
    return index;
}

@compute @workgroup_size(THREADS)
fn scatter_digits_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    let start = group.x * TILE;
    let count = min(params.count - start, TILE);
    atomicStore(&displacements[thread], offsets[thread * params.tile_count + group.x]);
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        let place = thread + i * THREADS;
        tile[place] = (digit_at(start + place) << PLACE_BITS) | place;
    }
    workgroupBarrier();
    for (var shift = PLACE_BITS; shift < TAG_BITS; shift += 2u) {
        sort_by_two_bits(thread, shift);
    }

    // The first tag with each digit goes to that digit's offset.
    var tags: array<u32, PER_THREAD>;
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        let place = thread + i * THREADS;
        tags[i] = tile[place];
        let digit = tags[i] >> PLACE_BITS;
        if digit != tile[max(place, 1u) - 1u] >> PLACE_BITS {
            atomicSub(&displacements[digit], place);
        }
    }
    workgroupBarrier();
    var out_places: array<u32, PER_THREAD>;
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        out_places[i] = atomicLoad(&displacements[tags[i] >> PLACE_BITS]) + thread + i * THREADS;
    }

    // The values pass through the tile, so that they are read in order too. Then the positions do the same.
    if params.writes_values != 0u {
        for (var i = 0u; i < PER_THREAD; i++) { // unrolled
            tile[thread + i * THREADS] = bits_at(start + min(thread + i * THREADS, count - 1u));
        }
        workgroupBarrier();
        for (var i = 0u; i < PER_THREAD; i++) { // unrolled
            if thread + i * THREADS < count {
                out[params.first_out + out_places[i]] = tile[tags[i] & PLACE_MASK];
            }
        }
        workgroupBarrier();
    }
    if params.writes_positions != 0u {
        for (var i = 0u; i < PER_THREAD; i++) { // unrolled
            tile[thread + i * THREADS] = original_position(start + min(thread + i * THREADS, count - 1u));
        }
        workgroupBarrier();
        for (var i = 0u; i < PER_THREAD; i++) { // unrolled
            if thread + i * THREADS < count {
                out_positions[params.first_out_position + out_places[i]] = tile[tags[i] & PLACE_MASK];
            }
        }
    }
}
