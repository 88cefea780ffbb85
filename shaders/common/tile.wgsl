// Computes one tile of a matrix product (GEMM): the sums over all columns for each pair of TILE_QUERIES queries and
// TILE_ROWS rows.
//
// Both operands pass through workgroup memory, DEPTH vec4 columns at a time. The next columns are loaded while the
// present ones are multiplied. Each thread keeps QUERIES_EACH x ROWS_EACH sums in registers. RAGGED is true if the
// width is not a multiple of DEPTH.
//
// The including shader declares:
//   queries, rows                  the two arrays
//   DIFFERENCES                    true if the sums are of differences, not of products
//   query_start(i), row_start(i)   where the i-th vector starts; past the last vector, where any valid one does
//   origin_at(column)              what to subtract from both operands
//   prologue(thread, first)        work to do while the first columns are being loaded

// include quantize/$QUANTIZER

const DEPTH = 2u;          // set by the host
const QUERIES_EACH = 8u;   // set by the host
const ROWS_EACH = 8u;      // set by the host
const QUERY_THREADS = 16u; // set by the host
const ROW_THREADS = 16u;   // set by the host
const RAGGED = false;      // set by the host

const THREADS = QUERY_THREADS * ROW_THREADS;
const TILE_QUERIES = QUERIES_EACH * QUERY_THREADS;
const TILE_ROWS = ROWS_EACH * ROW_THREADS;
const PER_LOAD = THREADS / DEPTH; // How many vectors are covered when every thread makes one load
const QUERY_LOADS = (TILE_QUERIES + PER_LOAD - 1u) / PER_LOAD;
const ROW_LOADS = TILE_ROWS / PER_LOAD;
// The pitches are padded so that the stores of eight neighbouring threads fall in different banks.
const QUERY_PITCH = TILE_QUERIES + 8u / DEPTH;
const ROW_PITCH = TILE_ROWS + 8u / DEPTH;

var<workgroup> query_tile: array<Operand, DEPTH * QUERY_PITCH>;
var<workgroup> row_tile: array<Operand, DEPTH * ROW_PITCH>;

alias Sums = array<array<Sum, ROWS_EACH>, QUERIES_EACH>;

// A thread's sums[i][j] is for query my_query(thread, i) and row my_row(thread, j) of the tile. Of four neighbouring
// threads, two share each query and two each row, which halves the time that workgroup memory needs to serve them.
fn my_query(thread: u32, i: u32) -> u32 {
    return thread % 2u + thread / (2u * ROW_THREADS) * 2u + i * QUERY_THREADS;
}

fn my_row(thread: u32, j: u32) -> u32 {
    return thread / 2u % ROW_THREADS + j * ROW_THREADS;
}

// Clamps a column to the last one. `tile_sums` then replaces what it loaded past the end with zeros.
fn column_within(column: u32, width: u32) -> u32 {
    return select(column, min(column, width - 1u), RAGGED);
}

// Returns this thread's sums. `first` holds the tile's first query and first row, and `width` is in vec4s. Every
// thread must call this.
fn tile_sums(thread: u32, first: vec2u, width: u32) -> Sums {
    let load_column = thread % DEPTH;
    let load_line = thread / DEPTH; // The first of the tile's queries, and of its rows, that this thread loads
    var query_starts: array<u32, QUERY_LOADS>;
    var row_starts: array<u32, ROW_LOADS>;
    var next_queries: array<Operand, QUERY_LOADS>;
    var next_rows: array<Stored, ROW_LOADS>;
    for (var i = 0u; i < QUERY_LOADS; i++) { // unrolled
        query_starts[i] = query_start(first.x + load_line + i * PER_LOAD);
        next_queries[i] = queries[query_starts[i] + column_within(load_column, width)];
    }
    for (var i = 0u; i < ROW_LOADS; i++) { // unrolled
        row_starts[i] = row_start(first.y + load_line + i * PER_LOAD);
        next_rows[i] = rows[row_starts[i] + column_within(load_column, width) / OPERANDS_EACH];
    }

    prologue(thread, first);

    var sums = Sums();
    for (var start = 0u; start < width; start += DEPTH) {
        // Store the loaded columns in workgroup memory. A product needs only one of its factors zeroed past the end.
        let origin = origin_at(column_within(start + load_column, width));
        let past = RAGGED && start + load_column >= width;
        for (var i = 0u; i < QUERY_LOADS; i++) { // unrolled
            // The last load may reach past the tile's queries. For the others, the first test is constant and true.
            if (i + 1u) * PER_LOAD <= TILE_QUERIES || load_line + i * PER_LOAD < TILE_QUERIES {
                query_tile[load_column * QUERY_PITCH + load_line + i * PER_LOAD] =
                    select(next_queries[i] - origin, Operand(), past);
            }
        }
        for (var i = 0u; i < ROW_LOADS; i++) { // unrolled
            row_tile[load_column * ROW_PITCH + load_line + i * PER_LOAD] =
                select(operand_at(next_rows[i], start + load_column) - origin, Operand(), past && DIFFERENCES);
        }
        workgroupBarrier();

        // Start loading the next columns.
        if start + DEPTH < width {
            let column = column_within(start + DEPTH + load_column, width);
            for (var i = 0u; i < QUERY_LOADS; i++) { // unrolled
                next_queries[i] = queries[query_starts[i] + column];
            }
            for (var i = 0u; i < ROW_LOADS; i++) { // unrolled
                next_rows[i] = rows[row_starts[i] + column / OPERANDS_EACH];
            }
        }

        // Multiply the stored columns.
        for (var column = 0u; column < DEPTH; column++) { // unrolled
            var q: array<Operand, QUERIES_EACH>;
            for (var i = 0u; i < QUERIES_EACH; i++) { // unrolled
                q[i] = query_tile[column * QUERY_PITCH + my_query(thread, i)];
            }
            for (var j = 0u; j < ROWS_EACH; j++) { // unrolled
                let x = row_tile[column * ROW_PITCH + my_row(thread, j)];
                for (var i = 0u; i < QUERIES_EACH; i++) { // unrolled
                    sums[i][j] = accumulate(sums[i][j], q[i], x);
                }
            }
        }
        workgroupBarrier();
    }
    return sums;
}
