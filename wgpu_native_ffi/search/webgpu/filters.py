"""Getting a search's mask or its selective filters into scratch memory, with as few bytes as possible.

Selective filters take the form of shaders/search/lists.wgsl, so that the IVF strategies can search them.
Each filter is a list, whose members name slots. A query has one probe, which the host gives.
"""

from __future__ import annotations

import weakref
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._util.sizes import power_of_two_above, round_up
from ...compute.gpu import Gpu
from ...gpu.internal import Block, Span
from ..rows.mask import Mask
from .chunks import Chunk

MIN_CAPACITY = 16

MAX_WRITTEN_WORDS = 8  # One at a time. For more, a single write of the whole mask is faster.


class ListShape(NamedTuple):
    """All that a plan knows of the lists. Counts are rounded up, so that it serves other filters too."""

    n_list: int
    typical: int  # Rows in a list
    longest: int
    capacities: tuple[int, ...]  # The members that each chunk has memory for
    starts: tuple[int, ...]  # The byte at which each chunk's lists start, and the one after the last


class PackedLists:
    """``parts`` has each chunk's list offsets and members."""

    def __init__(
        self, rows: tuple[NDArray[np.uint32], ...], chunks: tuple[Chunk, ...], alignment: int
    ) -> None:
        self._rows, self._chunks, n_list = rows, chunks, power_of_two_above(len(rows))
        bounds = np.array([*(chunk.start for chunk in chunks), chunks[-1].stop], np.uint32)
        ends = np.array([each.searchsorted(bounds) for each in rows])
        self.parts = [_packed(rows, ends[:, i : i + 2], chunk, n_list) for i, chunk in enumerate(chunks)]
        capacities = tuple(power_of_two_above(max(int(part[n_list]), MIN_CAPACITY)) for part in self.parts)
        sizes = (round_up(4 * (n_list + 1 + each), alignment) for each in capacities)
        typical, longest = (power_of_two_above(int(each)) for each in (ends[:, -1].mean(), ends[:, -1].max()))
        self.shape = ListShape(n_list, typical, longest, capacities, (0, *accumulate(sizes)))

    def is_of(self, rows: tuple[NDArray[np.uint32], ...], chunks: tuple[Chunk, ...]) -> bool:
        return chunks is self._chunks and [*map(id, rows)] == [*map(id, self._rows)]


def _packed(
    rows: tuple[NDArray[np.uint32], ...], ends: NDArray[np.intp], chunk: Chunk, n_list: int
) -> NDArray[np.uint32]:
    offsets = np.zeros(n_list + 1, np.uint32)
    offsets[1 : len(rows) + 1] = ends[:, 1] - ends[:, 0]
    members = (each[start:stop] for each, (start, stop) in zip(rows, ends.tolist(), strict=True))
    packed = np.concatenate([offsets.cumsum(dtype=np.uint32), *members])
    if chunk.start or chunk.slots is not None:
        packed[n_list + 1 :] = chunk.slots_of(packed[n_list + 1 :])
    return packed


class MaskUploads:
    """It knows what each block was left with. The pool may have lent the block to others since."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        # The mask, how many of its changes the block has, and the block's count of acquisitions
        self._held: weakref.WeakKeyDictionary[Block, tuple[weakref.ref[object], int, int]]
        self._held = weakref.WeakKeyDictionary()

    def upload(self, mask: Mask, span: Span) -> bool:
        """Into a span that this thread has acquired. Returns whether anything had to be written."""
        block, bits, changes = span.block, mask.bits, self._take(span.block, mask)
        words = None if changes is None else set(mask.changed_words[changes:])
        if words is None or len(words) > MAX_WRITTEN_WORDS:
            self._gpu.write(span, bits)
        else:
            for word in words:
                self._gpu.write(span.part(bits.itemsize * word, bits.itemsize), bits[word : word + 1])
        self._held[block] = weakref.ref(mask), len(mask.changed_words), block.acquisitions
        return words != set()

    def upload_lists(self, lists: PackedLists, span: Span) -> bool:
        """Like `upload`."""
        if is_new := self._take(span.block, lists) is None:
            for start, part in zip(lists.shape.starts, lists.parts, strict=False):
                self._gpu.write(span.part(start, part.nbytes), part)
        self._held[span.block] = weakref.ref(lists), 0, span.block.acquisitions
        return is_new

    def _take(self, block: Block, contents: object) -> int | None:
        """How many changes of ``contents`` the block has, if it has them at all. It is then forgotten."""
        held = self._held.pop(block, None)
        return held[1] if held and held[0]() is contents and held[2] == block.acquisitions - 1 else None
