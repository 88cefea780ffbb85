"""Rows in host memory that are kept in lists. The rows stay in order, and a list has their numbers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import slices
from ..entries import Entries, rows_of
from ..labels import Labelled, Labelling, grouped
from ..mask import Mask
from ..metrics import Metric
from ..protocol import Numbers, Vectors
from .rows import BLOCK_PAIRS, NumpyRows, Showing

# Each list gets only some of a batch.
MOST_BATCH = 8192


class NumpyLists(Labelled, NumpyRows):
    def __init__(self, centroids: Vectors, dtype: np.dtype[Any]) -> None:
        self.centroids, self._centroids = centroids, NumpyRows.holding(centroids)
        super().__init__(centroids.shape[1], dtype)

    def clear(self) -> None:
        super().clear()
        self._labelling, self._members, self._listed = (
            Labelling.empty(len(self.centroids)),
            self._no_members(),
            0,
        )

    def _no_members(self) -> list[Numbers]:
        return [np.empty(0, np.intp)] * len(self.centroids)

    def keep(self, rows: Numbers) -> None:
        labelling, members = self._labelling.keeping(rows), self._no_members()
        super().keep(rows)
        self._labelling, self._members, self._listed = labelling, members, 0

    def is_ready(self, metric: Metric) -> bool:
        return super().is_ready(metric) and self._listed == len(self) and self._centroids.is_ready(metric)

    def make_ready(self, metric: Metric) -> None:
        super().make_ready(metric)
        if (known := self._labelling.known) < len(self):
            self._centroids.make_ready(metric.for_lists)
            self.label(rows_of(self._centroids.best(self.parts()[0][known:], 1)[:, 0]))
        members, count = self._members.copy(), len(self)
        for label, new in grouped(self.labels[self._listed :]):
            members[label] = np.append(members[label], new + self._listed)
        self._members, self._listed = members, count
        self._centroids.make_ready(metric)

    def probe(self, queries: NDArray[Any], k: int, mask: Mask | None, cutoff: int, nprobe: int) -> Entries:
        def showings(batch: NDArray[Any]) -> Iterator[Showing]:
            probes = rows_of(self._centroids.best(batch, nprobe))
            visits: Any = ((self._members[i], places // nprobe) for i, places in grouped(probes.ravel()))
            if probes.size <= 2 * len(self.centroids):  # Few queries share a list.
                lists = ([self._members[i] for i in own] for own in probes.tolist())
                visits = ((np.concatenate(own), np.array([query])) for query, own in enumerate(lists))
            for rows, asking in visits:
                allowed = rows[mask.flags[rows]] if mask else rows
                for part in slices(len(allowed), min(BLOCK_PAIRS // len(asking), self._block_rows)):
                    yield allowed[part], None, asking

        return self._search(queries, k, cutoff, min(MOST_BATCH, BLOCK_PAIRS // nprobe), showings)
