"""Finding the centroids of an IVF index."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from ..._util.checks import whole_number
from ..._util.ids import Ids
from ..._util.progress import Report
from ...compute.engine import Numbers, Vectors
from ...compute.metrics import Metric
from ...errors import InputError
from ..keys import MAX_ROWS
from ..protocol import Matrix, VectorStore
from ..rows.table import Table
from ..vectors import stored_blocks
from .iteration import directions, holding, refined, seeds

ROWS_PER_LIST = 256
# k-means++ reads its rows once for each list, which would cost more than all the iterations. So a large
# sample is seeded from a part of it.
SEEDED_ROWS_PER_LIST = 32


class Training(NamedTuple):
    """The options of a build. Those that are None follow the data."""

    n_list: int | None
    training_sample_size: int | None
    kmeans_iters: int
    seed: int

    @staticmethod
    def checked(n_list: Any, sample_size: Any, kmeans_iters: Any, seed: Any) -> Training:
        if n_list is not None:
            n_list = whole_number("n_list", n_list, 1, MAX_ROWS)
        if sample_size is not None:
            sample_size = whole_number("training_sample_size", sample_size, n_list or 1, MAX_ROWS)
        iterations = whole_number("kmeans_iters", kmeans_iters, 0, 2**32)
        return Training(n_list, sample_size, iterations, whole_number("seed", seed, 0, 2**128))

    def lists_for(self, count: int) -> int:
        if not count:
            raise InputError("An index cannot be built from no vectors.")
        n_list = self.n_list or min(round(math.sqrt(count)), self.training_sample_size or count)
        if n_list > count:
            raise InputError(f"{n_list:,} lists need at least as many vectors, not {count:,}. Lower n_list.")
        return n_list

    def centroids(
        self, table: Table, array: Matrix, ids: Ids | None, report: Report, max_default: int
    ) -> Vectors:
        """For rows that suit ``table``, which is not touched. ``max_default`` caps a default sample."""
        engine, n_list, random = table.engine, self.lists_for(len(array)), np.random.default_rng(self.seed)
        size = self.training_sample_size or max(min(ROWS_PER_LIST * n_list, max_default), n_list)
        chosen = _some(len(array), size, random)
        centroids, max_seeded = None, max(SEEDED_ROWS_PER_LIST * n_list, engine.tuning.min_seeded_rows)
        if len(chosen) > 2 * max_seeded:
            with _holding(table, array, ids, chosen[_some(len(chosen), max_seeded, random)]) as store:
                centroids = seeds(engine, store, n_list, self.kmeans_iters, random, report)
        with _holding(table, array, ids, chosen) as store:
            if centroids is None:
                centroids = seeds(engine, store, n_list, self.kmeans_iters, random, report)
            elif len({row.tobytes() for row in centroids}) < n_list:  # The part had too few distinct rows.
                centroids = seeds(engine, store, n_list, self.kmeans_iters, random, lambda *_: None)
            return refined(engine, store, centroids, self.kmeans_iters, report).centroids


def _some(count: int, limit: int, random: np.random.Generator) -> Numbers:
    return np.sort(random.choice(count, min(limit, count), replace=False, shuffle=False))


def _holding(
    table: Table, array: Matrix, ids: Ids | None, chosen: Numbers
) -> AbstractContextManager[VectorStore]:
    if table.metric is Metric.COSINE:
        blocks = stored_blocks(array, np.dtype(np.float32), table.metric, ids, chosen=chosen)
        blocks = directions(blocks, table.dtype)
    else:
        blocks = stored_blocks(array, table.dtype, table.metric, ids, chosen=chosen)
    advice = "Raise the device's vram_budget, or lower training_sample_size."
    return holding(table.engine.store(table.dim, table.dtype), blocks, len(chosen), advice)
