"""Rows on the GPU, and what is derived from them: norms and codes."""
