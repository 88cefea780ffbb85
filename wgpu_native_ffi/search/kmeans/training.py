"""Finds the centroids of an index's inverted lists, by k-means on a random sample of its vectors."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from ..._util.checks import checked_int
from ..._util.ids import Ids
from ..._util.progress import ProgressCallback
from ...compute.engine import Indices, Vectors
from ...compute.metrics import Metric
from ...errors import InputError
from ..keys import MAX_ROWS
from ..protocol import Matrix, VectorStore
from ..rows.table import Table
from ..vectors import validate_in_blocks
from .iteration import hold_rows, normalize_blocks, seed_and_run_lloyd
from .seeding import Seeder

# The default size of the training sample, in rows for each list.
SAMPLE_ROWS_PER_LIST = 256


class TrainingOptions(NamedTuple):
    """The options by which an index trains its lists. Any that is None is chosen from the number of vectors.

    The fields' names are those of the constructors' arguments, and are also keys in saved files.
    """

    n_list: int | None
    training_sample_size: int | None
    kmeans_iters: int
    seed: int

    @staticmethod
    def from_arguments(n_list: Any, sample_size: Any, kmeans_iters: Any, seed: Any) -> TrainingOptions:
        """Check the values from a user or from a file, and return them as options."""
        if n_list is not None:
            n_list = checked_int("n_list", n_list, 1, MAX_ROWS)
        if sample_size is not None:
            sample_size = checked_int("training_sample_size", sample_size, n_list or 1, MAX_ROWS)
        kmeans_iters = checked_int("kmeans_iters", kmeans_iters, 0, 2**32)
        seed = checked_int("seed", seed, 0, 2**128)
        return TrainingOptions(n_list, sample_size, kmeans_iters, seed)

    def n_list_for(self, vector_count: int) -> int:
        """Return the number of lists to train on ``vector_count`` vectors, or raise if they are too few."""
        if not vector_count:
            raise InputError("An index cannot be built from no vectors.")

        n_list = self.n_list
        if n_list is None:
            n_list = round(math.sqrt(vector_count))
            if self.training_sample_size is not None:
                n_list = min(n_list, self.training_sample_size)
        if n_list > vector_count:
            raise InputError(
                f"{n_list:,} lists need at least as many vectors, not {vector_count:,}. Lower n_list."
            )
        return n_list

    def find_centroids(
        self,
        table: Table,
        vectors: Matrix,
        ids: Ids | None,
        report: ProgressCallback,
        max_default_sample: int,
    ) -> Vectors:
        """Run k-means on a sample of ``vectors``, and return the centroids.

        :param table: gives the engine, dimension, metric and dtype. It is not changed.
        :param ids: the vectors' ids, if any, by which an error message names a bad row.
        :param max_default_sample: the most rows to sample if no ``training_sample_size`` was given.
        """
        engine = table.engine
        n_list = self.n_list_for(len(vectors))
        random = np.random.default_rng(self.seed)

        sample_size = self.training_sample_size
        if sample_size is None:
            sample_size = max(min(SAMPLE_ROWS_PER_LIST * n_list, max_default_sample), n_list)
        sample_rows = _sample_positions(len(vectors), sample_size, random)

        with _hold_for_training(table, vectors, ids, sample_rows) as store:
            seeder = Seeder(engine, store, n_list, weights=None, is_greedy=False, random=random)
            return seed_and_run_lloyd(engine, store, seeder, self.kmeans_iters, report).centroids


def _sample_positions(count: int, max_size: int, random: np.random.Generator) -> Indices:
    """Return up to ``max_size`` distinct random numbers below ``count``, in ascending order."""
    return np.sort(random.choice(count, min(max_size, count), replace=False, shuffle=False))


def _hold_for_training(
    table: Table, vectors: Matrix, ids: Ids | None, rows: Indices
) -> AbstractContextManager[VectorStore]:
    """Return a context manager for a store with these ``rows`` of the vectors, normalised for cosine."""
    if table.metric is Metric.COSINE:
        # The rows are normalised in float32, and only then rounded to the table's dtype.
        blocks = validate_in_blocks(vectors, np.dtype(np.float32), table.metric, ids, only_rows=rows)
        blocks = normalize_blocks(blocks, table.dtype)
    else:
        blocks = validate_in_blocks(vectors, table.dtype, table.metric, ids, only_rows=rows)
    advice = "Raise the device's vram_budget, or lower training_sample_size."
    return hold_rows(table.engine.new_store(table.dim, table.dtype), blocks, len(rows), advice)
