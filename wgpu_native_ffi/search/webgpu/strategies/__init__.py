"""The ways to search rows on the GPU. The planner picks one for each search."""
