"""k-means on the GPU."""
