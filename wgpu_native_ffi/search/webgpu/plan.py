"""What a strategy works with: the sizes of a search (`Problem`), and the dispatches of one batch (`Plan`)."""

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
from .launchers.quantize import EncoderTarget, rotate
from .launchers.search import INFO_OFFSET, KEY_BYTES, QUERY_STATE, Candidates, Operands, Sample, score
from .rounds import Round
from .store import DeviceVectors

# The most candidates for one query. Radix select reads them nine times, which must fit the loop budget.
MAX_CAPACITY = 2**20


class Coverage(NamedTuple):
    """How much of the store one query visits."""

    typical: int  # The rows that an average query visits
    maximum: int  # The most rows that any query can visit
    runs: int  # The runs of slots that those rows lie in: one for each visited list of each chunk


class ScreenChoice(NamedTuple):
    """How a search may rule rows out before it scores them exactly. Any screen can fail for a query.

    The screen computes with ``codes``. If it ``estimates_thresholds``, it lets fewer rows through, but an
    estimate can be wrong. Otherwise each query gets more capacity for candidates.
    """

    codes: Codes
    estimates_thresholds: bool


@dataclass(frozen=True, eq=False)
class Problem:
    """The sizes of a search, from which a strategy is chosen. It holds no query's values."""

    rows: Codes  # The codes from which the reported scores are computed
    chunks: tuple[Chunk, ...]  # The store's chunks. The last may count slots that are still to be filled.
    metric: Metric
    queries: int  # The number of queries
    k: int
    workspace_bytes: int  # The scratch memory that the search may plan with
    screen: ScreenChoice | None = None  # None if every visited row is to be scored exactly
    coarse: Problem | None = None  # For IVF, the search of the centroids, whose k is nprobe
    probed: Coverage | None = None  # What a query's lists cover, for IVF and for selective filters
    filter_shape: ListShape | None = None  # For selective filters, the shape of their lists
    first_row: int = 0  # A strategy may leave out the rows before this one.

    @property
    def store(self) -> DeviceVectors:
        return self.rows.store

    @property
    def planned_rows(self) -> int:
        """The number of rows that the plans have slots for, which may be more than the store has."""
        return self.chunks[-1].stop

    @property
    def is_growing(self) -> bool:
        """True if the search visits slots that have no row yet. Inverted lists never name such a slot."""
        return self.planned_rows > self.store.count and not self.probed

    @property
    def n_list(self) -> int:
        """The number of lists: the filters' if there are any, and otherwise the store's."""
        return self.filter_shape.n_list if self.filter_shape else self.store.n_list

    @property
    def nprobe(self) -> int:
        """The number of lists that a query probes. A selective filter is one list."""
        return self.coarse.k if self.coarse else 1

    @property
    def has_repeats(self) -> bool:
        """True if a row may be in two of the lists that a query probes."""
        return self.coarse is not None and self.store.lists_per_row > 1

    def sample_of(self, chunk: Chunk, this_round: Round, skips_rows: bool) -> Sample:
        """Return the rows of a chunk that a round visits: if ``skips_rows``, only from ``first_row`` on."""
        skipped_slots = min(max(self.first_row - chunk.start, 0), chunk.used) if skips_rows else 0
        first = this_round.size(skipped_slots)
        return Sample(this_round.stride, this_round.run, first, this_round.size(chunk.used) - first)

    @cached_property
    def coverage(self) -> Coverage:
        """What one query visits: its lists, or else all the rows."""
        return self.probed or Coverage(self.planned_rows, self.planned_rows, len(self.chunks))

    @cached_property
    def teams(self) -> Teams:
        """How threads share the sums of exact scores."""
        return Teams.for_width(self.rows.quantizer.width)

    @cached_property
    def max_pairs(self) -> int:
        """The most pairs of a query and a row that one dispatch may score exactly."""
        return self.teams.max_vectors(self.rows.store.gpu)

    @cached_property
    def max_capacity(self) -> int:
        """The most candidates that one query can have memory for."""
        gpu = self.rows.store.gpu
        limit_by_memory = min(gpu.max_binding_bytes, self.workspace_bytes // 4) // KEY_BYTES
        limit_by_groups = gpu.max_groups * self.teams.per_group
        return max(min(MAX_CAPACITY, limit_by_memory, limit_by_groups), 1)


class SearchBuffers(NamedTuple):
    """A search's scratch memory. It is several buffers, as one cannot be bound both to read and to write.

    No plan may overwrite the queries where they arrive. Its commands may run a second time on the same
    queries, if `Steps.prerecord` has finished them for a search that does not come.
    """

    queries: Span
    work: Span  # The candidates and the top k. `Strategy.work_part_sizes` divides it.
    coarse_work: Span | None = None  # The same for IVF's search of the centroids
    mask: Span | None = None
    raw_queries: Span | None = None  # Where queries for cosine arrive, before they are normalized
    query_codes: Span | None = None  # The queries in the screen's codes
    rotated: Span | None = None  # The rotated queries, for rows that have a rotation
    rotating: Span | None = None  # The queries between two rounds of that rotation
    lists: Span | None = None  # The lists of selective filters. See filters.py.
    probes: Span | None = None  # Which of those lists each query probes


@dataclass
class Plan:
    """The dispatches of one batch while a strategy records them, with the steps that strategies share.

    The methods add dispatches to ``candidates.steps``, and run nothing.
    """

    problem: Problem
    buffers: SearchBuffers
    candidates: Candidates
    query_codes: Span | None = None  # Where `encode_queries` leaves the queries' codes

    def without_staging(self) -> Plan:
        """Return a plan with the same steps and memory, whose candidates go straight to the keys."""
        return replace(self, candidates=self.candidates._replace(bucket_count=0))

    def normalize_queries(self) -> None:
        """Scale the queries to norm 1, if the metric is cosine."""
        raw_queries = self.buffers.raw_queries
        if not raw_queries:
            return
        count = self.candidates.queries
        padded_dim = 4 * self.problem.store.width
        source = SourceRows(raw_queries.part(0, 4 * padded_dim * count), padded_dim)
        ingest(self.candidates.steps, source, count, self.buffers.queries, 0, normalize=True, half=False)

    def rotate_queries(self) -> None:
        """Rotate the queries, if the rows have a rotation. Later dispatches read the rotated ones."""
        buffers = self.buffers
        rotation = self.problem.rows.rotation
        if not (rotation and buffers.rotated and buffers.rotating):
            return
        candidates = self.candidates
        source = SourceRows(buffers.queries, 4 * self.problem.store.width)
        rotate(candidates.steps, rotation, source, candidates.queries, buffers.rotated, buffers.rotating)
        self.buffers = buffers._replace(queries=buffers.rotated)

    def encode_queries(self, codes: Codes) -> None:
        """Encode the queries with the quantizer and the centre of ``codes``, for a screen."""
        steps = self.candidates.steps
        count = self.candidates.queries
        queries = self.buffers.queries
        padded_dim = 4 * self.problem.rows.quantizer.width
        if codes.centre and not codes.quantizer.SUBTRACTS_CENTRE:
            # The screen kernel has no binding left for the centre, so the centre goes after the last query.
            query_bytes = 4 * padded_dim
            steps.copy(span_of(codes.centre), queries.part(query_bytes * count, query_bytes))

        self.query_codes = self.buffers.query_codes or queries
        states = self.candidates.states  # Each query's info is a field of its state.
        info = states.part(INFO_OFFSET, states.nbytes - INFO_OFFSET)
        target = EncoderTarget(self.query_codes, info, QUERY_STATE.itemsize, codes.basis)
        codes.quantizer.encode(steps, SourceRows(queries, padded_dim), range(count), codes.centre, target)

    def operands(self, chunk: Chunk, codes: Codes | None = None) -> Operands:
        """Return the operands of a kernel that visits ``chunk``.

        By default they give exact scores. For a screen, pass the ``codes`` that `encode_queries` was given.
        """
        queries = self.query_codes if codes else self.buffers.queries
        assert queries
        is_growing = self.problem.is_growing and chunk is self.problem.chunks[-1]
        return chunk_operands(
            codes or self.problem.rows, chunk, self.problem.metric, queries, self.buffers.mask, is_growing
        )

    def list_operands(self, chunk_index: int, codes: Codes | None = None) -> Operands:
        """Return a chunk's `operands` for a kernel that walks the probed lists.

        With selective filters, their lists take the place of the chunk's own.
        """
        operands = self.operands(self.problem.chunks[chunk_index], codes)
        shape = self.problem.filter_shape
        if not (shape and self.buffers.lists):
            return operands
        start = shape.starts[chunk_index]
        stop = shape.starts[chunk_index + 1]
        return operands._replace(
            list_offsets=self.buffers.lists.part(start, stop - start),
            n_list=shape.n_list,
            members=shape.capacities[chunk_index],
            is_sorted=False,
            entries=0,
        )

    def score_sample(
        self,
        this_round: Round,
        codes: Codes | None = None,
        groups: int = SCAN_GROUPS,
        skips_rows: bool = False,
    ) -> Iterator[tuple[int, bool]]:
        """Score the rows of a round: exactly, or as bounds from ``codes``. A dispatch has about ``groups``.

        Whenever the candidates' memory is full, and at the end, this yields the count of keys for each query
        and whether they are the last. The caller must then select from them, as the next keys overwrite them.
        ``skips_rows`` is as for `Problem.sample_of`.
        """
        candidates = self.candidates
        chunks = self.problem.chunks
        is_staged = candidates.bucket_count > 0
        max_rows_per_dispatch = max(self.problem.max_pairs // candidates.queries, 1)
        groups_per_query = ceil_div(groups, candidates.queries)

        key_count = 0
        samples = [self.problem.sample_of(chunk, this_round, skips_rows) for chunk in chunks]
        rows_left = sum(sample.size for sample in samples)
        for chunk, sample in zip(chunks, samples, strict=True):
            operands = self.operands(chunk, codes)
            first = 0
            while first < sample.size:
                rows = min(sample.size - first, candidates.capacity - key_count, max_rows_per_dispatch)
                part = sample._replace(first=sample.first + first, size=rows)
                score(candidates, operands, part, groups_per_query, rows, is_staged, key_count)
                first += rows
                key_count += rows
                rows_left -= rows

                is_last = rows_left == 0
                if key_count == candidates.capacity or is_last:
                    yield key_count, is_last
                    key_count = 0


def chunk_operands(
    codes: Codes,
    chunk: Chunk,
    metric: Metric,
    queries: Span,
    mask: Span | None = None,
    is_growing: bool = False,
) -> Operands:
    """Return the operands of a kernel that compares ``queries`` with the codes of one chunk."""
    store = codes.store
    quantizer = codes.quantizer
    chunk_codes, chunk_info = codes[chunk]
    return Operands(
        settings=quantizer.settings(metric, store.half),
        score_part=quantizer.SCORE,
        screen_part=quantizer.SCREEN,
        width=quantizer.width,
        pitch=quantizer.pitch,
        error=quantizer.error,
        queries=queries,
        codes=chunk_codes,
        info=chunk_info,
        rows=range(chunk.start, chunk.stop),
        mask=mask,
        list_offsets=chunk.list_offsets,
        n_list=store.n_list,
        members=chunk.used * store.lists_per_row,
        is_sorted=chunk.slots is not None,
        is_growing=is_growing,
        entries=store.first_entry(chunk),
    )
