"""Searches vectors in host memory. This module decides which blocks of rows meet which queries.

scan.py scores the blocks for a single query, and screen.py scores them for a batch. A *prepared* query is
contiguous float32, and has norm 1 or 0 if the metric is cosine.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.arrays import with_capacity
from ..._util.blocks import split_slices
from ...compute.cpu import norms
from ...compute.engine import Indices, Vectors
from ...compute.metrics import Metric
from ..keys import Keys, rows_of
from ..protocol import RowSearcher
from ..request import SearchRequest
from ..rows.lists import InvertedLists, Labels, assigning_metric, group_by_label
from ..rows.mask import Mask
from ..rows.second_lists import SecondListChooser
from ..rows.version import Version
from ..screening import Centre
from ..tuning import EngineTuning
from ..vectors import prepare_vectors
from .scan import SingleTopK
from .screen import BatchTopK, NormedRows, rescore_pairs
from .store import HostVectors, Selection, selection_size, split_selection

BATCH_SIZE = 512  # The queries that are searched together
MIN_BATCH_PAIRS = 2**16  # With few rows, a batch grows until it has this many pairs of a query and a row.
IVF_BATCH_SIZE = 8192  # An IVF batch has more queries, because each inverted list gets only some of them.

# If a mask allows less than this fraction of the rows, copying them out costs less than scoring the others.
SPARSE_MASK_SHARE = 1 / 4

SCANNED_ROWS = 2**16  # A single query takes this many rows at a time, so that their scores stay in the cache.
MIN_SCANNED_ROWS_PER_HIT = 16  # With a large k it takes more: at least this many times k.

# Unsorted rows take 3 times as long to read. Past this fraction of the sorted rows, all are sorted again.
MAX_UNSORTED_SHARE = 1 / 8


class NumpySearcher(RowSearcher):
    """Searches all the allowed rows of a store exactly. It keeps the rows' centre and their norms."""

    def __init__(self, store: HostVectors, metric: Metric) -> None:
        super().__init__(metric)
        self._store = store
        self._max_pairs = store.tuning.block_pairs  # The most scores to hold in memory at a time
        self._centre = Centre(store, store.dim)
        self._rows = NormedRows(store, np.empty(0, np.float32), None)

    def close(self) -> None:
        self._rows = NormedRows(self._store, np.empty(0, np.float32), None)

    def _catch_up(self, old: Version | None, new: Version) -> None:
        """Compute the norms of the new rows, or of all the rows if the centre has moved."""
        store = self._store
        centre = None
        if self.metric.is_distance:  # Only distances stay the same when the origin moves.
            self._centre.sync(new)
            centre = self._centre.point

        can_keep_norms = centre is self._rows.centre
        kept_count = old.size if old is not None and can_keep_norms else 0
        kept_norms = self._rows.norms if kept_count else np.empty(0, np.float32)
        slot_norms = with_capacity(kept_norms, kept_count, new.size)
        slot_norms[kept_count : new.size] = norms(store.array[kept_count : new.size], centre)
        self._rows = NormedRows(store, slot_norms, centre)

    def rescore(self, queries: NDArray[Any], candidates: Indices) -> Keys:
        query_numbers = np.arange(len(queries)).repeat(candidates.shape[1])
        with np.errstate(all="ignore"):
            vectors = prepare_vectors(queries, self.metric)
            keys = rescore_pairs(
                vectors, query_numbers, self._store, candidates.ravel(), self._rows.norms, self.metric
            )
        return np.sort(keys.reshape(candidates.shape))

    def search_nearest(self, queries: NDArray[Any]) -> Keys:
        """Return the key of each query's best hit, as a 1-D array."""
        return self.search(queries, SearchRequest(self.metric, 1))[:, 0]

    def search(self, queries: NDArray[Any], request: SearchRequest) -> Keys:
        if len(queries) == 1:
            with np.errstate(all="ignore"):
                return self._search_prepared(prepare_vectors(queries, request.metric), request)

        store = self._store
        keys = np.empty((len(queries), request.k), np.int64)
        batch_size = max(BATCH_SIZE, MIN_BATCH_PAIRS // len(store))
        if request.nprobe:
            batch_size = min(IVF_BATCH_SIZE, self._max_pairs // request.nprobe)
        # The batch's hits and its prepared queries must each fit in a block of memory too.
        batch_size = min(batch_size, self._max_pairs // request.k, store.tuning.block_values // store.dim)

        for batch in split_slices(len(queries), max(batch_size, 1)):
            with np.errstate(all="ignore"):
                keys[batch] = self._search_prepared(prepare_vectors(queries[batch], request.metric), request)
        return keys

    def find_top_rows(self, queries: Vectors, request: SearchRequest) -> NDArray[Any]:
        """Return the rows of each prepared query's top k, in no order and without their scores."""
        if len(queries) == 1:
            all_slots = slice(0, len(self._store))
            candidates = SingleTopK(self._rows, queries, request).find_candidates([all_slots], None)
            if len(candidates) == request.k:  # These must be the top k, so none needs an exact score.
                return candidates[None]

        batches = split_slices(len(queries), max(BATCH_SIZE, MIN_BATCH_PAIRS // len(self._store)))
        return rows_of(np.concatenate([self._search_prepared(queries[batch], request) for batch in batches]))

    def _search_prepared(self, queries: Vectors, request: SearchRequest) -> Keys:
        """Search one batch of prepared queries, and return each query's top k, best first."""
        if len(queries) == 1:
            return self._search_one(queries, request)
        return self._search_batch(queries, request)

    def _search_one(self, query: Vectors, request: SearchRequest) -> Keys:
        top_k = SingleTopK(self._rows, query, request)
        block_size = min(self._max_pairs, max(SCANNED_ROWS, MIN_SCANNED_ROWS_PER_HIT * request.k))
        for block, flags in self._allowed_blocks(request, block_size):
            top_k.add([block], flags)
        return top_k.keys[None]

    def _search_batch(self, queries: Vectors, request: SearchRequest) -> Keys:
        top_k = BatchTopK(self._rows, queries, request)
        block_size = min(self._max_pairs // len(queries), self._rows.block_size)
        for block, flags in self._allowed_blocks(request, block_size):
            top_k.add(block, flags, slice(None))
        return np.sort(top_k.keys)

    def _allowed_blocks(
        self, request: SearchRequest, block_size: int
    ) -> Iterator[tuple[Selection, NDArray[np.bool_] | None]]:
        """Return an iterator over blocks of slots that together cover all the rows that the request needs.

        Each block comes with the mask's flags, or with None if all of its rows are allowed.
        """
        store = self._store
        mask = request.mask
        if mask and mask.count < SPARSE_MASK_SHARE * len(store):
            allowed_slots = store.slots_of(mask.rows.astype(np.intp))
            return ((block, None) for block in split_selection(allowed_slots, block_size))
        flags = mask.flags if mask else None
        blocks = split_slices(len(store), block_size)
        return ((block, flags) for block in blocks if block.stop > request.first_row)


class NumpyIvfSearcher(NumpySearcher):
    """Searches only the inverted lists whose centroids are nearest to each query.

    It sorts the store by list from time to time. A list is therefore one run of consecutive slots, plus its
    *unsorted* rows, which have been added since then. An unsorted row is in the slot of its own number.
    The runs go by the rows' first lists. The rows that have a list as their second are scattered.
    """

    def __init__(self, store: HostVectors, metric: Metric, lists: InvertedLists) -> None:
        super().__init__(store, metric)
        self._lists = lists
        # Both search the centroids: the first for the lists that a query probes, the second for a row's list.
        self._probing_searcher, self._assigning_searcher = make_centroid_searchers(
            store.tuning, lists.centroids, metric, assigning_metric(metric)
        )
        self._runs: list[slice] = []  # The sorted slots of each list
        self._unsorted: dict[int, Indices] = {}  # The other slots, for each list that has any
        self._second_lists = SecondListChooser(lists.centroids, metric) if lists.per_row > 1 else None
        self._second_rows: dict[int, Indices] = {}  # The rows that have each list as their second, if any

    def _catch_up(self, old: Version | None, new: Version) -> None:
        """Assign the new rows to lists, and sort the store again if too many of its rows are unsorted."""
        store = self._store
        lists = self._lists
        if lists.count < new.size:
            # No row moves before it has a label, so these rows' slots are their own numbers.
            unlabelled = store.array[lists.count : new.size]
            labels: Labels = rows_of(self._assigning_searcher.search_nearest(unlabelled))
            if self._second_lists:
                labels = self._second_lists.add_second_labels(unlabelled, labels)
            lists.extend(labels)

        # The last run ends where the sorted rows do.
        if old is not None and new.size <= (1 + MAX_UNSORTED_SHARE) * self._runs[-1].stop:
            first_new = old.size
            _append_by_label(self._unsorted, lists.labels, first_new)
            super()._catch_up(old, new)
        else:
            first_new = 0
            store.arrange(np.argsort(lists.labels, kind="stable"))
            boundaries = [0, *np.bincount(lists.labels, minlength=len(lists.sizes)).cumsum().tolist()]
            self._runs = [slice(start, stop) for start, stop in pairwise(boundaries)]
            self._unsorted = {}
            self._second_rows = {}
            super()._catch_up(None, new)  # The norms go by slot, so none can be kept once the rows move.
        if self._second_lists:
            _append_by_label(self._second_rows, lists.all_labels[:, 1], first_new)

    def _search_prepared(self, queries: Vectors, request: SearchRequest) -> Keys:
        nprobe = request.nprobe
        if not nprobe:
            return super()._search_prepared(queries, request)

        # The labels of the lists to visit have the shape (queries, nprobe).
        probes = self._probing_searcher.find_top_rows(queries, SearchRequest(request.metric, nprobe))

        if probes.size <= 2 * len(self._runs):  # Few queries share a list, so each is searched by itself.
            keys = [
                self._scan_lists(queries[i : i + 1], labels, request)
                for i, labels in enumerate(probes.tolist())
            ]
            return np.array(keys)

        # Each list is read once, for all the queries that probe it.
        top_k = BatchTopK(self._rows, queries, request, has_repeats=self._second_lists is not None)
        for label, probe_numbers in group_by_label(probes.ravel()):
            query_numbers = probe_numbers // nprobe
            block_size = min(self._max_pairs // len(query_numbers), self._rows.block_size)
            slots = self._join_allowed_slots(self._slots_of_lists([label]), request.mask)
            for block in split_selection(slots, block_size):
                top_k.add(block, None, query_numbers)
        return np.sort(top_k.keys)

    def _scan_lists(self, query: Vectors, labels: list[int], request: SearchRequest) -> Keys:
        """Return one query's top k among the rows of some lists, as a 1-D array."""
        top_k = SingleTopK(self._rows, query, request)
        blocks = self._slots_of_lists(labels)
        mask = request.mask
        if mask and mask.count < SPARSE_MASK_SHARE * len(self._store):
            blocks = [self._join_allowed_slots(blocks, mask)]
            mask = None
        flags = mask.flags if mask else None

        # All the lists are scored in one call, unless their scores would take too much memory.
        if len(self._store) > self._max_pairs and sum(map(selection_size, blocks)) > self._max_pairs:
            for block in blocks:
                for part in split_selection(block, self._max_pairs):
                    top_k.add([part], flags)
        else:
            top_k.add(blocks, flags)
        return top_k.keys

    def _slots_of_lists(self, labels: list[int]) -> list[Selection]:
        """Return the run of each of these lists, and then one array of all their other slots, if any.

        No slot comes twice.
        """
        blocks: list[Selection] = [self._runs[label] for label in labels]
        scattered: list[Any] = [self._unsorted[label] for label in labels if label in self._unsorted]
        second_rows = [self._second_rows[label] for label in labels if label in self._second_rows]
        if second_rows:
            is_probed = np.zeros(len(self._runs), np.bool_)
            is_probed[labels] = True
            rows = np.concatenate(second_rows)
            scattered.append(self._store.slots_of(rows[~is_probed[self._lists.labels[rows]]]))
        if scattered:
            blocks.append(np.concatenate(scattered))
        return blocks

    def _join_allowed_slots(self, blocks: list[Selection], mask: Mask | None) -> Selection:
        """Return, as one selection, the slots of all the blocks whose rows the mask allows."""
        if len(blocks) == 1 and not mask:
            return blocks[0]
        rows = np.concatenate([self._store.rows_at(block) for block in blocks])
        if mask:
            rows = rows[mask.flags[rows]]
        return self._store.slots_of(rows)


def _append_by_label(rows_by_label: dict[int, Indices], labels: Labels, first_row: int) -> None:
    """Append each row from ``first_row`` on to the array of its label."""
    for label, positions in group_by_label(labels[first_row:]):
        earlier_rows = rows_by_label.get(label, positions[:0])
        rows_by_label[label] = np.append(earlier_rows, positions + first_row)


def make_centroid_searchers(
    tuning: EngineTuning, centroids: NDArray[Any], *metrics: Metric
) -> list[NumpySearcher]:
    """Return a searcher of the centroids for each metric, ready to use. They share one float32 store."""
    store = HostVectors(tuning, centroids.shape[1], np.dtype(np.float32))
    store.append([centroids], len(centroids))
    searchers = {metric: NumpySearcher(store, metric) for metric in metrics}  # Equal metrics share one.
    with np.errstate(all="ignore"):
        for searcher in searchers.values():
            searcher.sync(Version.fixed(len(centroids)))
    return [searchers[metric] for metric in metrics]
