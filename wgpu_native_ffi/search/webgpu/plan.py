"""A search's sizes, as a `Problem`, and the dispatches of one batch of it, as a `Plan`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ..._util.sizes import ceil_div
from ...compute.metrics import Metric
from ...compute.ops import SourceRows, ingest
from ...compute.shapes import SCAN_GROUPS, Teams
from ...gpu.internal import Span, span_of
from .chunks import Chunk
from .codes import Codes
from .filters import ListShape
from .launchers.quantize import Encoded, rotate
from .launchers.search import INFO_OFFSET, KEY_BYTES, STATE, Candidates, Operands, Sample, score
from .rounds import Round
from .store import DeviceVectors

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


class Buffers(NamedTuple):
    """A search's scratch memory. It is several buffers, as one cannot be bound both to read and to write.

    No plan may overwrite the queries where they arrive, as commands that were finished early may run twice.
    """

    queries: Span
    work: Span  # See `Strategy.workspace`.
    coarse_work: Span | None = None
    mask: Span | None = None
    raw_queries: Span | None = None  # Where queries for cosine arrive, before they are normalized
    query_codes: Span | None = None
    rotated: Span | None = None  # The queries, for rows that have a rotation
    rotating: Span | None = None  # Between its rounds
    lists: Span | None = None  # See filters.py.
    probes: Span | None = None


@dataclass
class Plan:
    """The steps that strategies share. ``query_codes`` is where `encode_queries` has left them."""

    problem: Problem
    buffers: Buffers
    candidates: Candidates
    query_codes: Span | None = None

    def unstaged(self) -> Plan:
        """One whose scores and candidates go straight to the keys."""
        return replace(self, candidates=self.candidates._replace(bucket_count=0))

    def normalize_queries(self) -> None:
        if raw := self.buffers.raw_queries:
            to, dim = self.candidates, 4 * self.problem.store.width
            source = SourceRows(raw.part(0, 4 * dim * to.queries), dim)
            ingest(to.steps, source, to.queries, self.buffers.queries, 0, unit=True, half=False)

    def rotate_queries(self) -> None:
        """If the rows have a rotation. The rotated queries then replace the others."""
        to, buffers, rotation = self.candidates, self.buffers, self.problem.rows.rotation
        if rotation and buffers.rotated and buffers.rotating:
            source = SourceRows(buffers.queries, 4 * self.problem.store.width)
            rotate(to.steps, rotation, source, to.queries, buffers.rotated, buffers.rotating)
            self.buffers = buffers._replace(queries=buffers.rotated)

    def encode_queries(self, codes: Codes) -> None:
        to, queries, dim = self.candidates, self.buffers.queries, 4 * self.problem.rows.quantizer.width
        if codes.centre and not codes.quantizer.SUBTRACTS_CENTRE:  # A screen has no binding left for it.
            to.steps.copy(span_of(codes.centre), queries.part(4 * dim * to.queries, 4 * dim))
        self.query_codes = self.buffers.query_codes or queries
        info = to.states.part(INFO_OFFSET, to.states.nbytes - INFO_OFFSET)
        out = Encoded(self.query_codes, info, STATE.itemsize, codes.basis)
        codes.quantizer.encode(to.steps, SourceRows(queries, dim), range(to.queries), codes.centre, out)

    def operands(self, chunk: Chunk, codes: Codes | None = None) -> Operands:
        """For exact scores, unless it is given ``codes``, which the queries have been encoded for."""
        queries, codes = (self.query_codes, codes) if codes else (self.buffers.queries, self.problem.rows)
        assert queries
        store, quantizer = codes.store, codes.quantizer
        shader = quantizer.settings(self.problem.metric, store.half), quantizer.SCORE, quantizer.SCREEN
        kind = *shader, quantizer.width, quantizer.pitch, quantizer.error
        rows, mask = range(chunk.start, chunk.stop), self.buffers.mask
        lists, (own, info) = (
            (chunk.list_offsets, store.n_list, chunk.used, chunk.slots is not None),
            codes[chunk],
        )
        whole = *kind, queries, own, info, rows, mask, *lists
        return Operands(*whole, self.problem.is_growing and chunk is self.problem.chunks[-1])

    def listed(self, nth: int, codes: Codes | None = None) -> Operands:
        """The `operands` of the nth chunk, for a kernel that walks the lists which the queries probe."""
        operands, shape = self.operands(self.problem.chunks[nth], codes), self.problem.listed
        if not (shape and self.buffers.lists):
            return operands
        own = self.buffers.lists.part(shape.starts[nth], shape.starts[nth + 1] - shape.starts[nth])
        return operands._replace(
            list_offsets=own, n_list=shape.n_list, members=shape.capacities[nth], is_sorted=False
        )

    def score_sample(
        self, sample: Round, codes: Codes | None = None, groups: int = SCAN_GROUPS
    ) -> Iterator[tuple[int, bool]]:
        """Score every row of a sample. Whenever the candidates are full, and at the end, it yields.

        It gives their count, and whether they are the last. The caller must then select from them.
        """
        to, chunks = self.candidates, self.problem.chunks
        max_rows, groups = max(self.problem.max_pairs // to.queries, 1), ceil_div(groups, to.queries)
        filled, left = 0, sum(sample.size(chunk.used) for chunk in chunks)
        for chunk in chunks:
            first, size, operands = 0, sample.size(chunk.used), self.operands(chunk, codes)
            while first < size:
                rows = min(size - first, to.capacity - filled, max_rows)
                score(to, operands, Sample(*sample, first, rows), groups, rows, bool(to.bucket_count), filled)
                first, filled, left = first + rows, filled + rows, left - rows
                if filled == to.capacity or not left:
                    yield filled, not left
                    filled = 0
