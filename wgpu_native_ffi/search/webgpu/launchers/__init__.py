"""One typed launcher for each shader.

A launcher runs nothing. It adds the shader's dispatches to a `Steps`, with an estimate of each one's work in
multiply-adds, and cuts work that would not fit one submission into several dispatches.
"""
