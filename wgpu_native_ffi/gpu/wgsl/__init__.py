"""What a WGSL module declares. The library's reflection calls are stubs, so the text is read here.

Nothing in this package calls the library.
"""
