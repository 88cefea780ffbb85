"""Keeping a store's chunks sorted by inverted list.

A chunk still holds consecutive rows, but sorted by list, so that a list is one run of slots in each chunk.
Changes then move a chunk at a time, and never need memory for a second copy of the whole index. A small last
chunk with spare slots, the *tail*, stays in order, and only its list offsets follow each addition.

A chunk's *list offsets* are one array: the member at which each list starts, the member after the last list,
and then the chunk's rows in the order of their first lists. See shaders/search/lists.wgsl. If each row is in
two lists, the array ends with an *entry* for each member. See shaders/search/members.wgsl. A tail needs only
those entries then, and leaves the rows out.

All ``labels`` here have a column for each of a row's lists.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...compute.engine import Indices
from ...gpu.internal import span_of
from ..rows.lists import Labels
from .chunks import Chunk, count_mergeable
from .store import TAIL_ROWS, DeviceVectors

# New rows are sorted together with the chunk before them, if that chunk is small. So there are few small
# chunks, and a row is moved a few dozen times at most.
MAX_SMALL_CHUNK_ROWS = 4096  # A chunk of up to this many rows is always small.
MAX_MERGE_RATIO = 16  # So is a chunk with up to this many times as many rows as would join it.

_ONE = np.array(1, np.uint32)  # NumPy would have to convert a Python int for each addition.


def sort_by_list(store: DeviceVectors, labels: Labels) -> TailLists | None:
    """Sort each chunk that is still in order, but for a tail. Return the tail's lists, if there is a tail."""
    has_tail = bool(store.chunks) and _is_tail(store.chunks[-1])
    while True:
        chunks = store.chunks[:-1] if has_tail else store.chunks
        to_merge = _next_chunks_to_sort(chunks, store.chunk_rows)
        if not to_merge:
            break
        first_row = chunks[to_merge[0]].start
        stop_row = chunks[to_merge[-1]].stop
        order, list_offsets = _sorted_list_offsets(labels[first_row:stop_row], store)
        order += first_row
        store.reorder(to_merge.start, to_merge.stop, order, list_offsets)
    return TailLists(store, labels) if has_tail else None


def _is_tail(last_chunk: Chunk) -> bool:
    return last_chunk.spare_slots > 0 and len(last_chunk.vectors) <= TAIL_ROWS


def _next_chunks_to_sort(chunks: Sequence[Chunk], max_rows: int) -> range | None:
    """Return the positions of the chunks that should next become one sorted chunk. None if all are sorted."""
    first = next((position for position, chunk in enumerate(chunks) if chunk.slots is None), None)
    if first is None:
        return None
    unsorted = list(takewhile(lambda chunk: chunk.slots is None, chunks[first:]))
    stop = first + count_mergeable(unsorted, max_rows)
    stop_row = chunks[stop - 1].stop

    # The sorted chunks before those join in, as long as they fit and are small.
    while first > 0:
        previous = chunks[first - 1]
        merged_rows = stop_row - chunks[first].start
        fits = stop_row - previous.start <= max_rows
        is_small = previous.used <= max(MAX_SMALL_CHUNK_ROWS, MAX_MERGE_RATIO * merged_rows)
        if not (fits and is_small):
            break
        first -= 1
    return range(first, stop)


class TailLists:
    """The list offsets of the tail. A copy on the host is edited for new rows, and then uploaded."""

    def __init__(self, store: DeviceVectors, labels: Labels) -> None:
        chunk = store.chunks[-1]
        assert chunk.list_offsets
        self._gpu = store.gpu
        self._span = span_of(chunk.list_offsets)
        self._n_list = store.n_list
        self._per_row = store.lists_per_row
        self._used = chunk.used

        # The rows are in order, so a member's row is its slot, and only the members need to be listed.
        tail_labels = labels[chunk.start : chunk.stop]
        self._list_offsets = np.zeros(len(chunk.list_offsets), np.uint32)
        self._list_offsets[: store.n_list + 1] = _list_starts(tail_labels, store.n_list)
        self._first_member = store.n_list + 1  # The word at which the members start
        members: NDArray[Any]
        if self._per_row == 1:
            members = tail_labels.argsort(axis=0, kind="stable")
        else:
            self._first_member = store.first_entry(chunk)
            members = _entries(tail_labels)
        self._members = self._list_offsets[self._first_member :].reshape(-1, members.shape[1])
        self._members[: len(members)] = members
        self._upload()

    def extend(self, labels: list[list[int]]) -> None:
        """Add the chunk's next rows to the lists that ``labels`` names.

        After a failure this object is inconsistent, and must be replaced.
        """
        starts = self._list_offsets[: self._n_list + 1]
        members = self._members
        for row_labels in labels:
            for label in row_labels:
                # The row goes to the end of its list, and the later lists move up by one.
                list_end = starts.item(label + 1)
                member_count = starts.item(-1)
                members[list_end + 1 : member_count + 1] = members[list_end:member_count]
                members[list_end] = (self._used, *(other for other in row_labels if other != label))
                starts[label + 1 :] += _ONE
            self._used += 1
        self._upload()

    def _upload(self) -> None:
        used_words = self._first_member + self._used * self._per_row * self._members.shape[1]
        self._gpu.write(self._span, self._list_offsets[:used_words])


def _sorted_list_offsets(labels: Labels, store: DeviceVectors) -> tuple[Indices, NDArray[np.uint32]]:
    """Return a chunk's rows in the order of their first lists, and its list offsets once it is so sorted."""
    order = labels[:, 0].argsort(kind="stable")
    parts: list[NDArray[Any]] = [_list_starts(labels, store.n_list), order]
    if store.lists_per_row > 1:
        parts.append(_entries(labels[order]).ravel())
    return order, np.concatenate(parts, dtype=np.uint32, casting="unsafe")


def _list_starts(labels: Labels, n_list: int) -> Indices:
    """Return the member at which each list starts, and then the count of members."""
    return np.append(0, np.bincount(labels.ravel(), minlength=n_list).cumsum())


def _entries(labels: Labels) -> NDArray[np.uint32]:
    """Return each member's slot and its row's other list, given the two labels of the row in each slot."""
    flat_labels = labels.ravel()
    order = flat_labels.argsort(kind="stable")  # Slot i has the positions 2i and 2i + 1.
    entries = np.empty((len(order), 2), np.uint32)
    entries[:, 0] = order >> 1
    entries[:, 1] = flat_labels[order ^ 1]
    return entries
