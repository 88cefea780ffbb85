"""Read WGSL text to learn what a module declares, and lay out host values as its types require.

wgpu-native's reflection calls are stubs, so this package parses the text itself. Nothing in it calls native
code.
"""
