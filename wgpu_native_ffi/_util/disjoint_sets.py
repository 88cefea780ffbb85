"""A union-find structure that joins many pairs of items at a time."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Items = NDArray[np.intp]


class DisjointSets:
    """Divides the numbers below ``count`` into sets. Each set is a tree, whose *root* is its least item."""

    def __init__(self, count: int) -> None:
        self._parents = np.arange(count)

    def find_roots(self, items: Items) -> Items:
        """Return the root of each item's set."""
        parents = self._parents
        ancestors = parents[items]
        while True:
            # The items skip to their ancestors' parents. Where those are items too, paths halve in each turn.
            higher = parents[ancestors]
            if np.array_equal(higher, ancestors):
                return ancestors
            parents[items] = higher
            ancestors = higher

    def join(self, firsts: Items, seconds: Items) -> None:
        """Join the set of each item of ``firsts`` with that of its partner in ``seconds``."""
        while len(firsts):
            first_roots = self.find_roots(firsts)
            second_roots = self.find_roots(seconds)
            are_apart = first_roots != second_roots
            firsts = np.minimum(first_roots, second_roots)[are_apart]
            seconds = np.maximum(first_roots, second_roots)[are_apart]
            # A root with several partners goes under the least. The next turn joins the others.
            np.minimum.at(self._parents, seconds, firsts)
            self.find_roots(seconds)  # This shortens any long chain that the new links have made.
