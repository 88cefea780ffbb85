"""Which rows a search may find. Filters and removal both come down to this."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import popcounts
from .._util.sizes import ceil_div

# For more rows at a time, or more changes in all, packing the flags anew costs less.
MAX_UPDATED_ROWS, MAX_CHANGES = 128, 2**14


class Mask:
    """A copy of a flag for each row, as ``bits`` in whole words. See shaders/search/slots.wgsl.

    ``changed_words`` lists what each `update` has touched, for those who keep a copy of the bits.
    """

    def __init__(self, flags: NDArray[np.bool_]) -> None:
        self._size, packed = len(flags), np.packbits(flags, bitorder="little")
        self.bits = self._words = np.append(packed, np.zeros(-len(packed) % 8, np.uint8)).view(np.uint64)
        self.changed_words: list[int] = []
        self._flags: NDArray[np.bool_] | None = None
        self._count: int | None = None

    @property
    def flags(self) -> NDArray[np.bool_]:
        if self._flags is None:
            unpacked = np.unpackbits(self.bits.view(np.uint8), count=self._size, bitorder="little")
            self._flags = unpacked.view(np.bool_)
        return self._flags

    @property
    def count(self) -> int:
        if self._count is None:
            self._count = int(popcounts(self.bits).sum())
        return self._count

    def is_like(self, other: Mask) -> bool:
        return self._size == other._size and bool((self.bits == other.bits).all())

    def update(self, flags: NDArray[np.bool_], count: int, cleared: NDArray[np.intp]) -> bool:
        """Follow ``flags``, which have grown or been ``cleared`` in some rows, and have ``count`` set.

        It keeps them, not a copy. Returns False, with nothing done, where a new mask would be quicker.
        """
        size, words = len(flags), mask_bytes(len(flags)) // 8
        if size - self._size + len(cleared) > MAX_UPDATED_ROWS or len(self.changed_words) > MAX_CHANGES:
            return False
        if words > len(self._words):
            self._words = np.append(self._words, np.zeros(words // 2 + 2, np.uint64))
        as_bytes = self._words.view(np.uint8)
        for word in {row // 64 for row in (*cleared.tolist(), *range(self._size, size))}:
            packed = np.packbits(flags[64 * word : 64 * word + 64], bitorder="little")
            as_bytes[8 * word : 8 * word + len(packed)] = packed
            self.changed_words.append(word)
        self.bits, self._size, self._flags, self._count = self._words[:words], size, flags, count
        return True


def mask_bytes(rows: int) -> int:
    return 8 * ceil_div(rows, 64)
