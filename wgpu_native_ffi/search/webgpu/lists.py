"""Keeping a store's chunks sorted by inverted list.

A chunk still holds consecutive rows, but sorted by list, so that a list is one run of slots in each chunk.
Changes then move a chunk at a time, and never need memory for a second copy of the whole index. A small last
chunk with spare slots stays in order, and only its list offsets follow each addition.
"""

from __future__ import annotations

from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from ...compute.engine import Numbers
from ...gpu.internal import span_of
from ..rows.lists import Labels
from .chunks import mergeable
from .store import TAIL_ROWS, DeviceVectors

# New rows are sorted together with the chunk before them, unless that is large and this many times larger.
# So there are few small chunks, and a row is moved a few dozen times at most.
SMALL_CHUNK, MERGE_RATIO = 4096, 16
_ONE = np.array(1, np.uint32)


def sort_by_list(store: DeviceVectors, labels: Labels) -> Tail | None:
    has_tail = any(last.spare and len(last.vectors) <= TAIL_ROWS for last in store.chunks[-1:])
    while True:
        chunks = store.chunks[:-1] if has_tail else store.chunks
        if (place := next((i for i, chunk in enumerate(chunks) if chunk.slots is None), None)) is None:
            break
        new = [*takewhile(lambda chunk: chunk.slots is None, chunks[place:])]
        end = place + mergeable(new, store.chunk_rows)
        stop = chunks[end - 1].stop
        while (
            place
            and stop - chunks[place - 1].start <= store.chunk_rows
            and chunks[place - 1].used <= max(SMALL_CHUNK, MERGE_RATIO * (stop - chunks[place].start))
        ):
            place -= 1
        order, offsets = _listed(labels[chunks[place].start : stop], store.n_list)
        order += chunks[place].start
        store.reorder(place, end, order, offsets)
    return Tail(store, labels) if has_tail else None


class Tail:
    """The list offsets of a last chunk that is in order, with a copy on the host."""

    def __init__(self, store: DeviceVectors, labels: Labels) -> None:
        chunk = store.chunks[-1]
        self._gpu = store.gpu
        self._first_member = store.n_list + 1
        assert chunk.list_offsets
        self._span = span_of(chunk.list_offsets)
        self._used = chunk.used
        listed = _listed(labels[chunk.start : chunk.stop], store.n_list)[1]
        self._offsets = np.resize(listed, len(chunk.list_offsets))
        self._gpu.write(self._span, listed)

    def extend(self, labels: list[int]) -> None:
        """For the chunk's next rows. After a failure, it takes a new `Tail`."""
        offsets, first = self._offsets, self._first_member
        for label in labels:
            place, end = first + offsets.item(label + 1), first + self._used
            offsets[place + 1 : end + 1] = offsets[place:end]
            offsets[place] = self._used
            offsets[label + 1 : first] += _ONE
            self._used += 1
        self._gpu.write(self._span, offsets[: first + self._used])


def _listed(labels: Labels, n_list: int) -> tuple[Numbers, NDArray[np.uint32]]:
    """The rows in the order of their lists, and the list offsets."""
    order, offsets = labels.argsort(kind="stable"), np.zeros(n_list + 1 + len(labels), np.uint32)
    offsets[1 : n_list + 1], offsets[n_list + 1 :] = np.bincount(labels, minlength=n_list).cumsum(), order
    return order, offsets
