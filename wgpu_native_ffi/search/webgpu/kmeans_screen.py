"""Labels rows for Lloyd's iteration with search's screen, in which the rows are the queries.

A row's distance from the centroid of its old label is a tight threshold, so few centroids pass. Those get
exact distances. Near ties, and rows with too many candidates, go to the float32 kernel that labels all rows
when there is no screen. So a screen changes no label, and may be chosen by timing and by free memory.

The codes are a `Prefix` if there is enough work to pay for fitting one, and otherwise plain int8. The
prefix is fitted to the centroids, which are smoother than the rows, and so lie closer to their leading axes.

The first assignment has no old labels. With very many centroids, it takes each row's nearest among a few of
them instead. That threshold is too loose for a prefix, but not for plain int8.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack

import numpy as np

from ..._util.blocks import split_ranges
from ...compute.engine import Vectors
from ...compute.metrics import Metric
from ...compute.steps import Steps
from ...errors import OutOfMemoryError
from ...gpu.buffer import Buffer
from ...gpu.internal import Span, span_of
from .assignment import RUN_ALIGNMENT_ROWS, can_label_by_tiles, chunks_as_runs
from .codes import Codes
from .launchers import kmeans, search
from .launchers.kmeans import RowRun, ScreenedBatch
from .launchers.search import KEY_BYTES, QUERY_STATE, Candidates, Sample
from .plan import chunk_operands
from .prefix import CENTROID_PROBE_ROWS, fit_centroid_prefix, sample_rows
from .quantizers import Int8, Prefix, Quantizer, is_int8_worthwhile
from .searcher import WebGpuSearcher
from .strategies.screened import tile_launch

# An exact distance costs about as much as this many in a float32 tile. So a row has memory for one candidate
# in this many centroids, within the two limits below.
CENTROIDS_PER_CANDIDATE = 32
MIN_CAPACITY = 8
MAX_CAPACITY = 256
MAX_BATCH_ROWS = 2**17  # The most rows that are screened at a time. More are no faster.
# A screen is given up once this share of the rows has too many candidates. Such a row is labelled from
# differences, which takes twice as long as without a screen.
MAX_OVERFLOWED_SHARE = 1 / 4
CENTROIDS_PER_GUESS = 16  # The labels before the first assignment are chosen from one centroid in this many.


class LloydScreen:
    """Chooses and keeps the codes with which a store's rows are labelled. `close` frees them.

    ``rows`` and ``centroids`` are searchers of the two stores, and the former has the rows' centre.
    """

    def __init__(self, rows: WebGpuSearcher, centroids: WebGpuSearcher) -> None:
        self._rows = rows
        self._store = rows.store
        self._centroid_store = centroids.store
        self._centroid_norms = centroids.norms
        self._capacity = min(max(len(centroids.store) // CENTROIDS_PER_CANDIDATE, MIN_CAPACITY), MAX_CAPACITY)
        self.quantizer: Quantizer | None = None  # None while there is no screen
        self._held = ExitStack()  # Closing this frees the codes and the candidates' memory.
        self._has_chosen = False  # True once `update` has chosen the codes for the iterations

    def start(self, labels: dict[RowRun, Buffer], progress: Span) -> None:
        """Set up a screen for the first assignment if that pays, and guess each run's ``labels`` for it."""
        guessed = len(self._centroid_store) // CENTROIDS_PER_GUESS
        if guessed >= max(self._store.tuning.min_screened_centroids, 1) and self._pays():
            self._switch_to(Int8(self._store.dim))
        if not self.quantizer:
            return

        steps = Steps(self._store.gpu)
        centre = self._rows.norms.centre
        [centroids] = chunks_as_runs(self._centroid_store)
        few_centroids = [centroids._replace(slots=range(guessed))]
        self._centroid_norms.encode_all_from(steps, centre)
        for run, run_labels in labels.items():
            kmeans.assign(steps, run, few_centroids, Metric.SQEUCLIDEAN, centre, progress, run_labels)
        steps.run()

    def update(self, overflowed_rows: int, read_centroids: Callable[[], Vectors]) -> bool:
        """Choose the screen for the next assignment, after the centroids have moved. Tell if it has changed.

        ``overflowed_rows`` is how many rows had too many candidates in the last assignment.
        """
        before = self.quantizer
        if not self._has_chosen:
            self._has_chosen = True
            prefix = self._fit_prefix(read_centroids) if self._pays() else None
            if prefix or (self._pays() and not before):
                self._switch_to(prefix or Int8(self._store.dim))
        elif overflowed_rows > MAX_OVERFLOWED_SHARE * len(self._store):
            self._switch_to(Int8(self._store.dim) if isinstance(before, Prefix) else None)
        return self.quantizer is not before

    def _pays(self) -> bool:
        """Tell whether a screen is possible, and faster than float32."""
        store = self._store
        is_possible = can_label_by_tiles(store) and len(self._centroid_store.chunks) == 1
        has_many_centroids = len(self._centroid_store) >= store.tuning.min_screened_centroids
        return is_possible and has_many_centroids and is_int8_worthwhile(store, store.dim, len(store))

    def _fit_prefix(self, read_centroids: Callable[[], Vectors]) -> Prefix | None:
        """Return a prefix for the present centroids, or None if plain int8 is as good."""
        store = self._store
        tuning = store.tuning
        products = len(store) * len(self._centroid_store) * store.dim
        if products < tuning.min_prefix_products and not tuning.forced_components:
            return None
        probes = sample_rows(store, CENTROID_PROBE_ROWS)
        prefix = fit_centroid_prefix(read_centroids(), probes, self._rows.centre_point, tuning)
        return prefix if prefix and prefix.basis.nbytes <= store.gpu.max_binding_bytes else None

    def _switch_to(self, quantizer: Quantizer | None) -> None:
        """Free the present codes, and make those of ``quantizer`` if memory allows."""
        self.quantizer = None
        self._held.close()
        if quantizer is None:
            return
        try:
            if self._store.gpu.run_job(self._allocate_and_encode, quantizer):
                self.quantizer = quantizer
                return
        except OutOfMemoryError:
            pass
        self._held.close()

    def _allocate_and_encode(self, quantizer: Quantizer) -> bool:
        """Take the memory for the codes and the candidates, and encode the rows. Tell whether all fitted."""
        self._held.close()  # This frees what an earlier attempt of this job has taken.
        gpu = self._store.gpu
        self._row_codes = Codes(self._store, quantizer, is_cache=True)
        self._centroid_codes = Codes(self._centroid_store, quantizer, is_cache=True)
        for codes in (self._row_codes, self._centroid_codes):
            if not codes.hold(self._rows.norms.centre, self._held):
                return False

        bytes_per_row = QUERY_STATE.itemsize + KEY_BYTES * self._capacity
        limit_by_memory = min(gpu.workspace_bytes() // 2, gpu.max_binding_bytes) // bytes_per_row
        limit_by_work = kmeans.max_screened_rows(gpu, self._store.width, self._capacity)
        max_rows = min(MAX_BATCH_ROWS, limit_by_memory, limit_by_work)
        self._batch_rows = max_rows // RUN_ALIGNMENT_ROWS * RUN_ALIGNMENT_ROWS
        if not self._batch_rows:
            return False
        self._states = self._held.enter_context(gpu.device.zeros(self._batch_rows, QUERY_STATE))
        self._keys = self._held.enter_context(gpu.device.zeros((self._batch_rows, self._capacity), np.uint64))
        return True

    def encode_centroids(self, steps: Steps) -> None:
        """Add the steps that encode the centroids where they are now. They must precede those of `label`."""
        self._centroid_codes.encode_all_from(steps, self._rows.norms.centre)

    def label(self, steps: Steps, run: RowRun, labels: Buffer, progress: Span, summary: Span) -> None:
        """Add the steps that replace a run's old ``labels`` with those of its nearest centroids."""
        [centroids] = chunks_as_runs(self._centroid_store)
        [chunk] = [chunk for chunk in self._store.chunks if chunk.vectors is run.vectors]
        codes, info = self._row_codes[chunk]
        states = span_of(self._states)
        keys = span_of(self._keys)

        kmeans.clear_listed_rows(steps, progress)
        for part in split_ranges(len(run.slots), self._batch_rows):
            batch = ScreenedBatch(run, part, centroids, labels, states, keys, self._capacity)
            kmeans.thresholds(steps, batch, info)
            self._screen(steps, batch, span_of(codes.view(batch.slots.start, batch.slots.stop)))
            kmeans.rescore(steps, batch, progress, summary)
        kmeans.assign_listed(steps, run, [centroids], len(run.slots), progress, labels, expects_few=True)

    def _screen(self, steps: Steps, batch: ScreenedBatch, row_codes: Span) -> None:
        """Add search's screen of all the centroids, with the batch's rows as its queries."""
        codes = self._centroid_codes
        [chunk] = codes.store.chunks
        keys = batch.keys
        candidates = Candidates(
            steps,
            queries=len(batch.rows),
            k=1,
            capacity=batch.capacity,
            max_count=batch.capacity,
            bucket_count=0,
            states=batch.states,
            keys=keys,
            # A screen that stages nothing uses none of these four.
            list_queries=keys,
            buckets=keys,
            top_k=keys,
            staged=keys,
        )
        operands = chunk_operands(codes, chunk, Metric.SQEUCLIDEAN, row_codes)
        tile = codes.quantizer.TILES.choose_fastest(steps.gpu, len(batch.rows))
        search.screen(candidates, operands, Sample(size=chunk.used), tile_launch(codes, tile))

    def close(self) -> None:
        self._held.close()
