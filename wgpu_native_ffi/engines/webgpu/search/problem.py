"""All that a strategy is chosen and sized by."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ...metrics import Metric
from ..kernels.search import KEY_BYTES
from ..kernels.shapes import Teams
from ..storage.chunk import Chunk
from ..storage.codes import Codes
from ..storage.vectors import DeviceVectors
from .filter_lists import ListShape

# Radix select reads a query's candidates nine times, which must fit the loop budget.
MAX_CAPACITY = 2**20


class Coverage(NamedTuple):
    """How many rows a query visits, in how many runs of slots."""

    typical: int
    maximum: int
    runs: int


class Screen(NamedTuple):
    """How rows may be ruled out before they are scored exactly. Any screen can fail for a query.

    Estimated thresholds let fewer rows through. Without them, a query gets more capacity for candidates.
    """

    codes: Codes
    estimates_thresholds: bool


@dataclass(frozen=True, eq=False)
class Problem:
    """The top ``k`` of so many ``queries``, within a ``workspace`` of bytes.

    ``chunks`` are the store's, but the last may count slots that are still to be filled.
    For IVF, ``coarse`` is the search of the centroids, whose k is nprobe, and ``probed`` is what that covers.
    Selective filters are ``listed`` instead, and have ``probed`` too.
    """

    rows: Codes
    chunks: tuple[Chunk, ...]
    metric: Metric
    queries: int
    k: int
    workspace: int
    screen: Screen | None = None
    coarse: Problem | None = None
    probed: Coverage | None = None
    listed: ListShape | None = None

    @property
    def store(self) -> DeviceVectors:
        return self.rows.store

    @property
    def count(self) -> int:
        return self.chunks[-1].stop

    @property
    def is_growing(self) -> bool:
        """Does it visit slots that have no row yet? Inverted lists name none."""
        return self.count > self.store.count and not self.probed

    @property
    def n_list(self) -> int:
        return self.listed.n_list if self.listed else self.store.n_list

    @property
    def nprobe(self) -> int:
        return self.coarse.k if self.coarse else 1

    @cached_property
    def coverage(self) -> Coverage:
        return self.probed or Coverage(self.count, self.count, len(self.chunks))

    @cached_property
    def teams(self) -> Teams:
        return Teams.of(self.rows.quantizer.width)

    @cached_property
    def max_pairs(self) -> int:
        """That one dispatch may score exactly."""
        return self.teams.max_vectors(self.rows.store.gpu)

    @cached_property
    def max_capacity(self) -> int:
        """The most candidates that one query can have memory for."""
        gpu = self.rows.store.gpu
        by_memory = min(gpu.binding_bytes, self.workspace // 4) // KEY_BYTES
        return max(min(MAX_CAPACITY, by_memory, gpu.max_groups * self.teams.per_group), 1)
