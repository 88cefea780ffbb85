// Computes a block of pairwise scores over one slice of the columns, and adds it to the earlier slices' sums in
// `out`.
//
// Both operands come from pack.wgsl. Distances are summed from differences, so nothing cancels. Grid x is the tile of
// queries, y the tile of rows, and z the matrix of a batch.

// include common/metric
// include common/root
// include common/tile

struct Params {
    first_query: u32,
    query_count: u32,
    row_count: u32,
    width: u32,     // vec4s in a packed vector
    first_out: u32, // where the first query's first score goes
    out_pitch: u32, // floats from one query's scores to the next query's
    is_first: u32,  // 1 for the first slice
    is_last: u32,   // 1 for the last slice
    infinity: u32,  // the bits of infinity; were it a constant, fast math could fold the test for it to false
    // The strides go from one matrix of a batch to the next. The first two count vectors, and the last counts floats.
    query_stride: u32,
    row_stride: u32,
    out_stride: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> queries: array<vec4f>;
@group(0) @binding(2) var<storage> rows: array<Stored>;
@group(0) @binding(3) var<storage, read_write> out: array<f32>;

const DIFFERENCES = IS_DISTANCE;

var<private> matrix_number: u32;

fn query_start(query: u32) -> u32 {
    let first = params.first_query + matrix_number * params.query_stride;
    return (first + min(query, params.query_count - 1u)) * params.width;
}

fn row_start(row: u32) -> u32 {
    return (matrix_number * params.row_stride + min(row, params.row_count - 1u)) * params.width;
}

fn origin_at(column: u32) -> Operand {
    return Operand();
}

fn prologue(thread: u32, first: vec2u) {}

// Turns a complete sum into the metric's score. An infinite or NaN sum keeps its bits, because WGSL does not define
// clamp and sqrt for those.
fn finished(sum: f32) -> f32 {
    if METRIC != EUCLIDEAN && METRIC != COSINE {
        return sum;
    }
    let bits = bitcast<u32>(sum);
    let score = select(clamp(sum, -1.0, 1.0), root(sum), METRIC == EUCLIDEAN);
    return bitcast<f32>(select(bitcast<u32>(score), bits, (bits & params.infinity) == params.infinity));
}

@compute @workgroup_size(THREADS)
fn gemm_main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u) {
    matrix_number = group.z;
    let first = group.xy * vec2u(TILE_QUERIES, TILE_ROWS);
    let sums = tile_sums(thread, first, params.width);
    for (var i = 0u; i < QUERIES_EACH; i++) { // unrolled
        let query = min(first.x + my_query(thread, i), params.query_count - 1u);
        let line = params.first_out + group.z * params.out_stride + query * params.out_pitch;
        var totals = sums[i];
        if params.is_first == 0u {
            for (var j = 0u; j < ROWS_EACH; j++) { // unrolled
                totals[j] += out[line + min(first.y + my_row(thread, j), params.row_count - 1u)];
            }
        }
        for (var j = 0u; j < ROWS_EACH; j++) { // unrolled
            let row = first.y + my_row(thread, j);
            if first.x + my_query(thread, i) < params.query_count && row < params.row_count {
                out[line + row] = select(totals[j], finished(totals[j]), params.is_last != 0u);
            }
        }
    }
}
