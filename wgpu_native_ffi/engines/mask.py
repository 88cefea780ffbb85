"""Which rows a search may find. Filters and removal both come down to this."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ..sizes import ceil_div


class Mask:
    """A flag for each row. The flags must not change while it is in use: engines keep their copy of it.

    ``bits`` has them in whole words. See shaders/parts/slots.wgsl.
    """

    def __init__(self, flags: NDArray[np.bool_]) -> None:
        self.flags = flags
        packed = np.packbits(flags, bitorder="little")
        self.bits = np.append(packed, np.zeros(-len(packed) % 8, np.uint8))
        # Reading the flags again would be a good part of a small search. NumPy 1 has no other way.
        count = getattr(np, "bitwise_count", None)
        self.count = int(count(self.bits.view(np.uint64)).sum() if count else np.count_nonzero(flags))


def mask_bytes(rows: int) -> int:
    return 8 * ceil_div(rows, 64)
