"""A `VectorStore` in host memory."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..protocol import Numbers
from ..tuning import EngineTuning


class HostVectors:
    """``array`` has spare rows at its end. ``epoch`` changes whenever the rows are numbered anew."""

    def __init__(self, tuning: EngineTuning, dim: int, dtype: np.dtype[Any]) -> None:
        self.tuning, self.dim = tuning, dim
        self.array, self._count, self.epoch = np.empty((0, dim), dtype), 0, 0

    def __len__(self) -> int:
        return self._count

    def admit(self, count: int, removed: int = 0, replaced: int = 0, is_peak: bool = True) -> bool:
        """The host has no budget."""
        return False

    def reserve(self, count: int) -> int:
        return min(count, self.tuning.block_values // 4 // self.dim) or 1

    def append(self, blocks: Iterable[NDArray[Any]], count: int) -> None:
        array, end = self.array, self._count
        if end + count > len(array):
            array = np.empty((max(end + count, end * 3 // 2), self.dim), array.dtype)
            array[:end] = self.array[:end]
        for block in blocks:
            array[end : end + len(block)] = block
            end += len(block)
        self.array, self._count = array, end

    def compact(self, rows: Numbers) -> None:
        self.array, self._count, self.epoch = self.array[rows], len(rows), self.epoch + 1

    def clear(self) -> None:
        self._count, self.epoch = 0, self.epoch + 1

    def gather(self, rows: Numbers) -> NDArray[Any]:
        return self.array[rows]

    def parts(self) -> list[NDArray[Any]]:
        return [self.array[: self._count]]

    def close(self) -> None:
        self.compact(np.empty(0, np.intp))
