"""Finding the least nprobe that gives a recall."""

from __future__ import annotations

import numbers
from typing import Any, NamedTuple

import numpy as np

from .._util.checks import whole_number
from ..engines.keys import MAX_ROWS, Keys
from ..errors import InputError
from ..vectors import checked_vectors
from .search import top_k_of_others
from .table import Table

HELD_OUT_ROWS = 1000


class Tuning(NamedTuple):
    """The ``nprobe`` that was set, its ``recall`` on so many ``queries``, and that of each one ``tried``."""

    nprobe: int
    recall: float
    queries: int
    tried: dict[int, float]


def min_nprobe(table: Table, n_list: int, recall: Any, queries: Any, k: int, seed: int) -> Tuning:
    """Runs as a reader."""
    if not isinstance(recall, numbers.Real) or isinstance(recall, bool) or not 0 < float(recall) <= 1:
        raise InputError(f"recall must be a number above 0 and at most 1, not {recall!r}.")
    k, rows = min(whole_number("k", k, 1), table.ids.count - (queries is None)), None
    if queries is None:
        present = table.ids.present_rows()
        # Not the stream that chose the training rows
        rows = np.random.default_rng([seed, 1]).choice(
            present, min(HELD_OUT_ROWS, len(present)), replace=False
        )
        vectors = table.store.gather(rows)
    else:
        vectors = checked_vectors("queries", queries, table.dim, table.metric, table.engine)[0]
    if k < 1 or not len(vectors):
        raise InputError(
            f"Recall cannot be measured with {len(vectors)} queries on {table.ids.count:,} rows."
        )

    def top_k(nprobe: int) -> Keys:
        if rows is None:
            return table.search(vectors, table.request(k, None, nprobe))
        return top_k_of_others(table, nprobe, vectors, rows, k)

    # Every strategy gives a pair the same score, so a hit is right if it is as good as the exact k-th.
    worst_right = top_k(0)[:, -1:] | MAX_ROWS
    tried, too_few, enough = {n_list: 1.0}, 0, n_list
    while enough - too_few > 1:
        nprobe = min(2 * too_few or 1, (too_few + enough) // 2)
        tried[nprobe] = float(np.mean(top_k(nprobe) <= worst_right))
        too_few, enough = (too_few, nprobe) if tried[nprobe] >= float(recall) else (nprobe, enough)
    return Tuning(enough, tried[enough], len(vectors), dict(sorted(tried.items())))
