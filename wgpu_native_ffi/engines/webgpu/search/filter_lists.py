"""Selective filters in the form of shaders/search/lists.wgsl, so that the IVF strategies can search them.

Each filter is a list, whose members name slots. A query has one probe, which the host gives.
"""

from __future__ import annotations

from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...._util.sizes import power_of_two_above, round_up
from ..storage.chunk import Chunk

MIN_CAPACITY = 16


class ListShape(NamedTuple):
    """All that a plan knows of the lists. Counts are rounded up, so that it serves other filters too."""

    n_list: int
    typical: int  # Rows in a list
    longest: int
    capacities: tuple[int, ...]  # The members that each chunk has memory for
    starts: tuple[int, ...]  # The byte at which each chunk's lists start, and the one after the last


class PackedLists:
    """``parts`` has each chunk's list offsets and members."""

    def __init__(
        self, rows: tuple[NDArray[np.uint32], ...], chunks: tuple[Chunk, ...], alignment: int
    ) -> None:
        self._rows, self._chunks, n_list = rows, chunks, power_of_two_above(len(rows))
        bounds = np.array([*(chunk.start for chunk in chunks), chunks[-1].stop], np.uint32)
        ends = np.array([each.searchsorted(bounds) for each in rows])
        self.parts = [_packed(rows, ends[:, i : i + 2], chunk, n_list) for i, chunk in enumerate(chunks)]
        capacities = tuple(power_of_two_above(max(int(part[n_list]), MIN_CAPACITY)) for part in self.parts)
        sizes = (round_up(4 * (n_list + 1 + each), alignment) for each in capacities)
        typical, longest = (power_of_two_above(int(each)) for each in (ends[:, -1].mean(), ends[:, -1].max()))
        self.shape = ListShape(n_list, typical, longest, capacities, (0, *accumulate(sizes)))

    def is_of(self, rows: tuple[NDArray[np.uint32], ...], chunks: tuple[Chunk, ...]) -> bool:
        return chunks is self._chunks and [*map(id, rows)] == [*map(id, self._rows)]


def _packed(
    rows: tuple[NDArray[np.uint32], ...], ends: NDArray[np.intp], chunk: Chunk, n_list: int
) -> NDArray[np.uint32]:
    offsets = np.zeros(n_list + 1, np.uint32)
    offsets[1 : len(rows) + 1] = ends[:, 1] - ends[:, 0]
    members = (each[start:stop] for each, (start, stop) in zip(rows, ends.tolist(), strict=True))
    packed = np.concatenate([offsets.cumsum(dtype=np.uint32), *members])
    if chunk.start or chunk.slots is not None:
        packed[n_list + 1 :] = chunk.slots_of(packed[n_list + 1 :])
    return packed
