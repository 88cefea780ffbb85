// The parameters of a kernel that takes a range of labelled rows and a chunk of centroids. The including shader
// declares the array `labels`.

struct Params {
    first_row: u32,
    row_count: u32,
    width: u32,       // vec4s in a row
    first_label: u32, // the label of the chunk's first centroid
    label_count: u32, // centroids in the chunk
}

@group(0) @binding(0) var<uniform> params: Params;

// Returns the position of a row's centroid in the chunk. It is label_count or more if the centroid is in another
// chunk.
fn cluster_of(row: u32) -> u32 {
    return labels[row] - params.first_label;
}
