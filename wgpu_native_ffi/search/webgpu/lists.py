"""Keeping a store's chunks sorted by inverted list.

A chunk still holds consecutive rows, but sorted by list, so that a list is one run of slots in each chunk.
Changes then move a chunk at a time, and never need memory for a second copy of the whole index. A small last
chunk with spare slots, the *tail*, stays in order, and only its list offsets follow each addition.

A chunk's *list offsets* are one array: the member at which each list starts, the member after the last list,
and then each member's row within the chunk. See shaders/search/lists.wgsl.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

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
        order, list_offsets = _order_by_list(labels[first_row:stop_row], store.n_list)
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
        self._first_member = store.n_list + 1  # Where the members start in the array
        self._used = chunk.used

        _, list_offsets = _order_by_list(labels[chunk.start : chunk.stop], store.n_list)
        self._list_offsets = np.resize(list_offsets, len(chunk.list_offsets))  # With room for spare slots
        self._gpu.write(self._span, list_offsets)

    def extend(self, labels: list[int]) -> None:
        """Add the chunk's next rows to the lists that ``labels`` names.

        After a failure this object is inconsistent, and must be replaced.
        """
        offsets = self._list_offsets
        first_member = self._first_member
        for label in labels:
            # The row goes to the end of its list, and the later lists move up by one.
            list_end = first_member + offsets.item(label + 1)
            members_end = first_member + self._used
            offsets[list_end + 1 : members_end + 1] = offsets[list_end:members_end]
            offsets[list_end] = self._used
            offsets[label + 1 : first_member] += _ONE
            self._used += 1
        self._gpu.write(self._span, offsets[: first_member + self._used])


def _order_by_list(labels: Labels, n_list: int) -> tuple[Indices, NDArray[np.uint32]]:
    """Return a chunk's rows in the order of their lists, and the chunk's list offsets."""
    order = labels.argsort(kind="stable")
    list_offsets = np.zeros(n_list + 1 + len(labels), np.uint32)
    list_offsets[1 : n_list + 1] = np.bincount(labels, minlength=n_list).cumsum()
    list_offsets[n_list + 1 :] = order
    return order, list_offsets
