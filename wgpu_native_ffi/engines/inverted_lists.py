"""The centroids of an IVF index, and which inverted list each row belongs to."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sized
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._util.interrupts import change_both

Labels: TypeAlias = NDArray[np.integer[Any]]

LISTS_PER_PROBE = 16  # The default nprobe is the count of lists over this.


class InvertedLists:
    """The first ``count`` rows have a label: their nearest centroid, by `Metric.for_lists`."""

    def __init__(self, centroids: NDArray[np.float32]) -> None:
        self.centroids, self.count, self.sizes = centroids, 0, np.zeros(len(centroids), np.intp)
        # NumPy sorts 16-bit integers by radix, ten times as fast as wider ones.
        self._array: Labels = np.empty(0, np.uint16 if len(centroids) <= 2**16 else np.uint32)

    @property
    def labels(self) -> Labels:
        return self._array[: self.count]

    def extend(self, labels: Labels) -> None:
        array, count = self._array, self.count + len(labels)
        if count > len(array):
            array = np.resize(array, max(count, len(array) * 3 // 2))
        array[self.count : count] = labels
        sizes = self.sizes + np.bincount(labels, minlength=len(self.sizes))
        self._array, self.count, self.sizes = array, count, sizes

    def compact(self, store: Sized, keep: Callable[[NDArray[np.intp]], None], rows: NDArray[np.intp]) -> None:
        """Keep only these rows, provided that ``keep`` does so in the ``store``."""
        labels = self._array[rows[: rows.searchsorted(self.count)]]
        sizes = np.bincount(labels, minlength=len(self.sizes))

        def commit() -> None:
            self._array, self.count, self.sizes = labels, len(labels), sizes

        change_both(lambda: keep(rows), lambda: len(store) == len(rows), commit)


def grouped(labels: Labels) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Each label that occurs, and where."""
    order = np.argsort(labels, kind="stable")
    ordered = labels[order]
    starts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    present = [*ordered[:1].tolist(), *ordered[starts].tolist()]
    return zip(present, np.split(order, starts), strict=False)
