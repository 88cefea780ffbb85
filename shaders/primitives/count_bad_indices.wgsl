// Counts the last dispatch in the receipt if it has reported a bad index. bad_indices.wgsl describes how.

// include primitives/bad_indices

@compute @workgroup_size(1)
fn count_bad_indices_main() {
    atomicAdd(&receipt[BAD_INDICES], atomicLoad(&receipt[BAD_INDICES]) & 1u);
}
