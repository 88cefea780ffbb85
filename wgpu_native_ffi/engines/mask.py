"""Which rows a search may find. Filters and removal both come down to this."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ..sizes import ceil_div


class Mask:
    """A flag for each row. The flags must not change while it is in use: engines keep their copy of it."""

    def __init__(self, flags: NDArray[np.bool_]) -> None:
        self.flags = flags
        self.count = int(np.count_nonzero(flags))

    def words(self) -> NDArray[np.uint8]:
        """The flags as bits, in whole 32-bit words. See shaders/parts/slots.wgsl."""
        bits = np.zeros(mask_bytes(len(self.flags)), np.uint8)
        bits[: ceil_div(len(self.flags), 8)] = np.packbits(self.flags, bitorder="little")
        return bits


def mask_bytes(rows: int) -> int:
    return 4 * ceil_div(rows, 32)
