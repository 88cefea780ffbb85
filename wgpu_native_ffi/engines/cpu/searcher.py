"""Searching host vectors: which blocks of rows meet which queries. screen.py and scan.py score them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import slices
from ..centre import centre_of
from ..inverted_lists import InvertedLists, grouped
from ..keys import Keys, rows_of
from ..mask import Mask
from ..metrics import Metric
from ..protocol import Numbers, SearchRequest, Vectors
from ..queries import prepared
from ..tuning import EngineTuning
from .exact import norms
from .scan import Scan
from .screen import Rows, TopK
from .vectors import HostVectors, Selection, size_of, split

MAX_BATCH, MIN_PAIRS = 512, 2**16  # A batch is larger if it would have fewer pairs.
MAX_IVF_BATCH = 8192  # Each inverted list gets only some of a batch.
# Under this fraction of the rows, copying out those that a mask allows costs less than scoring the others.
SPARSE = 1 / 4
# One query takes so many rows at a time, so that their scores stay in the cache; for a large k, more.
SCANNED_ROWS, MIN_ROWS_PER_HIT = 2**16, 16
# Unsorted rows take 3 times as long to read. Past this fraction of the sorted ones, all are sorted again.
MAX_UNSORTED = 1 / 8


class HostSearcher:
    """The part of `Searcher` that only a GPU needs."""

    def set_int8(self, choice: bool | None) -> None:
        """NumPy has no fast product of integers."""

    def max_listed_rows(self) -> int:
        return 0

    def warm_up(self, request: SearchRequest) -> None:
        """It has nothing to compile or plan."""


class NumpySearcher(HostSearcher):
    def __init__(self, store: HostVectors) -> None:
        self._store, self._pairs = store, store.tuning.block_pairs
        self.close()

    def close(self) -> None:
        self._norms, self._normed, self._epoch = np.empty(0, np.float32), 0, -1
        self._centre: Vectors | None = None  # Of the rows
        self._origin: Vectors | None = None  # Of the norms
        self._centred_at = 0
        self._rows = Rows(self._store, self._norms, None)
        self._ready: object = None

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
        self._rows = Rows(store, self._norms, origin)
        self._normed, self._ready = count, (store.epoch, count, metric.is_distance)

    def search(self, queries: NDArray[Any], request: SearchRequest) -> Keys:
        if len(queries) == 1:
            with np.errstate(all="ignore"):
                return self._search(prepared(queries, request.metric), request)
        store, k = self._store, request.k
        found = np.empty((len(queries), k), np.int64)
        batch = max(MAX_BATCH, MIN_PAIRS // len(store))
        if request.nprobe:
            batch = min(MAX_IVF_BATCH, self._pairs // request.nprobe)
        batch = min(batch, self._pairs // k, store.tuning.block_values // store.dim)
        for part in slices(len(queries), batch or 1):
            with np.errstate(all="ignore"):
                found[part] = self._search(prepared(queries[part], request.metric), request)
        return found

    def top_rows(self, queries: Vectors, request: SearchRequest) -> NDArray[Any]:
        """The rows of prepared queries' hits, in any order. Where only k pass, none needs an exact score."""
        if len(queries) == 1:
            candidates = Scan(self._rows, queries, request).candidates([slice(0, len(self._store))], None)
            if len(candidates) == request.k:
                return candidates[None]
        parts = slices(len(queries), max(MAX_BATCH, MIN_PAIRS // len(self._store)))
        return rows_of(np.concatenate([self._search(queries[part], request) for part in parts]))

    def _search(self, queries: Vectors, request: SearchRequest) -> Keys:
        """For one batch of prepared queries."""
        if len(queries) == 1:
            scan = Scan(self._rows, queries, request)
            size = min(self._pairs, max(SCANNED_ROWS, MIN_ROWS_PER_HIT * request.k))
            for block, flags in self._blocks(request.mask, size):
                scan.add([block], flags)
            return scan.keys[None]
        top_k = TopK(self._rows, queries, request)
        size = min(self._pairs // len(queries), self._rows.block_size)
        for block, flags in self._blocks(request.mask, size):
            top_k.add(block, flags, slice(None))
        return np.sort(top_k.keys)

    def _blocks(self, mask: Mask | None, size: int) -> Iterator[tuple[Selection, NDArray[np.bool_] | None]]:
        """All the allowed rows: blocks of slots, and the flags to apply to them."""
        store = self._store
        if mask and mask.count < SPARSE * len(store):
            return ((part, None) for part in split(store.slots_of(mask.rows.astype(np.intp)), size))
        return ((part, mask.flags if mask else None) for part in slices(len(store), size))


class NumpyIvfSearcher(NumpySearcher):
    """An inverted list is a run of slots, and the rows that have been added since the store was sorted."""

    def __init__(self, store: HostVectors, lists: InvertedLists) -> None:
        super().__init__(store)
        self._lists, self._coarse = lists, searcher_of(store.tuning, lists.centroids)
        # Assigning needs norms of its own where only one of the two metrics is a distance.
        self._assigning = NumpySearcher(self._coarse._store)

    def close(self) -> None:
        super().close()
        self._runs: list[slice] = []
        self._unsorted: dict[int, Numbers] = {}
        self._listed = -1, 0  # The store's epoch, and how many rows those two hold

    def is_ready(self, metric: Metric) -> bool:
        is_listed = self._listed == (self._store.epoch, len(self._store))
        return is_listed and super().is_ready(metric) and self._coarse.is_ready(metric)

    def prepare(self, metric: Metric) -> None:
        store, lists = self._store, self._lists
        if lists.count < len(store):
            added = store.array[lists.count : len(store)]  # No row moves before it has a label.
            lists.extend(rows_of(nearest(self._assigning, added, metric.for_lists)))
        runs, unsorted, (epoch, done) = self._runs, self._unsorted.copy(), self._listed
        if epoch != store.epoch or lists.count > (1 + MAX_UNSORTED) * runs[-1].stop:
            store.arrange(np.argsort(lists.labels, kind="stable"))
            runs, unsorted = [slice(*ends) for ends in pairwise([0, *lists.sizes.cumsum().tolist()])], {}
        else:
            for label, new in grouped(lists.labels[done:]):
                unsorted[label] = np.append(unsorted.get(label, new[:0]), new + done)
        self._runs, self._unsorted, self._listed = runs, unsorted, (store.epoch, lists.count)
        super().prepare(metric)
        self._coarse.prepare(metric)

    def _search(self, queries: Vectors, request: SearchRequest) -> Keys:
        if not (nprobe := request.nprobe):
            return super()._search(queries, request)
        probes = self._coarse.top_rows(queries, SearchRequest(request.metric, nprobe))
        if probes.size <= 2 * len(self._runs):  # Few queries share a list.
            pairs = enumerate(probes.tolist())
            return np.array([self._scan(queries[i : i + 1], labels, request) for i, labels in pairs])
        top_k = TopK(self._rows, queries, request)
        for label, places in grouped(probes.ravel()):
            probing, size = places // nprobe, min(self._pairs // len(places), self._rows.block_size)
            for block in split(self._joined(self._members([label]), request.mask), size):
                top_k.add(block, None, probing)
        return np.sort(top_k.keys)

    def _scan(self, query: Vectors, labels: list[int], request: SearchRequest) -> Keys:
        """One query's top k in some lists, which it scores as one unless they are too long."""
        scan, blocks, mask = Scan(self._rows, query, request), self._members(labels), request.mask
        if mask and mask.count < SPARSE * len(self._store):
            blocks, mask = [self._joined(blocks, mask)], None
        groups = [blocks]
        if len(self._store) > self._pairs and sum(map(size_of, blocks)) > self._pairs:
            groups = [[part] for block in blocks for part in split(block, self._pairs)]
        for group in groups:
            scan.add(group, mask.flags if mask else None)
        return scan.keys

    def _members(self, labels: list[int]) -> list[Selection]:
        """The slots of some lists."""
        blocks: list[Selection] = [self._runs[label] for label in labels]
        if unsorted := [self._unsorted[label] for label in labels if label in self._unsorted]:
            blocks.append(np.concatenate(unsorted))
        return blocks

    def _joined(self, blocks: list[Selection], mask: Mask | None) -> Selection:
        """The allowed slots of the blocks, as one."""
        if len(blocks) == 1 and not mask:
            return blocks[0]
        rows = np.concatenate([self._store.rows_at(block) for block in blocks])
        return self._store.slots_of(rows[mask.flags[rows]] if mask else rows)


def searcher_of(tuning: EngineTuning, vectors: NDArray[Any]) -> NumpySearcher:
    """Over a float32 copy."""
    store = HostVectors(tuning, vectors.shape[1], np.dtype(np.float32))
    store.append([vectors], len(vectors))
    return NumpySearcher(store)


def nearest(searcher: NumpySearcher, queries: NDArray[Any], metric: Metric) -> Keys:
    searcher.prepare(metric)
    return searcher.search(queries, SearchRequest(metric, 1))[:, 0]
