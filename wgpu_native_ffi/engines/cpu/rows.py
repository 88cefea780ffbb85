"""Rows in host memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import slices
from ..centre import Centre
from ..entries import MOST_ROWS, NO_ENTRY, Entries
from ..mask import Mask
from ..metrics import Metric
from ..protocol import Numbers, Vectors
from ..queries import prepared
from .exact import lengths
from .search import Measured, Search

# Sizes of temporary arrays, in values. They bound the memory that a search takes.
BLOCK_PAIRS = 2**22
BLOCK_VALUES = 2**24
WIDENED_VALUES = 2**20
MOST_BATCH, FEW_PAIRS = 512, 2**16  # A batch is larger if it would have fewer pairs.
# Under this share of the rows, copying out those of a mask costs less than scoring the others.
SPARSE = 1 / 4

# The arguments of `Search.show`
Showing: TypeAlias = "tuple[slice | Numbers, NDArray[np.bool_] | None, slice | Numbers]"


class NumpyRows:
    room, slack = MOST_ROWS, 0

    def __init__(self, dim: int, dtype: np.dtype[Any]) -> None:
        self._dim, self._dtype, self._metric = dim, dtype, Metric.DOT
        self._block_rows = (BLOCK_VALUES if dtype == np.float32 else WIDENED_VALUES) // dim or 1
        self.close()

    @staticmethod
    def holding(vectors: NDArray[Any]) -> NumpyRows:
        rows = NumpyRows(vectors.shape[1], np.dtype(np.float32))
        rows.append([vectors], len(vectors))
        return rows

    def close(self) -> None:
        self._vectors = np.empty((0, self._dim), self._dtype)
        self._lengths = np.empty(0, np.float32)
        self._measured_from: Vectors | None = None
        self.clear()

    def clear(self) -> None:
        self._count, self._measured, self._centre = 0, 0, Centre()

    def __len__(self) -> int:
        return self._count

    def require_room(self, count: int, over: int = 0) -> None:
        """The host has no budget."""

    def reserve(self, count: int) -> int:
        return min(count, BLOCK_VALUES // 4 // self._dim) or 1

    def append(self, blocks: Iterable[NDArray[Any]], count: int, over: int = 0) -> None:
        vectors, measured, end, centre = self._vectors, self._lengths, self._count, self._centre
        if end + count > len(vectors):
            capacity = max(end + count, end * 3 // 2)
            vectors, measured = np.empty((capacity, self._dim), self._dtype), np.empty(capacity, np.float32)
            vectors[:end], measured[:end] = self._vectors[:end], self._lengths[:end]
        for block in blocks:
            vectors[end : end + len(block)] = block
            centre, end = centre.after(block), end + len(block)
        self._vectors, self._lengths, self._count, self._centre = vectors, measured, end, centre

    def keep(self, rows: Numbers) -> None:
        vectors, measured, count = self._vectors[rows], self._lengths[rows], len(rows)
        centre, done = Centre.of(count, vectors.__getitem__), int(np.searchsorted(rows, self._measured))
        self._vectors, self._lengths, self._count, self._measured = vectors, measured, count, done
        self._centre = centre

    def gather(self, rows: Numbers) -> NDArray[Any]:
        return self._vectors[rows]

    def parts(self) -> list[NDArray[Any]]:
        return [self._vectors[: self._count]]

    def choose_int8(self, choice: bool | None) -> None:
        """NumPy has no fast product of integers."""

    def is_ready(self, metric: Metric) -> bool:
        return metric is self._metric and self._measured == self._count

    def make_ready(self, metric: Metric) -> None:
        point = self._centre.point if metric.is_distance else None
        if point is not self._measured_from:
            self._measured, self._measured_from = 0, point
        new = slice(self._measured, self._count)
        self._lengths[new] = lengths(self._vectors[new], point)
        self._metric, self._measured = metric, self._count

    def best(
        self, queries: NDArray[Any], k: int, mask: Mask | None = None, cutoff: int = NO_ENTRY
    ) -> Entries:
        def showings(batch: NDArray[Any]) -> Iterator[Showing]:
            size = min(BLOCK_PAIRS // len(batch), self._block_rows)
            if mask and mask.count < SPARSE * self._count:
                allowed = np.flatnonzero(mask.flags)
                return ((allowed[part], None, slice(None)) for part in slices(mask.count, size))
            return ((part, mask.flags if mask else None, slice(None)) for part in slices(self._count, size))

        return self._search(queries, k, cutoff, max(MOST_BATCH, FEW_PAIRS // self._count), showings)

    def _search(
        self,
        queries: NDArray[Any],
        k: int,
        cutoff: int,
        most_batch: int,
        showings: Callable[[NDArray[Any]], Iterable[Showing]],
    ) -> Entries:
        found = np.empty((len(queries), k), np.int64)
        rows = Measured(self._vectors, self._lengths, self._measured_from, self._metric)
        for part in slices(len(queries), min(most_batch, BLOCK_PAIRS // k, BLOCK_VALUES // self._dim) or 1):
            with np.errstate(all="ignore"):
                search = Search(rows, prepared(queries[part], self._metric), k, cutoff)
                for showing in showings(queries[part]):
                    search.show(*showing)
            found[part] = np.sort(search.best)
        return found
