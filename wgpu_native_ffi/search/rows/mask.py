"""Represents the rows that a search may return. Filters and removed rows both come down to a `Mask`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._util.arrays import popcounts, with_capacity
from ..._util.sizes import ceil_div

MAX_FILTER_LISTS = 1024  # The most lists that the `FilterLists` of one search may have
WORD_BYTES = 8  # A mask's bits are kept in uint64 words.
WORD_BITS = 64


class Mask:
    """Holds one bit for each row, which is set if the row is allowed. The ``flags`` are copied.

    ``bits`` has the bits in whole words, lowest bit first, as shaders/search/slots.wgsl reads them. The other
    forms, `flags`, `rows` and `count`, are computed from the bits when they are first needed.

    ``changed_words`` logs the index of each word that `assign` has changed or added, so that an engine can
    update its copy of the bits. ``is_cached`` says that the mask serves many searches, so that it pays to
    list its `rows`.
    """

    def __init__(self, flags: NDArray[np.bool_], is_cached: bool = False) -> None:
        self._size = len(flags)
        packed = np.packbits(flags, bitorder="little")
        padding = np.zeros(-len(packed) % WORD_BYTES, np.uint8)
        self._words = np.append(packed, padding).view(np.uint64)  # It gains spare capacity as the mask grows.
        self.bits = self._words  # The words that are in use
        self.changed_words: list[int] = []
        self.is_cached = is_cached

        self._flags: NDArray[np.bool_] | None = None  # Like the words, the flags may have spare capacity.
        self._count: int | None = None
        self._rows: NDArray[np.uint32] | None = None

    @property
    def flags(self) -> NDArray[np.bool_]:
        """One boolean for each row. The mask keeps this array, and updates it in place."""
        if self._flags is None:
            self._flags = self.unpacked()
        return self._flags[: self._size]

    def unpacked(self) -> NDArray[np.bool_]:
        """Return a new array with one boolean for each row. Unlike `flags`, the mask does not keep it."""
        return np.unpackbits(self.bits.view(np.uint8), count=self._size, bitorder="little").view(np.bool_)

    @property
    def rows(self) -> NDArray[np.uint32]:
        """The allowed rows, in ascending order. This is the same array object until those rows change."""
        if self._rows is None:
            self._rows = np.flatnonzero(self.unpacked()).astype(np.uint32)
        return self._rows

    @property
    def nbytes(self) -> int:
        """The memory that the mask's arrays take at present."""
        return sum(array.nbytes for array in (self._words, self._flags, self._rows) if array is not None)

    @property
    def count(self) -> int:
        """The number of allowed rows."""
        if self._count is None:
            self._count = int(popcounts(self.bits).sum())
        return self._count

    def equals(self, other: Mask) -> bool:
        """Return whether both masks have the same size and allow the same rows."""
        return self._size == other._size and bool((self.bits == other.bits).all())

    def assign(self, size: int, rows: list[int], flags: list[bool]) -> None:
        """Grow the mask to ``size`` rows, and set the flags of a few ``rows``.

        An interrupt leaves the mask unusable, so its owner must then make a new one.
        """
        if size > self._size:
            self._grow(size)

        as_bytes = self._words.data.cast("B")
        count = self.count
        for row, flag in zip(rows, flags, strict=True):
            byte_index = row // 8
            bit = 1 << (row % 8)
            if bool(as_bytes[byte_index] & bit) != flag:
                as_bytes[byte_index] ^= bit
                count += 1 if flag else -1
                self.changed_words.append(row // WORD_BITS)
                self._rows = None
                if self._flags is not None:
                    self._flags[row] = flag
        self._count = count

    def _grow(self, size: int) -> None:
        """Extend the mask to ``size`` rows. The new rows are not allowed."""
        old_word_count = len(self.bits)
        word_count = mask_bytes(size) // WORD_BYTES
        self.changed_words += range(old_word_count, word_count)
        self._words = with_capacity(self._words, old_word_count, word_count)
        self.bits = self._words[:word_count]
        if self._flags is not None:
            self._flags = with_capacity(self._flags, self._size, size)
        self._size = size


class FilterLists(NamedTuple):
    """Selective filters in the form of inverted lists, so that a query visits only the rows that it may find.

    ``rows`` has one list for each filter, which is that filter's `Mask.rows`. ``list_of_query`` has the
    number of each query's list. It is None if all the queries share a single list.
    """

    rows: tuple[NDArray[np.uint32], ...]
    list_of_query: NDArray[np.intp] | None = None


def mask_bytes(rows: int) -> int:
    """Return the size in bytes of the bits of a mask over that many ``rows``."""
    return WORD_BYTES * ceil_div(rows, WORD_BITS)
