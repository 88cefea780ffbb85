"""Searching host vectors: which blocks of rows meet which queries. screen.py and scan.py score them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.arrays import with_capacity
from ..._util.blocks import slices
from ...compute.cpu import norms
from ...compute.engine import Numbers, Vectors
from ...compute.metrics import Metric
from ..keys import Keys, rows_of
from ..protocol import RowSearcher
from ..request import SearchRequest
from ..rows.lists import InvertedLists, assigning_metric, grouped
from ..rows.mask import Mask
from ..rows.version import Version
from ..screening import Centre
from ..tuning import EngineTuning
from ..vectors import prepared
from .scan import SingleTopK
from .screen import BatchTopK, NormedRows, rescore
from .store import HostVectors, Selection, size_of, split

MAX_BATCH, MIN_PAIRS = 512, 2**16  # A batch is larger if it would have fewer pairs.
MAX_IVF_BATCH = 8192  # Each inverted list gets only some of a batch.
# Under this fraction of the rows, copying out those that a mask allows costs less than scoring the others.
SPARSE = 1 / 4
# One query takes so many rows at a time, so that their scores stay in the cache; for a large k, more.
SCANNED_ROWS, MIN_ROWS_PER_HIT = 2**16, 16
# Unsorted rows take 3 times as long to read. Past this fraction of the sorted ones, all are sorted again.
MAX_UNSORTED = 1 / 8


class NumpySearcher(RowSearcher):
    def __init__(self, store: HostVectors, metric: Metric) -> None:
        super().__init__(metric)
        self._store = store
        self._pairs = store.tuning.block_pairs
        self._centre = Centre(store, store.dim)
        self._rows = NormedRows(store, np.empty(0, np.float32), None)

    def close(self) -> None:
        self._rows = NormedRows(self._store, np.empty(0, np.float32), None)

    def _catch_up(self, old: Version | None, new: Version) -> None:
        store = self._store
        centre = None
        if self.metric.is_distance:
            self._centre.sync(new)
            centre = self._centre.point
        first = old.size if old and centre is self._rows.centre else 0
        slot_norms = with_capacity(self._rows.norms if first else np.empty(0, np.float32), first, new.size)
        slot_norms[first : new.size] = norms(store.array[first : new.size], centre)
        self._rows = NormedRows(store, slot_norms, centre)

    def rescore(self, queries: NDArray[Any], candidates: Numbers) -> Keys:
        query_numbers = np.arange(len(queries)).repeat(candidates.shape[1])
        with np.errstate(all="ignore"):
            vectors = prepared(queries, self.metric)
            keys = rescore(
                vectors, query_numbers, self._store, candidates.ravel(), self._rows.norms, self.metric
            )
        return np.sort(keys.reshape(candidates.shape))

    def nearest(self, queries: NDArray[Any]) -> Keys:
        """Return each query's best hit."""
        return self.search(queries, SearchRequest(self.metric, 1))[:, 0]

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
            candidates = SingleTopK(self._rows, queries, request).candidates(
                [slice(0, len(self._store))], None
            )
            if len(candidates) == request.k:
                return candidates[None]
        parts = slices(len(queries), max(MAX_BATCH, MIN_PAIRS // len(self._store)))
        return rows_of(np.concatenate([self._search(queries[part], request) for part in parts]))

    def _search(self, queries: Vectors, request: SearchRequest) -> Keys:
        """Search one batch of prepared queries."""
        return (
            self._search_one(queries, request) if len(queries) == 1 else self._search_batch(queries, request)
        )

    def _search_one(self, query: Vectors, request: SearchRequest) -> Keys:
        top_k = SingleTopK(self._rows, query, request)
        size = min(self._pairs, max(SCANNED_ROWS, MIN_ROWS_PER_HIT * request.k))
        for block, flags in self._blocks(request.mask, size):
            top_k.add([block], flags)
        return top_k.keys[None]

    def _search_batch(self, queries: Vectors, request: SearchRequest) -> Keys:
        top_k = BatchTopK(self._rows, queries, request)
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

    def __init__(self, store: HostVectors, metric: Metric, lists: InvertedLists) -> None:
        super().__init__(store, metric)
        self._lists = lists
        self._coarse, self._assigning = centroid_searchers(
            store.tuning, lists.centroids, metric, assigning_metric(metric)
        )
        self._runs: list[slice] = []
        self._unsorted: dict[int, Numbers] = {}

    def _catch_up(self, old: Version | None, new: Version) -> None:
        store = self._store
        lists = self._lists
        if lists.count < new.size:
            added = store.array[lists.count : new.size]  # No row moves before it has a label.
            lists.extend(rows_of(self._assigning.nearest(added)))
        if old and new.size <= (1 + MAX_UNSORTED) * self._runs[-1].stop:
            for label, places in grouped(lists.labels[old.size :]):
                self._unsorted[label] = np.append(self._unsorted.get(label, places[:0]), places + old.size)
            super()._catch_up(old, new)
        else:
            store.arrange(np.argsort(lists.labels, kind="stable"))
            self._runs = [slice(*ends) for ends in pairwise([0, *lists.sizes.cumsum().tolist()])]
            self._unsorted = {}
            super()._catch_up(None, new)  # The norms go by slot, and the rows have moved.

    def _search(self, queries: Vectors, request: SearchRequest) -> Keys:
        if not (nprobe := request.nprobe):
            return super()._search(queries, request)
        probes = self._coarse.top_rows(queries, SearchRequest(request.metric, nprobe))
        if probes.size <= 2 * len(self._runs):  # Few queries share a list.
            pairs = enumerate(probes.tolist())
            return np.array([self._scan(queries[i : i + 1], labels, request) for i, labels in pairs])
        top_k = BatchTopK(self._rows, queries, request)
        for label, places in grouped(probes.ravel()):
            probing, size = places // nprobe, min(self._pairs // len(places), self._rows.block_size)
            for block in split(self._joined(self._members([label]), request.mask), size):
                top_k.add(block, None, probing)
        return np.sort(top_k.keys)

    def _scan(self, query: Vectors, labels: list[int], request: SearchRequest) -> Keys:
        """One query's top k in some lists, which it scores as one unless they are too long."""
        scan, blocks, mask = SingleTopK(self._rows, query, request), self._members(labels), request.mask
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


def centroid_searchers(
    tuning: EngineTuning, centroids: NDArray[Any], *metrics: Metric
) -> list[NumpySearcher]:
    """Return a current searcher for each metric, over one float32 copy of the centroids."""
    store = HostVectors(tuning, centroids.shape[1], np.dtype(np.float32))
    store.append([centroids], len(centroids))
    searchers = {metric: NumpySearcher(store, metric) for metric in metrics}
    with np.errstate(all="ignore"):
        for searcher in searchers.values():
            searcher.sync(Version.fixed(len(centroids)))
    return [searchers[metric] for metric in metrics]
