// A piece of the rows, and a chunk of centroids. The including shader declares the array `labels`.

struct Params {
    first_row: u32,
    row_count: u32,
    width: u32,
    first_label: u32,
    label_count: u32,
}

@group(0) @binding(0) var<uniform> params: Params;

// Which of the chunk's centroids a row belongs to. It is label_count or more if that is in another chunk.
fn cluster_of(row: u32) -> u32 {
    return labels[row] - params.first_label;
}
