"""Devices, memory, buffers, kernels and sequences. This floor knows nothing of search."""
