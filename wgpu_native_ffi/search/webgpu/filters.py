"""Getting a search's mask or its selective filters into scratch memory, with as few bytes as possible.

A *mask* has a bit for each row. A *selective filter* allows so few rows that it is better to list them. Such
filters take the form of shaders/search/lists.wgsl, so that the IVF strategies can search them. Each filter is
a list, whose members name slots. A query has one probe, which the host gives.
"""

from __future__ import annotations

import weakref
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._util.sizes import power_of_two_at_least, round_up
from ...compute.gpu import Gpu
from ...gpu.internal import Block, Span
from ..rows.mask import Mask
from .chunks import Chunk

MIN_MEMBER_CAPACITY = 16  # A chunk's lists have memory for at least this many members.
# Up to this many changed words of a mask are written one by one. For more, one write of it all is faster.
MAX_WRITTEN_WORDS = 8


class ListShape(NamedTuple):
    """All that a plan knows of the filters' lists. Counts are rounded up, so that it serves others too."""

    n_list: int
    typical: int  # The rows in an average list
    longest: int  # The rows in the longest list
    capacities: tuple[int, ...]  # The members that each chunk has memory for
    starts: tuple[int, ...]  # The byte at which each chunk's lists start, and the one after the last


class PackedLists:
    """The lists of some selective filters, on the host, in the layout that the shaders read.

    ``filter_rows`` has each filter's allowed rows, in ascending order. They are divided among the chunks, and
    ``chunk_lists`` gets an array for each chunk: its list offsets, followed by its members.
    """

    def __init__(
        self, filter_rows: tuple[NDArray[np.uint32], ...], chunks: tuple[Chunk, ...], alignment: int
    ) -> None:
        self._filter_rows = filter_rows
        self._chunks = chunks
        n_list = power_of_two_at_least(len(filter_rows))

        # The rows of filter f that lie in chunk c are those from cuts[f, c] up to cuts[f, c + 1].
        chunk_bounds = np.array([*(chunk.start for chunk in chunks), chunks[-1].stop], np.uint32)
        cuts = np.array([rows.searchsorted(chunk_bounds) for rows in filter_rows])
        self.chunk_lists = [
            _pack_chunk_lists(filter_rows, cuts[:, i : i + 2], chunk, n_list)
            for i, chunk in enumerate(chunks)
        ]

        # A chunk's last offset is its count of members.
        capacities = tuple(
            power_of_two_at_least(max(int(packed[n_list]), MIN_MEMBER_CAPACITY))
            for packed in self.chunk_lists
        )
        chunk_bytes = (round_up(4 * (n_list + 1 + capacity), alignment) for capacity in capacities)
        list_lengths = cuts[:, -1]
        self.shape = ListShape(
            n_list,
            typical=power_of_two_at_least(int(list_lengths.mean())),
            longest=power_of_two_at_least(int(list_lengths.max())),
            capacities=capacities,
            starts=(0, *accumulate(chunk_bytes)),
        )

    def matches(self, filter_rows: tuple[NDArray[np.uint32], ...], chunks: tuple[Chunk, ...]) -> bool:
        """Tell whether these lists were packed from the very same arrays and chunks."""
        return chunks is self._chunks and [*map(id, filter_rows)] == [*map(id, self._filter_rows)]


def _pack_chunk_lists(
    filter_rows: tuple[NDArray[np.uint32], ...], cuts: NDArray[np.intp], chunk: Chunk, n_list: int
) -> NDArray[np.uint32]:
    """Return one chunk's list offsets and members. ``cuts`` has a start and a stop in each filter's rows."""
    lengths = np.zeros(n_list + 1, np.uint32)  # The leading 0 becomes the first offset.
    lengths[1 : len(filter_rows) + 1] = cuts[:, 1] - cuts[:, 0]
    members = (rows[start:stop] for rows, (start, stop) in zip(filter_rows, cuts.tolist(), strict=True))
    packed = np.concatenate([lengths.cumsum(dtype=np.uint32), *members])
    if chunk.start or chunk.slots is not None:  # Otherwise each row's number is its slot already.
        packed[n_list + 1 :] = chunk.slots_of(packed[n_list + 1 :])
    return packed


class MaskUploads:
    """Uploads masks and filter lists to scratch memory, and skips what a block holds from the last search.

    The pool may have lent a block to others since then. So a block's record counts only if the block has been
    acquired exactly once more, by the present search. The record is removed while the block is written, so a
    failed upload leaves none.
    """

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        # A record has the mask or the lists, how many of the mask's changes the block has, and the block's
        # count of acquisitions.
        self._records: weakref.WeakKeyDictionary[Block, tuple[weakref.ref[object], int, int]]
        self._records = weakref.WeakKeyDictionary()

    def upload_mask(self, mask: Mask, span: Span) -> bool:
        """Bring the mask into a span that this thread has acquired. Return whether anything was written."""
        block = span.block
        bits = mask.bits
        uploaded_changes = self._pop_record(block, mask)
        stale_words = None if uploaded_changes is None else set(mask.changed_words[uploaded_changes:])

        if stale_words is None or len(stale_words) > MAX_WRITTEN_WORDS:
            self._gpu.write(span, bits)
        else:
            for word in stale_words:
                self._gpu.write(span.part(bits.itemsize * word, bits.itemsize), bits[word : word + 1])
        self._records[block] = (weakref.ref(mask), len(mask.changed_words), block.acquisitions)
        return stale_words is None or len(stale_words) > 0

    def upload_lists(self, lists: PackedLists, span: Span) -> bool:
        """Bring the lists into a span that this thread has acquired. Return whether anything was written."""
        must_write = self._pop_record(span.block, lists) is None
        if must_write:
            for start, packed in zip(lists.shape.starts, lists.chunk_lists, strict=False):
                self._gpu.write(span.part(start, packed.nbytes), packed)
        self._records[span.block] = (weakref.ref(lists), 0, span.block.acquisitions)
        return must_write

    def _pop_record(self, block: Block, contents: object) -> int | None:
        """Remove a block's record, and return how many changes of ``contents`` the block has.

        The result is None if the block does not hold ``contents`` at all.
        """
        record = self._records.pop(block, None)
        if record is None:
            return None
        reference, uploaded_changes, acquisitions = record
        if reference() is contents and acquisitions == block.acquisitions - 1:
            return uploaded_changes
        return None
