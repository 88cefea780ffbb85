"""Searching rows on the GPU. The planner picks a strategy, and an executor runs its plan."""
