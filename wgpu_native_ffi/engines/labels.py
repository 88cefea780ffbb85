"""Which list each row belongs to."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Labels: TypeAlias = NDArray[np.integer[Any]]


class Labelling(NamedTuple):
    """The labels of the first ``known`` rows, in an array with room to grow, and the size of each list."""

    array: Labels
    known: int
    sizes: NDArray[np.intp]

    @staticmethod
    def empty(n_list: int) -> Labelling:
        # NumPy sorts 16-bit integers by radix, ten times as fast as wider ones.
        dtype = np.uint16 if n_list <= 2**16 else np.uint32
        return Labelling(np.empty(0, dtype), 0, np.zeros(n_list, np.intp))

    @property
    def labels(self) -> Labels:
        return self.array[: self.known]

    def after(self, new: Labels) -> Labelling:
        array, known = self.array, self.known + len(new)
        if known > len(array):
            array = np.resize(array, max(known, len(array) * 3 // 2))
        array[self.known : known] = new
        return Labelling(array, known, self.sizes + np.bincount(new, minlength=len(self.sizes)))

    def keeping(self, rows: NDArray[np.intp]) -> Labelling:
        return Labelling.empty(len(self.sizes)).after(self.array[rows[: rows.searchsorted(self.known)]])


class Labelled:
    """The part of `protocol.Lists` that is the same in every engine."""

    _labelling: Labelling

    @property
    def labels(self) -> Labels:
        return self._labelling.labels

    def label(self, labels: Labels) -> None:
        self._labelling = self._labelling.after(labels)


def grouped(labels: Labels) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Each label that occurs, and where."""
    order = np.argsort(labels, kind="stable")
    ordered = labels[order]
    starts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    present = [*ordered[:1].tolist(), *ordered[starts].tolist()]
    return zip(present, np.split(order, starts), strict=False)
