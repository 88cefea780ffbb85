"""Some consecutive rows, in one binding."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...gpu.buffer import Buffer
from ..protocol import Numbers


class Chunk(NamedTuple):
    """``used`` rows, numbered from ``start``, in buffers that may have room for more.

    ``slots`` says where in the buffers each row lies. None means in order, from the first slot.

    Where rows are kept in lists, a sorted chunk's ``directory`` has the slot at which each list starts, the
    slot after the last, and then each slot's row, counted from ``start``.
    """

    vectors: Buffer
    lengths: Buffer
    directory: Buffer | None
    start: int
    used: int
    slots: NDArray[Any] | None = None

    @property
    def stop(self) -> int:
        return self.start + self.used

    @property
    def spare(self) -> int:
        """How many rows can be written after the used ones."""
        return len(self.vectors) - self.used if self.slots is None else 0

    def slots_of(self, rows: Numbers) -> Numbers:
        own = rows - self.start if self.start else rows
        return own if self.slots is None else self.slots[own]

    def keeping(self, rows: Numbers) -> Chunk:
        """What is left of it if ``rows``, which ascend, become all the rows."""
        start, stop = np.searchsorted(rows, (self.start, self.stop)).tolist()
        if stop - start == self.used:
            return self._replace(start=start)
        return self._replace(start=start, used=stop - start, slots=self.slots_of(rows[start:stop]))

    def close(self) -> None:
        self.vectors.close()
        self.lengths.close()
        if self.directory is not None:
            self.directory.close()
