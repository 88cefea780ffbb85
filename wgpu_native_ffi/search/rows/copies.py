"""Finds large groups of equal rows, so that a search can leave most of each group out.

Equal rows have equal scores, so no screen can rule out some of them and not the others. A query near such a
group would score every one exactly. But ties go to the row added first, so only the first k allowed rows of a
group can be hits. *Thinning* a mask takes the others out of it. That changes no result.

With inverted lists, rows count as equal only if they are in the same lists too, so that a query meets them
all or none.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.blocks import split_slices
from ..._util.recent import RecentCache
from ..._util.sizes import power_of_two_at_least, power_of_two_at_most
from ...compute.engine import Indices
from ..protocol import RowStore
from ..vectors import BLOCK_VALUES
from .lists import InvertedLists, group_by_label
from .mask import Mask
from .version import Derived, Version

# Groups are found from a sample. It takes one row from each *stride*, a run of consecutive rows. So it finds
# most groups of MIN_SAMPLED_COPIES strides, and nearly all that are twice as large.
MIN_SAMPLED_COPIES = 4
MAX_STRIDE = 4096
MIN_SAMPLE_ROWS = 128  # The stride is shorter where the sample would have fewer rows.
MIN_KEPT_COPIES = 32  # Every k up to this shares one thinned mask.
CACHED_MASKS = 8  # This many thinned masks are kept, for different filters and k.
_HASH_FACTOR = 0x9E3779B1  # Multiplying by this scrambles a number's bits.


class Copies(Derived):
    """Keeps the large groups of equal rows in a store. Call `sync` once the store's searcher is current."""

    def __init__(self, store: RowStore, dim: int, lists: InvertedLists | None) -> None:
        self._lists = lists
        self._store = store
        self._dim = dim
        self._forget()

    def _forget(self) -> None:
        self.groups: dict[bytes, Indices] = {}  # Each group's ascending rows, by the bytes of its vector
        # Whether each row is in a group. The array ends with the last row that has been compared.
        self._is_grouped = np.zeros(0, np.bool_)
        self._sampled_size = 0  # The count of rows when the last sample was taken
        self._thinned: RecentCache[tuple[Mask | None, Version, int], Mask] = RecentCache(CACHED_MASKS)

    def _catch_up(self, old: Version | None, new: Version) -> None:
        if old is None:
            self._forget()
        stride = min(power_of_two_at_most(max(new.size // MIN_SAMPLE_ROWS, 1)), MAX_STRIDE)
        if new.size < self._sampled_size + MIN_SAMPLED_COPIES * stride:
            return  # The new rows are too few to matter.
        self._sampled_size = new.size

        new_vectors = self._sample_repeated_vectors(new.size, stride) - self.groups.keys()
        if new_vectors:  # All the rows are then compared again.
            self.groups = {vector: np.empty(0, np.intp) for vector in sorted({*new_vectors, *self.groups})}
            self._is_grouped = np.zeros(0, np.bool_)
        if self.groups:
            self._add_to_groups(np.arange(len(self._is_grouped), new.size))

    def _sample_repeated_vectors(self, size: int, stride: int) -> set[bytes]:
        """Return the vectors that are frequent in a sample. It keeps its rows as the store grows."""
        blocks = np.arange(size // stride)
        rows = stride * blocks + (blocks * _HASH_FACTOR >> 16) % stride
        vectors, counts = np.unique(self._read_as_bytes(rows), return_counts=True)
        return {vector.tobytes() for vector in vectors[counts >= MIN_SAMPLED_COPIES]}

    def _read_as_bytes(self, rows: Indices) -> NDArray[np.void]:
        """Return a 1-D array in which each item has the bytes of one row, and then those of its labels."""
        data = np.ascontiguousarray(self._store.gather(rows)).view(np.uint8)
        if self._lists:
            data = np.hstack((data, self._lists.all_labels[rows].view(np.uint8)))
        return data.view(f"V{data.shape[1]}")[:, 0]

    def _add_to_groups(self, rows: Indices) -> None:
        """Compare the next rows with the groups' vectors, which are in ascending order."""
        vectors = list(self.groups)
        known: Any = np.frombuffer(b"".join(vectors), f"V{len(vectors[0])}")
        labels = np.empty(len(rows), np.intp)
        is_grouped = np.empty(len(rows), np.bool_)
        for part in split_slices(len(rows), max(BLOCK_VALUES // self._dim, 1)):
            block = self._read_as_bytes(rows[part])
            labels[part] = np.minimum(known.searchsorted(block), len(known) - 1)
            is_grouped[part] = known[labels[part]] == block

        grouped_rows = rows[is_grouped]
        for label, positions in group_by_label(labels[is_grouped]):
            vector = vectors[label]
            self.groups[vector] = np.append(self.groups[vector], grouped_rows[positions])
        self._is_grouped = np.append(self._is_grouped, is_grouped)

    def thin(self, mask: Mask | None, k: int, version: Version) -> Mask | None:
        """Return a mask that gives the same top k as ``mask``, with fewer copies. None allows all rows."""
        if not self.is_current(version):  # A `sync` has been interrupted.
            return mask
        kept = power_of_two_at_least(max(k, MIN_KEPT_COPIES))
        # A filter's mask changes in place, but only with the version.
        return self._thinned.get_or_create(
            (mask, version, kept), lambda: self._thin(mask, kept, version.size)
        )

    def _thin(self, mask: Mask | None, kept: int, size: int) -> Mask:
        is_allowed = mask.unpacked() if mask else np.ones(size, np.bool_)
        flags = is_allowed.copy()
        flags[: len(self._is_grouped)] &= ~self._is_grouped
        for rows in self.groups.values():
            first_rows = rows[:kept]
            if not is_allowed[first_rows].all():
                first_rows = rows[is_allowed[rows]][:kept]
            flags[first_rows] = True
        return Mask(flags, is_cached=mask is None or mask.is_cached)
