"""The guarded paths to wgpu-native: each allocation, write, submission and readback takes one of them."""
