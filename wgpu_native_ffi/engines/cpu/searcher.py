"""Searching host vectors: which blocks of rows meet which queries. screen.py scores them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import slices
from ..centre import centre_of
from ..inverted_lists import InvertedLists, grouped
from ..keys import Keys, rows_of
from ..metrics import Metric
from ..protocol import Numbers, SearchRequest, Vectors
from ..queries import prepared
from ..tuning import EngineTuning
from .exact import norms
from .screen import Rows, TopK
from .vectors import HostVectors

MAX_BATCH, MIN_PAIRS = 512, 2**16  # A batch is larger if it would have fewer pairs.
MAX_IVF_BATCH = 8192  # Each inverted list gets only some of a batch.
# Under this fraction of the rows, copying out those that a mask allows costs less than scoring the others.
SPARSE = 1 / 4

# The arguments of `TopK.add`
Block: TypeAlias = "tuple[slice | Numbers, NDArray[np.bool_] | None, slice | Numbers]"


class NumpySearcher:
    def __init__(self, store: HostVectors) -> None:
        self._store, self._pairs = store, store.tuning.block_pairs
        # float16 rows are widened first, in blocks that stay in the cache.
        values = store.tuning.block_values // (1 if store.array.dtype == np.float32 else 16)
        self._block_rows = values // store.dim or 1
        self.close()

    def close(self) -> None:
        self._norms, self._normed, self._epoch = np.empty(0, np.float32), 0, -1
        self._centre: Vectors | None = None  # Of the rows
        self._origin: Vectors | None = None  # Of the norms
        self._centred_at = 0
        self._ready: object = None

    def set_int8(self, choice: bool | None) -> None:
        """NumPy has no fast product of integers."""

    def is_ready(self, metric: Metric) -> bool:
        return self._ready == (self._store.epoch, len(self._store), metric.is_distance)

    def prepare(self, metric: Metric) -> None:
        store, count, self._ready = self._store, len(self._store), None
        if self._epoch != store.epoch:
            self._normed, self._centred_at, self._epoch = 0, 0, store.epoch
        if metric.is_distance and count >= 2 * self._centred_at:
            self._centre, self._centred_at = centre_of(store, store.dim), count
        if (origin := self._centre if metric.is_distance else None) is not self._origin:
            self._normed, self._origin = 0, origin
        if len(self._norms) != len(store.array):
            self._norms = np.resize(self._norms[: self._normed], len(store.array))
        self._norms[self._normed : count] = norms(store.array[self._normed : count], origin)
        self._normed, self._ready = count, (store.epoch, count, metric.is_distance)

    def search(self, queries: NDArray[Any], request: SearchRequest) -> Keys:
        store, k = self._store, request.k
        found, rows = np.empty((len(queries), k), np.int64), Rows(store.array, self._norms, self._origin)
        batch = max(MAX_BATCH, MIN_PAIRS // len(store))
        if request.nprobe:
            batch = min(MAX_IVF_BATCH, self._pairs // request.nprobe)
        batch = min(batch, self._pairs // k, store.tuning.block_values // store.dim)
        for part in slices(len(queries), batch or 1):
            with np.errstate(all="ignore"):
                top_k = TopK(rows, prepared(queries[part], request.metric), request)
                for block in self._blocks(queries[part], request):
                    top_k.add(*block)
            found[part] = np.sort(top_k.keys)
        return found

    def _blocks(self, queries: NDArray[Any], request: SearchRequest) -> Iterator[Block]:
        mask, count = request.mask, len(self._store)
        size = min(self._pairs // len(queries), self._block_rows)
        if mask and mask.count < SPARSE * count:
            allowed = np.flatnonzero(mask.flags)
            return ((allowed[part], None, slice(None)) for part in slices(mask.count, size))
        return ((part, mask.flags if mask else None, slice(None)) for part in slices(count, size))


class NumpyIvfSearcher(NumpySearcher):
    """The rows stay in order, and an inverted list has their numbers."""

    def __init__(self, store: HostVectors, lists: InvertedLists) -> None:
        super().__init__(store)
        self._lists, self._coarse = lists, searcher_of(store.tuning, lists.centroids)

    def close(self) -> None:
        super().close()
        self._members: list[Numbers] = []
        self._listed = -1, 0  # The store's epoch, and how many rows are among the members

    def is_ready(self, metric: Metric) -> bool:
        is_listed = self._listed == (self._store.epoch, len(self._store))
        return is_listed and super().is_ready(metric) and self._coarse.is_ready(metric)

    def prepare(self, metric: Metric) -> None:
        super().prepare(metric)
        store, lists = self._store, self._lists
        if lists.count < len(store):
            lists.extend(rows_of(nearest(self._coarse, store.parts()[0][lists.count :], metric.for_lists)))
        members, (epoch, done) = self._members.copy(), self._listed
        if epoch != store.epoch:
            members, done = [np.empty(0, np.intp)] * len(lists.centroids), 0
        for label, new in grouped(lists.labels[done:]):
            members[label] = np.append(members[label], new + done)
        self._members, self._listed = members, (store.epoch, lists.count)
        self._coarse.prepare(metric)

    def _blocks(self, queries: NDArray[Any], request: SearchRequest) -> Iterator[Block]:
        if not (nprobe := request.nprobe):
            yield from super()._blocks(queries, request)
            return
        probes = rows_of(self._coarse.search(queries, SearchRequest(request.metric, nprobe)))
        visits: Any = ((self._members[i], places // nprobe) for i, places in grouped(probes.ravel()))
        if probes.size <= 2 * len(self._members):  # Few queries share a list.
            lists = ([self._members[i] for i in own] for own in probes.tolist())
            visits = ((np.concatenate(own), np.array([query])) for query, own in enumerate(lists))
        for rows, probing in visits:
            allowed = rows[request.mask.flags[rows]] if request.mask else rows
            for part in slices(len(allowed), min(self._pairs // len(probing), self._block_rows)):
                yield allowed[part], None, probing


def searcher_of(tuning: EngineTuning, vectors: NDArray[Any]) -> NumpySearcher:
    """Over a float32 copy."""
    store = HostVectors(tuning, vectors.shape[1], np.dtype(np.float32))
    store.append([vectors], len(vectors))
    return NumpySearcher(store)


def nearest(searcher: NumpySearcher, queries: NDArray[Any], metric: Metric) -> Keys:
    searcher.prepare(metric)
    return searcher.search(queries, SearchRequest(metric, 1))[:, 0]
