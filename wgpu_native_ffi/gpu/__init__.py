"""Devices, memory, buffers, textures, kernels and sequences. This layer knows nothing of search."""
