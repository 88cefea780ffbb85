"""Some consecutive rows, in one binding."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...gpu.buffer import Buffer
from ..protocol import Numbers


class Chunk(NamedTuple):
    """``used`` rows, numbered from ``start``, in buffers that may have room for more.

    ``slots`` says where in the buffers each row lies. None means in order, from the first slot.
    """

    vectors: Buffer
    lengths: Buffer
    start: int
    used: int
    slots: Numbers | None = None

    @property
    def stop(self) -> int:
        return self.start + self.used

    @property
    def spare(self) -> int:
        """How many rows can be written after the used ones."""
        return len(self.vectors) - self.used if self.slots is None else 0

    def slots_of(self, rows: Numbers) -> Numbers:
        return rows - self.start if self.slots is None else self.slots[rows - self.start]

    def keeping(self, rows: Numbers) -> Chunk:
        """What is left of it if ``rows``, which ascend, become all the rows."""
        start, stop = np.searchsorted(rows, (self.start, self.stop)).tolist()
        if stop - start == self.used:
            return self._replace(start=start)
        return self._replace(start=start, used=stop - start, slots=self.slots_of(rows[start:stop]))

    def close(self) -> None:
        self.vectors.close()
        self.lengths.close()
