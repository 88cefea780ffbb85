"""Keeping a store's chunks sorted by inverted list.

A chunk still holds consecutive rows, but sorted by list, so that a list is one run of slots in each chunk.
Changes then move a chunk at a time, and never need memory for a second copy of the whole index.
"""

from __future__ import annotations

from itertools import takewhile

import numpy as np

from ...inverted_lists import Labels
from .chunk import mergeable
from .vectors import DeviceVectors

# New rows are sorted together with the chunk before them, unless that is large and this many times larger.
# So there are few small chunks, and a row is moved a few dozen times at most.
SMALL_CHUNK, MERGE_RATIO = 4096, 16


def sort_by_list(store: DeviceVectors, labels: Labels) -> None:
    while unsorted := [i for i, chunk in enumerate(store.chunks) if chunk.slots is None]:
        chunks, place = store.chunks, unsorted[0]
        new = [*takewhile(lambda chunk: chunk.slots is None, chunks[place:])]
        end = place + mergeable(new, store.chunk_rows)
        stop = chunks[end - 1].stop
        while (
            place
            and stop - chunks[place - 1].start <= store.chunk_rows
            and chunks[place - 1].used <= max(SMALL_CHUNK, MERGE_RATIO * (stop - chunks[place].start))
        ):
            place -= 1
        own = labels[chunks[place].start : stop]
        order = np.argsort(own, kind="stable")
        ends = own.searchsorted(np.arange(store.n_list, dtype=own.dtype), "right", order)
        offsets = np.concatenate(([0], ends, order), dtype=np.uint32, casting="unsafe")
        order += chunks[place].start
        store.reorder(place, end, order, offsets)
