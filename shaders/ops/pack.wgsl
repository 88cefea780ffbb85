// Copies a block of any matrix into the aligned vectors that tile.wgsl reads. Those are the matrix's rows or, if
// TRANSPOSE, its columns.
//
// A workgroup moves SIDE x SIDE values through workgroup memory, so that neighbouring threads both read and write
// neighbouring values. Grid x is the block of columns, y the block of rows, and z the matrix of a batch.

// include common/metric

struct Params {
    rows: u32,
    columns: u32,
    first_source: u32,  // offsets and pitches are counted in floats
    source_pitch: u32,
    first_packed: u32,
    packed_pitch: u32,
    first_norm: u32,
    source_stride: u32, // the strides go from one matrix of a batch to the next
    packed_stride: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> source: array<f32>;
@group(0) @binding(2) var<storage> norms: array<f32>; // the rows' norms, which cosine divides them by
@group(0) @binding(3) var<storage, read_write> packed: array<f32>;

const TRANSPOSE = false; // set by the host
const SIDE = 32u;
const THREADS = 256u;
const LINES = THREADS / SIDE;
const PER_THREAD = SIDE / LINES;

// The extra column puts the values of each column in different banks.
var<workgroup> square: array<array<f32, SIDE + 1u>, SIDE>;

@compute @workgroup_size(THREADS)
fn pack_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    let corner = group.xy * SIDE;
    let first_source = params.first_source + group.z * params.source_stride;
    let first_packed = params.first_packed + group.z * params.packed_stride;
    let size = vec2u(params.columns, params.rows);
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        let local = vec2u(thread % SIDE, thread / SIDE + i * LINES);
        let at = min(corner + local, size - 1u);
        var value = source[first_source + at.y * params.source_pitch + at.x];
        if METRIC == COSINE {
            value /= cosine_divisor(norms[params.first_norm + at.y]);
        }
        square[local.y][local.x] = value;
    }
    workgroupBarrier();
    for (var i = 0u; i < PER_THREAD; i++) { // unrolled
        let written = vec2u(thread % SIDE, thread / SIDE + i * LINES);
        let local = select(written, written.yx, TRANSPOSE);
        let at = corner + local;
        if all(at < size) {
            let to = select(at, at.yx, TRANSPOSE);
            packed[first_packed + to.y * params.packed_pitch + to.x] = square[local.y][local.x];
        }
    }
}
