"""The memory policy of a store: what a row costs of the device's budget, and how many rows may be added.

Rows leave some of the budget free, the *headroom*, so that a full index can still be read, saved and
compacted. Half of the headroom is the *overdraft*, which rows may use for a while when they replace others.
Without it, each replaced row of a full index would force a compaction, which moves all the other rows.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...errors import OutOfMemoryError
from ...gpu.internal import Pool

HEADROOM_FRACTION = 1 / 64  # The share of the budget that is headroom
MIN_HEADROOM_BYTES = 4096  # This is added to that share, so that a tiny budget has some headroom too.
MAX_HEADROOM_BYTES = 2**26  # The sum of the two is capped at this.
PARTIAL_CHUNKS = 8  # The headroom also holds the list offsets of this many chunks that are not full.

_ADVICE_FOR_FLOATS = (
    'use a QuantizedIndex, which keeps 1, 2 or 4 bits a value on the GPU, use device="cpu", or search with '
    "wn.knn, which streams the rows"
)
# The end of the out-of-memory message. A quantized index stores uint32, and a binary index stores uint8.
ADVICE_BY_DTYPE = {
    "float32": f'halve the rows with dtype="float16", {_ADVICE_FOR_FLOATS}',
    "float16": _ADVICE_FOR_FLOATS,
    "uint32": 'use fewer bits if it has 2 or 4, or use device="cpu"',
    "uint8": 'or use device="cpu"',
}


class RowCapacity:
    """Works out how many more rows of one store fit the memory that the pool has free.

    The argument ``row_bytes`` counts a row's vector and its part of the list offsets.
    """

    def __init__(
        self, pool: Pool, row_bytes: int, dtype: np.dtype[Any], chunk_rows: int, n_list: int
    ) -> None:
        self._pool = pool
        self._dtype = dtype
        self._n_list = n_list

        self.row_bytes = row_bytes
        if dtype.kind == "f":
            self.row_bytes += 4  # The row's norm
        # Each chunk also has an offset for each list. The rows of a full chunk share that cost.
        self._amortized_row_bytes = self.row_bytes + 4 * n_list / chunk_rows

    @property
    def headroom_bytes(self) -> int:
        """The part of the budget that rows leave free."""
        share = int(self._pool.budget.limit * HEADROOM_FRACTION)
        return min(share + MIN_HEADROOM_BYTES, MAX_HEADROOM_BYTES) + PARTIAL_CHUNKS * 4 * self._n_list

    @property
    def overdraft_rows(self) -> int:
        """The number of rows that may go into the headroom, until those they replace are compacted away."""
        return self.headroom_bytes // 2 // self.row_bytes

    @property
    def affordable_rows(self) -> int:
        """The number of rows that new buffers have memory for. It is negative while some are overdrawn."""
        free_bytes = self._pool.available - self.headroom_bytes
        return max(int(free_bytes // self._amortized_row_bytes), -self.overdraft_rows)

    @property
    def is_overdrawn(self) -> bool:
        """True if some of the headroom is in use."""
        return self._pool.available < self.headroom_bytes

    def out_of_memory_error(self, rows: int, excess_rows: int) -> OutOfMemoryError:
        """Return the error for an addition of ``rows`` rows, of which ``excess_rows`` do not fit."""
        available = max(self.affordable_rows, 0) * self.row_bytes
        needed = available + excess_rows * self.row_bytes
        budget = self._pool.budget
        holder = "the GPU" if budget.is_short else f"the budget of {budget.cap:,}"
        return OutOfMemoryError(
            f"Adding {rows:,} rows needs {needed:,} bytes of GPU memory, and {holder} has {available:,} left "
            f"for rows. {self._pool.memory_advice}, {ADVICE_BY_DTYPE[self._dtype.name]}.",
            needed,
            available,
        )
