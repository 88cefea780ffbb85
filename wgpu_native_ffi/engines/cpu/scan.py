"""Top-k for one query. It screens and rescores as screen.py does, in as few NumPy calls as it can.

The rows of many inverted lists fill one array of scores, and what depends on the query alone is a float.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import slices
from ..keys import NO_KEY, unpack
from ..metrics import Metric, divisors, float32_error
from ..protocol import SearchRequest, Vectors
from .dots import dot_error, dots
from .exact import rescore
from .screen import Rows, TopK
from .vectors import Selection, picked

# With more candidates than this beyond 2 k, it pays to screen them again with `TopK`, whose bounds
# are tighter for float16 and far from the origin.
MAX_SPARE = 512
GROUPS_PER_HIT = 16  # So few of the top k share a group. See `_reached_by`.
_LOWEST, _HALF = float(np.finfo(np.float32).min), np.array(0.5, np.float32)


class Scan:
    """``keys`` has the query's top k among the rows that have been added, sorted. ``query`` is 1 x dim."""

    def __init__(self, rows: Rows, query: Vectors, request: SearchRequest) -> None:
        self.keys = np.empty(request.k, np.int64)
        self.keys.fill(request.cutoff)
        self._rows, self._query, self._request = rows, query, request
        self._centred = rows.centred(query)[0]
        wide = self._centred.astype(np.float64)
        self._square = float(wide.dot(wide))
        self._relative = float32_error(len(wide)).relative_error
        self._slope, self._margin = dot_error(rows.store.array, math.sqrt(self._square))
        self._offset = 0.0
        if rows.centre is not None:
            # Centring the rows would take another pass. So the scores include q'.c, and its error.
            self._offset = float(wide.dot(rows.centre))
            self._margin += self._slope * float(np.linalg.norm(rows.centre))

    def add(self, blocks: Sequence[Selection], flags: NDArray[np.bool_] | None) -> None:
        """Screen some blocks of slots. Of all the rows, only those flagged count."""
        rows, request = self._rows, self._request
        numbers = self.candidates(blocks, flags)
        if len(numbers) > 2 * request.k + MAX_SPARE:
            top_k = TopK(rows, self._query, request)
            top_k.keys[0] = self.keys
            for part in slices(len(numbers), rows.block_size):
                top_k.add(rows.store.slots_of(numbers[part]), None, slice(None))
            self.keys = np.sort(top_k.keys[0])
        elif len(numbers):
            which = np.zeros(len(numbers), np.intp)
            found = rescore(self._query, which, rows.store, numbers, rows.norms, request.metric)
            keys = np.concatenate((self.keys, found))
            keys.sort()
            self.keys = keys[: request.k]

    def candidates(self, blocks: Sequence[Selection], flags: NDArray[np.bool_] | None) -> NDArray[Any]:
        """The rows of the blocks that may be in the top k."""
        store, k = self._rows.store, self._request.k
        if len(blocks) == 1:
            norms, numbers = self._rows.norms[blocks[0]], store.rows_at(blocks[0])
        else:
            norms = np.concatenate([self._rows.norms[block] for block in blocks])
            numbers = np.concatenate([store.rows_at(block) for block in blocks])
        if not len(norms):
            return np.empty(0, np.intp)
        scores, errors, margin = self._estimates(blocks, norms)
        if flags is not None:
            np.copyto(scores, -np.inf, where=~flags[numbers])
        upper, threshold = scores + errors, _LOWEST
        if self.keys[-1] != NO_KEY:
            threshold = max(self._kth_score() - margin, threshold)
            if len(places := (upper >= threshold).nonzero()[0]) <= 2 * k:
                return picked(numbers, places)
        if len(scores) > k:  # The lower bounds give a threshold too.
            scores -= errors
            threshold = max(_reached_by(k, scores) - 2 * margin, threshold)
        return picked(numbers, (upper >= threshold).nonzero()[0])

    def _estimates(self, blocks: Sequence[Selection], norms: Vectors) -> tuple[Vectors, Vectors, float]:
        """Each row's score and error bound, and the part of that bound which all rows share.

        A score is a similarity, or (|q'|^2 - squared distance) / 2 + q'.c, for the centre c and q' = q - c.
        """
        metric = self._request.metric
        scores = dots(self._rows.store.array, blocks, self._centred, len(norms))
        if metric is Metric.COSINE:
            norms = norms if norms[norms.argmin()] else divisors(norms)
            scores /= norms
            return scores, self._margin / norms, self._slope
        errors = norms * self._slope
        if metric is Metric.DOT:
            return scores, errors, self._margin
        halves = norms * norms
        halves *= _HALF
        scores -= halves
        halves *= self._relative
        errors += halves
        return scores, errors, self._margin + 0.5 * self._relative * self._square

    def _kth_score(self) -> float:
        """Of the hits so far, in the terms of `_estimates`."""
        metric = self._request.metric
        score = float(unpack(self.keys[-1:], metric)[0][0])
        if not metric.is_distance:
            return score
        square = score * score if metric is Metric.EUCLIDEAN else score
        return 0.5 * (self._square - square) + self._offset


def _reached_by(k: int, values: Vectors) -> float:
    """The k-th largest value, or one a little below it. It may reorder them.

    A partition can take 20 times as long as a maximum, so it gets only the maxima of groups of the values.
    """
    if (depth := len(values) // (GROUPS_PER_HIT * k)) > 1:
        values = np.maximum.reduce(values[: len(values) // depth * depth].reshape(depth, -1))
    values.partition(-k)
    return float(values[-k])
