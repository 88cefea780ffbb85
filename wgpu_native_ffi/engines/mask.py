"""Which rows a search may find. Filters and removal both come down to this."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import popcounts
from .._util.sizes import ceil_div

# For more rows at a time, or more changes in all, packing the flags anew costs less.
MAX_UPDATED_ROWS, MAX_CHANGES = 128, 2**14


class Mask:
    """A copy of a flag for each row, as ``bits`` in whole words. See shaders/search/slots.wgsl.

    ``changed_words`` lists what each change has touched, for those who keep a copy of the bits. A mask that
    ``is_cached`` serves many searches, so it pays to list its `rows`.
    """

    def __init__(self, flags: NDArray[np.bool_], is_cached: bool = False) -> None:
        self._size, packed = len(flags), np.packbits(flags, bitorder="little")
        self.bits = self._words = np.append(packed, np.zeros(-len(packed) % 8, np.uint8)).view(np.uint64)
        self.changed_words: list[int] = []
        self._flags: NDArray[np.bool_] | None = None
        self._count: int | None = None
        self._rows: NDArray[np.uint32] | None = None
        self.is_cached = is_cached

    @property
    def flags(self) -> NDArray[np.bool_]:
        if self._flags is None:
            self._flags = self.unpacked()
        return self._flags

    def unpacked(self) -> NDArray[np.bool_]:
        """A copy of `flags`."""
        return np.unpackbits(self.bits.view(np.uint8), count=self._size, bitorder="little").view(np.bool_)

    @property
    def rows(self) -> NDArray[np.uint32]:
        """Those that are allowed, ascending. It is the same array for as long as they stay the same."""
        if self._rows is None:
            self._rows = np.flatnonzero(self.unpacked()).astype(np.uint32)
        return self._rows

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in (self._words, self._flags, self._rows) if each is not None)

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
        self._reserve(words)
        as_bytes = self._words.view(np.uint8)
        for word in {row // 64 for row in (*cleared.tolist(), *range(self._size, size))}:
            packed = np.packbits(flags[64 * word : 64 * word + 64], bitorder="little")
            as_bytes[8 * word : 8 * word + len(packed)] = packed
            self.changed_words.append(word)
        self.bits, self._size, self._flags, self._count = self._words[:words], size, flags, count
        self._rows = None
        return True

    def assign(self, size: int, rows: NDArray[np.intp], flags: NDArray[np.bool_]) -> None:
        """Grow to ``size``, and set the flags of some distinct ``rows``. An interrupt leaves it unusable."""
        self._reserve(words := mask_bytes(size) // 8)
        places, bits = rows >> 6, np.uint64(1) << (rows & 63).astype(np.uint64)
        flipped = ((self._words[places] & bits != 0) != flags).nonzero()[0]
        if len(flipped):
            self._count, self._rows = self.count + 2 * int(flags[flipped].sum()) - len(flipped), None
            np.bitwise_xor.at(self._words, places[flipped], bits[flipped])
        self.changed_words += [*places[flipped].tolist(), *range(len(self.bits), words)]
        self.bits, self._size, self._flags = self._words[:words], size, None

    def _reserve(self, words: int) -> None:
        if words > len(self._words):
            self._words = np.append(self._words, np.zeros(words * 3 // 2 + 2 - len(self._words), np.uint64))


class FilterLists(NamedTuple):
    """Selective filters as inverted lists: the `Mask.rows` of each. A query visits only its own list.

    ``of_query`` has that list's number. It is None if there is only one.
    """

    rows: tuple[NDArray[np.uint32], ...]
    of_query: NDArray[np.intp] | None = None


def mask_bytes(rows: int) -> int:
    return 8 * ceil_div(rows, 64)
