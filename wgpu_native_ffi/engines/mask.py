"""Which rows a search may find. Filters and removal both come down to this."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import popcounts
from .._util.sizes import ceil_div


class Mask:
    """A copy of a flag for each row, as ``bits`` in whole words. See shaders/search/slots.wgsl."""

    def __init__(self, flags: NDArray[np.bool_]) -> None:
        self._size, packed = len(flags), np.packbits(flags, bitorder="little")
        self.bits = np.append(packed, np.zeros(-len(packed) % 8, np.uint8)).view(np.uint64)

    @cached_property
    def flags(self) -> NDArray[np.bool_]:
        return np.unpackbits(self.bits.view(np.uint8), count=self._size, bitorder="little").view(np.bool_)

    @cached_property
    def count(self) -> int:
        return int(popcounts(self.bits).sum())

    def is_like(self, other: Mask) -> bool:
        return self._size == other._size and bool((self.bits == other.bits).all())


def mask_bytes(rows: int) -> int:
    return 8 * ceil_div(rows, 64)
