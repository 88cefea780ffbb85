"""Run compute shaders on a GPU: devices, buffers, textures, kernels and sequences.

The modules here hold the public classes and check their arguments. ``wgsl/`` reads shader text, and
``runtime/`` makes the native calls. This layer knows nothing of search.
"""
