"""The centroids of an IVF index, and which inverted list each row belongs to."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sized
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._util.arrays import with_capacity
from ..._util.closing import change_both
from ...compute.metrics import Metric

Labels: TypeAlias = NDArray[np.integer[Any]]

LISTS_PER_PROBE = 16  # The default nprobe is the count of lists over this.


class InvertedLists:
    """The first ``count`` rows have a label: the number of their nearest centroid, by `assigning_metric`."""

    def __init__(self, centroids: NDArray[np.float32]) -> None:
        self.centroids = centroids
        self.count = 0
        self.sizes = np.zeros(len(centroids), np.intp)
        # NumPy sorts 16-bit integers by radix, ten times as fast as wider ones.
        self._array: Labels = np.empty(0, np.uint16 if len(centroids) <= 2**16 else np.uint32)
        # What `tune` has found for these lists, or else 0
        self.tuned_nprobe = 0
        self.tuned_rescore = 0

    @property
    def labels(self) -> Labels:
        return self._array[: self.count]

    def extend(self, labels: Labels) -> None:
        self.prepare_extension(labels)()

    def prepare_extension(self, labels: Labels) -> Callable[[], None]:
        """Take the memory for the next rows' labels. Return a call that commits them, and cannot fail."""
        count = self.count + len(labels)
        array = with_capacity(self._array, self.count, count)
        array[self.count : count] = labels
        return partial(
            self._commit, array, count, self.sizes + np.bincount(labels, minlength=len(self.sizes))
        )

    def _commit(self, array: Labels, count: int, sizes: NDArray[np.intp]) -> None:
        self._array, self.count, self.sizes = array, count, sizes  # One statement, for Ctrl-C

    def compact(self, store: Sized, keep: Callable[[NDArray[np.intp]], None], rows: NDArray[np.intp]) -> None:
        """Keep only these rows, provided that ``keep`` does so in the ``store``."""
        labels = self._array[rows[: rows.searchsorted(self.count)]]
        sizes = np.bincount(labels, minlength=len(self.sizes))
        commit = partial(self._commit, labels, len(labels), sizes)
        change_both(lambda: keep(rows), lambda: len(store) == len(rows), commit)


def grouped(labels: Labels) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Each label that occurs, and where."""
    order = np.argsort(labels, kind="stable")
    ordered = labels[order]
    starts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    present = [*ordered[:1].tolist(), *ordered[starts].tolist()]
    return zip(present, np.split(order, starts), strict=False)


def assigning_metric(metric: Metric) -> Metric:
    """Return what makes a centroid a row's nearest. By dot product, the longest would get every row."""
    return Metric.SQEUCLIDEAN if metric is Metric.DOT else metric
