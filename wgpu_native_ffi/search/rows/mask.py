"""Which rows a search may find. Filters and removal both come down to this."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._util.arrays import popcounts, with_capacity
from ..._util.sizes import ceil_div

MAX_FILTER_LISTS = 1024  # In one search


class Mask:
    """A copy of a flag for each row, as ``bits`` in whole words. See shaders/search/slots.wgsl.

    ``changed_words`` lists what each change has touched, for those who keep a copy of the bits. A mask that
    ``is_cached`` serves many searches, so it pays to list its `rows`.
    """

    def __init__(self, flags: NDArray[np.bool_], is_cached: bool = False) -> None:
        self._size, packed = len(flags), np.packbits(flags, bitorder="little")
        self.bits = self._words = np.append(packed, np.zeros(-len(packed) % 8, np.uint8)).view(np.uint64)
        self.changed_words: list[int] = []
        self._flags: NDArray[np.bool_] | None = None  # Like the words, it may have spare capacity.
        self._count: int | None = None
        self._rows: NDArray[np.uint32] | None = None
        self.is_cached = is_cached

    @property
    def flags(self) -> NDArray[np.bool_]:
        if self._flags is None:
            self._flags = self.unpacked()
        return self._flags[: self._size]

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

    def assign(self, size: int, rows: list[int], flags: list[bool]) -> None:
        """Grow to ``size``, and set the flags of a few ``rows``. An interrupt leaves it unusable."""
        if size > self._size:
            self._grow(size)
        as_bytes = self._words.data.cast("B")
        count = self.count
        for row, flag in zip(rows, flags, strict=True):
            bit = 1 << row % 8
            if bool(as_bytes[row // 8] & bit) != flag:
                as_bytes[row // 8] ^= bit
                count += 1 if flag else -1
                self.changed_words.append(row // 64)
                self._rows = None
                if self._flags is not None:
                    self._flags[row] = flag
        self._count = count

    def _grow(self, size: int) -> None:
        """The new rows are not allowed."""
        word_count = mask_bytes(size) // 8
        self.changed_words += range(len(self.bits), word_count)
        self._words = with_capacity(self._words, len(self.bits), word_count)
        self.bits = self._words[:word_count]
        if self._flags is not None:
            self._flags = with_capacity(self._flags, self._size, size)
        self._size = size


class FilterLists(NamedTuple):
    """Selective filters as inverted lists: the `Mask.rows` of each. A query visits only its own list.

    ``of_query`` has that list's number. It is None if there is only one.
    """

    rows: tuple[NDArray[np.uint32], ...]
    of_query: NDArray[np.intp] | None = None


def mask_bytes(rows: int) -> int:
    return 8 * ceil_div(rows, 64)
