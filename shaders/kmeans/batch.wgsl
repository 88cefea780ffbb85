// What the two kernels share that label a batch of rows with the help of a screen.

// include search/key

struct Params {
    first_row: u32,    // where the batch starts in `rows`
    first_in_run: u32, // where it starts in its run, by which `labels` and the list of ambiguous rows count
    row_count: u32,
    width: u32,        // vec4s in a row
    capacity: u32,     // how many candidates each row has memory for
    relative_error: f32,
    absolute_error: f32,
}

@group(0) @binding(0) var<uniform> params: Params;

// Returns the greatest squared distance that nearly ties with this one. assign.wgsl might order such two either way.
fn with_tolerance(squared_distance: f32) -> f32 {
    return fma(squared_distance, 1.0 + 2.0 * params.relative_error, 4.0 * params.absolute_error);
}
