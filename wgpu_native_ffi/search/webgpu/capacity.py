"""The memory policy: what rows cost of the budget, and how much of it they may take."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...errors import OutOfMemoryError
from ...gpu.internal import Pool

# Rows leave this much of the budget free, so that a full index can still be read, saved and compacted.
# Half of it is the overdraft, without which each replaced row of a full index would move all the others.
HEADROOM_FRACTION, MIN_HEADROOM, MAX_HEADROOM = 1 / 64, 4096, 2**26
# The headroom also holds the list offsets of so many chunks that are not full.
SPARE_LIST_OFFSETS = 8

_FOR_FLOATS = (
    'use a QuantizedIndex, which keeps 1, 2 or 4 bits a value on the GPU, use device="cpu", or search with '
    "wn.knn, which streams the rows"
)
WAYS_OUT = {
    "float32": f'halve the rows with dtype="float16", {_FOR_FLOATS}',
    "float16": _FOR_FLOATS,
    "uint32": 'use fewer bits if it has 2 or 4, or use device="cpu"',
    "uint8": 'or use device="cpu"',
}


class Capacity:
    def __init__(
        self, pool: Pool, vector_bytes: int, dtype: np.dtype[Any], chunk_rows: int, n_list: int
    ) -> None:
        self._pool, self._dtype, self._n_list = pool, dtype, n_list
        self.row_bytes = vector_bytes + 4 * (dtype.kind == "f") + 4 * bool(n_list)  # Its norm, and its number
        self._with_list_offsets = self.row_bytes + 4 * n_list / chunk_rows

    @property
    def headroom(self) -> int:
        """In bytes."""
        share = min(int(self._pool.budget.limit * HEADROOM_FRACTION) + MIN_HEADROOM, MAX_HEADROOM)
        return share + SPARE_LIST_OFFSETS * 4 * self._n_list

    @property
    def overdraft(self) -> int:
        """How many rows may go into the headroom, until the rows that they replace are compacted away."""
        return self.headroom // 2 // self.row_bytes

    @property
    def affordable(self) -> int:
        """How many rows there is memory for, in new buffers. It is negative while some are overdrawn."""
        return max(int((self._pool.available - self.headroom) // self._with_list_offsets), -self.overdraft)

    @property
    def is_overdrawn(self) -> bool:
        return self._pool.available < self.headroom

    def refusal(self, rows: int, short: int) -> OutOfMemoryError:
        """Of ``rows``, of which ``short`` do not fit."""
        available, budget = max(self.affordable, 0) * self.row_bytes, self._pool.budget
        needed = available + short * self.row_bytes
        holder = "the GPU" if budget.is_short else f"the budget of {budget.cap:,}"
        return OutOfMemoryError(
            f"Adding {rows:,} rows needs {needed:,} bytes of GPU memory, and {holder} has {available:,} left "
            f"for rows. {self._pool.remedy}, {WAYS_OUT[self._dtype.name]}.",
            needed,
            available,
        )
