"""Getting a search's mask into its scratch memory, with as few bytes as possible."""

from __future__ import annotations

import weakref

from ....gpu.internal import Block, Span, write
from ...mask import Mask
from ..hardware import Gpu

MAX_WRITTEN_WORDS = 8  # One at a time. For more, a single write of the whole mask is faster.


class MaskUploads:
    """It knows which mask each block was left with. The pool may have lent the block to others since."""

    def __init__(self, gpu: Gpu) -> None:
        self._queue = gpu.queue
        # The mask, how many of its changes the block has, and the block's count of acquisitions
        self._held: weakref.WeakKeyDictionary[Block, tuple[weakref.ref[Mask], int, int]]
        self._held = weakref.WeakKeyDictionary()

    def upload(self, mask: Mask, span: Span) -> bool:
        """Into a span that this thread has acquired. Returns whether anything had to be written."""
        block, bits, held = span.block, mask.bits, self._held.pop(span.block, None)
        is_there = held and held[0]() is mask and held[2] == block.acquisitions - 1
        words = set(mask.changed_words[held[1] :]) if held and is_there else None
        if words is None or len(words) > MAX_WRITTEN_WORDS:
            write(self._queue, span.part(0, bits.nbytes), bits, bits.dtype)
        else:
            for word in words:
                self._queue.write(block, span.offset + bits.itemsize * word, bits[word : word + 1])
        self._held[block] = weakref.ref(mask), len(mask.changed_words), block.acquisitions
        return words != set()
