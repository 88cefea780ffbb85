"""The work of `tune`: measuring an index's recall, and finding the cheapest settings that reach a target.

Recall is the share of the exact top k that a search finds, averaged over the queries.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._util.checks import checked_int
from ..errors import InputError
from .graph import drop_self_hits
from .keys import MAX_ROWS, Keys
from .protocol import Matrix
from .request import SearchRequest
from .rows.table import Table

# How many of the index's own rows serve as queries if the user gives none.
SAMPLE_QUERIES = 1000
# Of the hits that the target recall allows to be missed, this share may be lost to quantization. The rest may
# be lost in lists that are not probed.
QUANTIZATION_LOSS_SHARE = 1 / 4
# The nprobe with which a `SearchRequest` probes all the lists.
ALL_LISTS = 0


class Tuning(NamedTuple):
    """The result of `IvfIndex.tune`.

    ``nprobe`` is the value that was set, and ``recall`` the recall that was measured with it. ``queries`` is
    the number of queries in the measurement. ``tried`` maps each nprobe that was tried to its recall.
    """

    nprobe: int
    recall: float
    queries: int
    tried: dict[int, float]


class QuantizedTuning(NamedTuple):
    """The result of `QuantizedIndex.tune`.

    ``nprobe`` and ``rescore`` are the values that were set, and ``recall`` is the recall that was measured
    with them. ``queries`` is the number of queries in the measurement. ``tried`` maps each pair of
    ``(nprobe, rescore)`` that was tried to its recall.
    """

    nprobe: int
    rescore: int
    recall: float
    queries: int
    tried: dict[tuple[int, int], float]


class RecallTest:
    """Test queries with their exact answers, against which a table's approximate searches are measured.

    The table must have inverted lists. Create and use the test inside one `Table.read`.
    """

    def __init__(self, table: Table, recall: Any, queries: Any, k: int, seed: int) -> None:
        """Check the arguments of `tune`, and find the exact answers.

        If ``queries`` is None, ``seed`` picks a sample of the table's rows as queries. Each of those is then
        left out of its own answer.
        """
        if not isinstance(recall, numbers.Real) or isinstance(recall, bool) or not 0 < float(recall) <= 1:
            raise InputError(f"recall must be a number above 0 and at most 1, not {recall!r}.")
        self._table = table
        self._target_recall = float(recall)
        self._n_list = len(table.lists.centroids) if table.lists else 0
        self_hits = 1 if queries is None else 0
        self._k = min(checked_int("k", k, 1), table.ids.count - self_hits)

        self._query_rows = None  # The rows that the queries were taken from, if they were
        if queries is None:
            present = table.ids.present_rows()
            random = np.random.default_rng([seed, 1])  # The 1 makes this stream differ from the training's.
            self._query_rows = random.choice(present, min(SAMPLE_QUERIES, len(present)), replace=False)
            self._queries = table.store.gather(self._query_rows)
        else:
            self._queries = table.check_queries(queries)[0]
        if self._k < 1 or not len(self._queries):
            raise InputError(
                f"Recall cannot be measured with {len(self._queries)} queries on {table.ids.count:,} rows."
            )

        self._exact_request = table.resolve(SearchRequest(table.metric, self._k + self_hits))
        exact_keys = self._find_top_k(table.brute_force, self._exact_request)
        # Every strategy gives a query and a row the same score, so a hit is correct if it scores as well as
        # the exact k-th hit. Setting all the row bits of that key makes ties count as correct.
        self._worst_correct_keys = exact_keys[:, -1:] | MAX_ROWS

    def _find_top_k(self, search: Callable[[Matrix, SearchRequest], Keys], request: SearchRequest) -> Keys:
        """Run ``search`` on the test queries, and drop the hits in which a sampled row found itself."""
        hit_keys = search(self._queries, request)
        if self._query_rows is None:
            return hit_keys
        return drop_self_hits(hit_keys, self._query_rows)

    def _measure_recall(self, nprobe: int, rescore: int, is_adaptive: bool) -> float:
        """Return the recall of a search with these settings."""
        request = self._exact_request._replace(nprobe=nprobe, rescore=rescore, is_adaptive=is_adaptive)
        hit_keys = self._find_top_k(self._table.search, request)
        return float(np.mean(hit_keys <= self._worst_correct_keys))

    def find_min_nprobe(
        self, full_recall: float = 1.0, rescore: int = 0, is_adaptive: bool = False
    ) -> Tuning:
        """Find the smallest nprobe that reaches the target recall with this rescoring.

        ``full_recall`` is the recall when all the lists are probed, which is not measured again.
        """
        tried = {self._n_list: full_recall}
        too_few = 0
        enough = self._n_list
        while enough - too_few > 1:
            # Double from 1 until an nprobe is enough, and then bisect.
            doubled = max(2 * too_few, 1)
            nprobe = min(doubled, (too_few + enough) // 2)
            tried[nprobe] = self._measure_recall(nprobe, rescore, is_adaptive)
            if tried[nprobe] >= self._target_recall:
                enough = nprobe
            else:
                too_few = nprobe
        return Tuning(enough, tried[enough], len(self._queries), dict(sorted(tried.items())))

    def find_min_rescore_and_nprobe(self, is_adaptive: bool) -> QuantizedTuning:
        """Find the cheapest settings of a quantized index that reach the target recall.

        ``rescore`` comes first: the smallest power of two that loses few enough hits when all the lists are
        probed. Then comes the smallest nprobe with that rescoring.
        """
        min_full_recall = 1 - QUANTIZATION_LOSS_SHARE * (1 - self._target_recall)
        tried = {}
        rescore = 1
        while True:
            full_recall = self._measure_recall(ALL_LISTS, rescore, is_adaptive=False)
            tried[self._n_list, rescore] = full_recall
            rescores_every_row = rescore * self._k >= self._table.ids.count
            if full_recall >= min_full_recall or rescores_every_row:
                break
            rescore *= 2
        if is_adaptive:  # The loop measured fixed factors, but the index's searches may rescore more.
            full_recall = self._measure_recall(ALL_LISTS, rescore, is_adaptive)

        tuning = self.find_min_nprobe(full_recall, rescore, is_adaptive)
        for nprobe, recall in tuning.tried.items():
            tried[nprobe, rescore] = recall
        return QuantizedTuning(
            tuning.nprobe, rescore, tuning.recall, tuning.queries, dict(sorted(tried.items()))
        )
