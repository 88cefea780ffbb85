// The scratch memory with which a run of rows is labelled. assign.wgsl explains its terms.

// What is carried from one range of centroids to the next for the i-th row that a dispatch labels
struct RowState {
    best: u32,   // the bits of the least cost
    second: u32, // the bits of the next least
    margin: f32, // how far the best centroid's true cost may be above its bound
    listed: u32, // not about this row: the number of the i-th row that is to be labelled from differences
}

struct Progress {
    listed_count: atomic<u32>,
    rows: array<RowState>,
}
