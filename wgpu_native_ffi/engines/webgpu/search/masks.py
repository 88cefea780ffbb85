"""Getting a search's mask or filter lists into its scratch memory, with as few bytes as possible."""

from __future__ import annotations

import weakref

from ....gpu.internal import Block, Span, write
from ...mask import Mask
from ..hardware import Gpu
from .filter_lists import PackedLists

MAX_WRITTEN_WORDS = 8  # One at a time. For more, a single write of the whole mask is faster.


class MaskUploads:
    """It knows what each block was left with. The pool may have lent the block to others since."""

    def __init__(self, gpu: Gpu) -> None:
        self._queue = gpu.queue
        # The mask, how many of its changes the block has, and the block's count of acquisitions
        self._held: weakref.WeakKeyDictionary[Block, tuple[weakref.ref[object], int, int]]
        self._held = weakref.WeakKeyDictionary()

    def upload(self, mask: Mask, span: Span) -> bool:
        """Into a span that this thread has acquired. Returns whether anything had to be written."""
        block, bits, changes = span.block, mask.bits, self._take(span.block, mask)
        words = None if changes is None else set(mask.changed_words[changes:])
        if words is None or len(words) > MAX_WRITTEN_WORDS:
            write(self._queue, span.part(0, bits.nbytes), bits, bits.dtype)
        else:
            for word in words:
                self._queue.write(block, span.offset + bits.itemsize * word, bits[word : word + 1])
        self._held[block] = weakref.ref(mask), len(mask.changed_words), block.acquisitions
        return words != set()

    def upload_lists(self, lists: PackedLists, span: Span) -> bool:
        """Like `upload`."""
        if is_new := self._take(span.block, lists) is None:
            for start, part in zip(lists.shape.starts, lists.parts, strict=False):
                write(self._queue, span.part(start, part.nbytes), part, part.dtype)
        self._held[span.block] = weakref.ref(lists), 0, span.block.acquisitions
        return is_new

    def _take(self, block: Block, contents: object) -> int | None:
        """How many changes of ``contents`` the block has, if it has them at all. It is then forgotten."""
        held = self._held.pop(block, None)
        return held[1] if held and held[0]() is contents and held[2] == block.acquisitions - 1 else None
