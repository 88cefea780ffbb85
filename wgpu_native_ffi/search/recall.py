"""Finding the least effort that gives a recall."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._util.checks import whole_number
from ..errors import InputError
from .keys import MAX_ROWS, Keys
from .protocol import Matrix
from .request import SearchRequest
from .rows.table import Table
from .top_k import without_own

HELD_OUT_ROWS = 1000
# Of the hits that may be missed, this share may be lost to quantization, and the rest to unprobed lists.
QUANTIZATION_LOSS = 1 / 4


class Tuning(NamedTuple):
    """The ``nprobe`` that was set, its ``recall`` on so many ``queries``, and that of each one ``tried``."""

    nprobe: int
    recall: float
    queries: int
    tried: dict[int, float]


class QuantizedTuning(NamedTuple):
    """Like `Tuning`. The keys of ``tried`` are pairs of nprobe and rescore."""

    nprobe: int
    rescore: int
    recall: float
    queries: int
    tried: dict[tuple[int, int], float]


class RecallTest:
    """Queries and their exact answers, for a reader of a table that has lists."""

    def __init__(self, table: Table, recall: Any, queries: Any, k: int, seed: int) -> None:
        if not isinstance(recall, numbers.Real) or isinstance(recall, bool) or not 0 < float(recall) <= 1:
            raise InputError(f"recall must be a number above 0 and at most 1, not {recall!r}.")
        self._table, self._wanted, self._rows = table, float(recall), None
        self._n_list = len(table.lists.centroids) if table.lists else 0
        self._k = min(whole_number("k", k, 1), table.ids.count - (queries is None))
        if queries is None:
            present = table.ids.present_rows()
            random = np.random.default_rng([seed, 1])  # Another stream than training's
            self._rows = random.choice(present, min(HELD_OUT_ROWS, len(present)), replace=False)
            self._vectors = table.store.gather(self._rows)
        else:
            self._vectors = table.queries(queries)[0]
        if self._k < 1 or not len(self._vectors):
            raise InputError(
                f"Recall cannot be measured with {len(self._vectors)} queries on {table.ids.count:,} rows."
            )
        self._exact = table.resolve(SearchRequest(table.metric, self._k + (self._rows is not None)))
        # Every strategy gives a pair the same score, so a hit is right if it is as good as the exact k-th.
        self._worst_right = self._top_k(table.brute_force, self._exact)[:, -1:] | MAX_ROWS

    def _top_k(self, search: Callable[[Matrix, SearchRequest], Keys], request: SearchRequest) -> Keys:
        found = search(self._vectors, request)
        return found if self._rows is None else without_own(found, self._rows)

    def _recall(self, nprobe: int, rescore: int, is_adaptive: bool) -> float:
        request = self._exact._replace(nprobe=nprobe, rescore=rescore, is_adaptive=is_adaptive)
        return float(np.mean(self._top_k(self._table.search, request) <= self._worst_right))

    def min_nprobe(self, ceiling: float = 1.0, rescore: int = 0, is_adaptive: bool = False) -> Tuning:
        """Find the least nprobe for this rescoring. ``ceiling`` is its recall with all the lists."""
        tried, too_few, enough = {self._n_list: ceiling}, 0, self._n_list
        while enough - too_few > 1:
            nprobe = min(2 * too_few or 1, (too_few + enough) // 2)
            tried[nprobe] = self._recall(nprobe, rescore, is_adaptive)
            too_few, enough = (too_few, nprobe) if tried[nprobe] >= self._wanted else (nprobe, enough)
        return Tuning(enough, tried[enough], len(self._vectors), dict(sorted(tried.items())))

    def min_effort(self, is_adaptive: bool) -> QuantizedTuning:
        """First the least power of two for rescore that loses little with all the lists; then nprobe."""
        rescore, tried, enough = 1, {}, 1 - QUANTIZATION_LOSS * (1 - self._wanted)
        while True:
            tried[self._n_list, rescore] = ceiling = self._recall(0, rescore, is_adaptive=False)
            if ceiling >= enough or rescore * self._k >= self._table.ids.count:
                break
            rescore *= 2
        if is_adaptive:
            ceiling = self._recall(0, rescore, is_adaptive)
        found = self.min_nprobe(ceiling, rescore, is_adaptive)
        tried |= {(nprobe, rescore): recall for nprobe, recall in found.tried.items()}
        return QuantizedTuning(
            found.nprobe, rescore, found.recall, found.queries, dict(sorted(tried.items()))
        )
