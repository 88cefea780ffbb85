"""Holds the centroids of an IVF index, and records which inverted list each row belongs to.

An *inverted list* is the rows that are nearest to one centroid. A row's *label* is the number of its list. A
row may also be in a second list: see second_lists.py.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sized
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._util.arrays import with_capacity
from ..._util.closing import change_then_commit
from ...compute.metrics import Metric

Labels: TypeAlias = NDArray[np.integer[Any]]

# By default, a search probes one in this many of the lists, or half as many if each row is in two lists.
LISTS_PER_PROBE = 16


class InvertedLists:
    """Keeps the centroids and the rows' labels. `assigning_metric` decides which centroid is the nearest.

    Only the first ``count`` rows have a label. Rows that were added after those get theirs when the searcher
    next syncs.
    """

    def __init__(self, centroids: NDArray[np.float32], per_row: int = 1) -> None:
        self.centroids = centroids
        self.per_row = min(per_row, len(centroids))  # How many lists each row is in
        self.count = 0
        self.sizes = np.zeros(len(centroids), np.intp)  # The number of labelled rows in each list
        # NumPy sorts 16-bit integers by radix, ten times as fast as wider ones.
        label_dtype = np.uint16 if len(centroids) <= 2**16 else np.uint32
        self._labels: Labels = np.empty((0, self.per_row), label_dtype)  # It has capacity beyond `count`.
        # The search settings that the index's `tune` has chosen for these lists, or 0 if it has chosen none
        self.tuned_nprobe = 0
        self.tuned_rescore = 0

    @property
    def labels(self) -> Labels:
        """The first label of each of the first ``count`` rows."""
        return self._labels[: self.count, 0]

    @property
    def all_labels(self) -> Labels:
        """The labels of the first ``count`` rows, with a column for each of a row's lists."""
        return self._labels[: self.count]

    def extend(self, labels: Labels) -> None:
        """Add the labels of the next rows. They are 2-D if each row has more than one."""
        commit = self.prepare_extension(labels)
        commit()

    def prepare_extension(self, labels: Labels) -> Callable[[], None]:
        """Allocate the memory for the next rows' labels, and return a function that commits them.

        That function cannot fail, and calling it twice is harmless.
        """
        count = self.count + len(labels)
        all_labels = with_capacity(self._labels, self.count, count)
        all_labels[self.count : count] = labels.reshape(-1, self.per_row)
        sizes = self.sizes + np.bincount(labels.ravel(), minlength=len(self.sizes))
        return partial(self._commit, all_labels, count, sizes)

    def _commit(self, labels: Labels, count: int, sizes: NDArray[np.intp]) -> None:
        # One statement, so that Ctrl-C cannot come between the stores.
        self._labels, self.count, self.sizes = labels, count, sizes

    def compact(
        self, store: Sized, compact_store: Callable[[NDArray[np.intp]], None], kept_rows: NDArray[np.intp]
    ) -> None:
        """Keep only the labels of ``kept_rows``, which ascend.

        ``compact_store`` gets the same rows, and must drop the others from the ``store``. The labels are
        committed if, and only if, the store has dropped them.
        """
        labelled_rows = kept_rows[: kept_rows.searchsorted(self.count)]
        labels = self._labels[labelled_rows]
        sizes = np.bincount(labels.ravel(), minlength=len(self.sizes))
        commit = partial(self._commit, labels, len(labels), sizes)
        change_then_commit(lambda: compact_store(kept_rows), lambda: len(store) == len(kept_rows), commit)


def group_by_label(labels: Labels) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Return an iterator over each distinct label and its positions in ``labels``. Both ascend."""
    order = np.argsort(labels, kind="stable")
    sorted_labels = labels[order]
    later_starts = np.flatnonzero(sorted_labels[1:] != sorted_labels[:-1]) + 1  # Of every group but the first
    distinct_labels = sorted_labels[:1].tolist() + sorted_labels[later_starts].tolist()
    # The zip is not strict, because np.split gives one empty group even if there are no labels.
    return zip(distinct_labels, np.split(order, later_starts), strict=False)


def assigning_metric(metric: Metric) -> Metric:
    """Return the metric by which the rows of an index with this ``metric`` are assigned to centroids.

    Dot products are replaced by distances, or else the longest centroid would get every row.
    """
    return Metric.SQEUCLIDEAN if metric is Metric.DOT else metric
