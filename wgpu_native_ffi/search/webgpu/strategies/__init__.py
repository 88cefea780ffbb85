"""The ways to search rows on the GPU. The planner picks one for each search.

They all give the same bits, because one kernel, shaders/search/score.wgsl, computes every score that is
reported. They differ in which rows that kernel has to see. docs/architecture.md has a table of them.
"""
