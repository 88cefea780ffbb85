"""k-means on the GPU: Lloyd's iteration, and restarting empty clusters.

One iteration reads back only two counts, and a number for each chunk of the rows. With weights, each row's
label and distance come back too. For cosine, the host normalizes the centroids.
"""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack, closing

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._util.blocks import split_ranges
from ..._util.sizes import ceil_div
from ...compute import ops
from ...compute.engine import Indices, Vectors
from ...compute.metrics import Metric
from ...compute.steps import Steps
from ...gpu.buffer import Buffer
from ...gpu.internal import shader_dtype, span_of
from ..protocol import PLAIN_OBJECTIVE, Assignment, Objective
from ..rows.version import Version
from ..vectors import normalize_centroids
from .assignment import can_label_by_tiles, chunks_as_runs, label_by_search, progress_bytes, split_into_runs
from .chunks import pad_columns
from .kmeans_screen import LloydScreen
from .launchers import kmeans
from .launchers.kmeans import CentroidSums, RowRun, TraversalBuffers
from .searcher import CentroidSearcher, WebGpuSearcher
from .store import DeviceVectors

# The inertia is the squared norm of the vector of all distances. The GPU first takes the norms of parts of
# this many distances, and then the norm of those norms.
DISTANCES_PER_PART = 4096
# The summary starts with this many uint32 counts: of the clusters that have rows, and of the rows that have
# overflowed the screen. The norm of each chunk's distances follows.
SUMMARY_COUNTS = 2


def run_lloyd(
    store: DeviceVectors, centroids: Vectors, objective: Objective = PLAIN_OBJECTIVE
) -> Generator[Assignment, None, None]:
    """Yield the assignment of each iteration, without end. Closing the generator frees the GPU memory."""
    with ExitStack() as cleanup:
        lloyd = Lloyd(store, centroids, cleanup, objective)
        while True:
            assignment = lloyd.assign()
            yield assignment
            lloyd.move(assignment.empty_clusters)


class Lloyd:
    """The state of Lloyd's iteration, whose two halves are `assign` and `move`.

    The dispatches of both are bound once, or whenever the screen changes, and run again in each iteration.
    Closing ``cleanup`` frees all the memory.
    """

    def __init__(
        self,
        store: DeviceVectors,
        centroids: Vectors,
        cleanup: ExitStack,
        objective: Objective = PLAIN_OBJECTIVE,
    ) -> None:
        self._store = store
        self._cleanup = cleanup
        self._objective = objective
        self._unit_centroids = centroids  # For cosine, the host's copy of the current centroids

        # This searcher only computes the rows' centre and their norms.
        row_searcher = cleanup.enter_context(closing(WebGpuSearcher(store, Metric.SQEUCLIDEAN)))
        row_searcher.sync_norms(Version.fixed(len(store)))
        self._norms = row_searcher.norms
        self._centroids = CentroidSearcher(store, centroids, Metric.SQEUCLIDEAN, cleanup)
        self._screen = cleanup.enter_context(closing(LloydScreen(row_searcher, self._centroids)))
        self._overflowed_rows = 0  # In the last assignment

        self._labels = {run: self._allocate(len(run.slots), np.uint32) for run in split_into_runs(store)}
        # Each row's distance from its centroid, by the vectors of the row's chunk
        self._distances = {chunk.vectors: self._allocate(chunk.used) for chunk in store.chunks}
        self._sums = [self._allocate_sums(run) for run in chunks_as_runs(self._centroids.store)]
        self._summary = self._allocate(SUMMARY_COUNTS + len(self._distances))
        self._progress = self._allocate(progress_bytes(self._labels), np.uint8)
        longest_chunk = max(len(distances) for distances in self._distances.values())
        self._part_norms = self._allocate(ceil_div(longest_chunk, DISTANCES_PER_PART))
        # A run of rows has its rows' weights here, and a run of centroids has its clusters' total weights.
        self._weights: dict[RowRun, Buffer] = {}

        self._screen.start(self._labels, span_of(self._progress))
        self.assign_steps = self._record_assignment()
        self.move_steps = self._record_move()

    def _allocate(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Buffer:
        """Return a buffer of zeros that lasts until the clean-up."""
        return self._cleanup.enter_context(self._store.gpu.device.zeros(shape, dtype))

    def _allocate_sums(self, centroids: RowRun) -> CentroidSums:
        return CentroidSums(
            centroids,
            clusters=self._allocate(len(centroids.slots), shader_dtype("kmeans/cluster", "Cluster")),
            low=self._allocate(centroids.vectors.shape),
            high=self._allocate(centroids.vectors.shape),
        )

    def _record_assignment(self) -> Steps:
        """Return the steps that label the rows, and that fill in the distances and the summary."""
        steps = Steps(self._store.gpu)
        centre = self._norms.centre
        centroids = [sums.centroids for sums in self._sums]
        summary = span_of(self._summary)
        counts = span_of(self._summary[:SUMMARY_COUNTS])
        progress = span_of(self._progress)
        part_norms = span_of(self._part_norms)

        steps.clear(counts)
        for sums in self._sums:
            steps.clear(span_of(sums.clusters))
        if self._screen.quantizer:
            self._screen.encode_centroids(steps)
        else:
            self._centroids.norms.encode_all_from(steps, centre)

        for run, labels in self._labels.items():
            if self._screen.quantizer:
                self._screen.label(steps, run, labels, progress, counts)
            elif can_label_by_tiles(self._store):
                kmeans.assign(steps, run, centroids, Metric.SQEUCLIDEAN, centre, progress, labels)
            for sums in self._sums:
                kmeans.cluster_stats(steps, run, labels, sums, self._distances[run.vectors], counts)

        for chunk_index, distances in enumerate(self._distances.values()):
            count = len(distances)
            part_count = ceil_div(count, DISTANCES_PER_PART)
            chunk_part_norms = part_norms.part(0, 4 * part_count)
            ops.norms(steps, span_of(distances), count, chunk_part_norms, min(DISTANCES_PER_PART, count))
            ops.norms(
                steps, chunk_part_norms, part_count, summary.part(4 * (SUMMARY_COUNTS + chunk_index), 4)
            )
        return steps

    def _record_move(self) -> Steps:
        """Return the steps that move each centroid to the mean of its rows, and allocate their weights."""
        steps = Steps(self._store.gpu)
        if self._objective.weights is not None:
            for run in [*self._labels, *(sums.centroids for sums in self._sums)]:
                self._weights[run] = self._allocate(len(run.slots))

        for sums in self._sums:
            for run, labels in self._labels.items():
                kmeans.accumulate(steps, run, labels, sums, self._weights.get(run))
            kmeans.update_centroids(steps, sums, self._weights.get(sums.centroids))
        return steps

    def assign(self) -> Assignment:
        """Label each row with its nearest centroid."""
        if not can_label_by_tiles(self._store):
            for run, labels in self._labels.items():
                labels.write(label_by_search(self._store, run, self._centroids, Metric.SQEUCLIDEAN))
        summary = np.empty(len(self._summary), np.float32)
        self.assign_steps.run_and_read(span_of(self._summary)).copy_into(summary)
        if self._store.tuning.trace:
            self._store.tuning.trace(f"Assign({self._screen.quantizer or 'float32'})", len(self._store))

        filled_clusters, self._overflowed_rows = summary[:SUMMARY_COUNTS].view(np.uint32).tolist()
        empty_clusters = len(self._centroids.store) - filled_clusters
        inertia = np.square(summary[SUMMARY_COUNTS:], dtype=np.float64).sum()
        weights = self._objective.weights
        if weights is not None:
            inertia = (weights * self._read_squared_distances()).sum()
        return Assignment(
            float(inertia), empty_clusters, self._read_centroids_and_labels, self._read_squared_distances
        )

    def move(self, empty_clusters: int) -> None:
        """Move each centroid to the mean of its rows. ``empty_clusters`` is the count from `assign`."""
        if self._objective.weights is not None:
            self._write_weights(self._objective.weights)
        self.move_steps.run()
        if empty_clusters:
            self._reseed_empty_clusters(empty_clusters)
        if self._objective.is_spherical:
            self._normalize_centroids()
        if self._screen.update(self._overflowed_rows, self._read_centroids):
            self.assign_steps = self._record_assignment()

    def _write_weights(self, weights: NDArray[np.float64]) -> None:
        """Upload the rows' weights and the clusters' totals, for the current labels.

        Each cluster's weights are scaled to a greatest of 1, so that its fixed-point sums stay precise.
        """
        labels = self._read_labels()
        greatest = np.zeros(len(self._centroids.store))
        np.maximum.at(greatest, labels, weights)
        scaled = (weights / greatest[labels]).astype(np.float32)
        totals = np.maximum(np.bincount(labels, scaled, len(greatest)), 1)

        for run, buffer in self._weights.items():
            values = scaled if run in self._labels else totals
            buffer.write(values[run.start : run.start + len(run.slots)])

    def _reseed_empty_clusters(self, count: int) -> None:
        """Move the ``count`` centroids that have no rows to the rows that are farthest from all centroids."""
        picks = pick_farthest_rows(self._store, self._distances, count)
        farthest_rows = np.concatenate(list(picks))
        vectors = iter(pad_columns(self._store.gather(farthest_rows), self._store.pitch))
        for sums in self._sums:
            for slot in np.flatnonzero(sums.clusters.read()["count"] == 0).tolist():
                sums.centroids.vectors.view(slot, slot + 1).write(next(vectors))

    def _normalize_centroids(self) -> None:
        self._unit_centroids = normalize_centroids(self._read_centroids(), self._unit_centroids)
        for sums in self._sums:
            run = sums.centroids
            vectors = self._unit_centroids[run.start : run.start + len(run.slots)]
            run.vectors.view(0, len(vectors)).write(pad_columns(vectors, run.vectors.shape[1]))

    def _read_squared_distances(self) -> NDArray[np.float64]:
        return np.concatenate([buffer.read() for buffer in self._distances.values()], dtype=np.float64) ** 2

    def _read_labels(self) -> NDArray[np.int64]:
        return np.concatenate([labels.read() for labels in self._labels.values()], dtype=np.int64)

    def _read_centroids(self) -> Vectors:
        return self._centroids.store.gather(np.arange(len(self._centroids.store)))

    def _read_centroids_and_labels(self) -> tuple[Vectors, NDArray[np.int64]]:
        labels = self._read_labels()
        return self._read_centroids(), labels


def pick_farthest_rows(
    store: DeviceVectors, distances: dict[Buffer, Buffer], count: int
) -> Generator[Indices, None, None]:
    """Yield ``count`` rows, some at a time, each the farthest from the centroids and from those before it.

    ``distances`` maps each chunk's vectors to a buffer with its rows' distances from their centroids, which
    is overwritten.
    """
    device = store.gpu.device
    steps = Steps(store.gpu)
    runs = split_into_runs(store)
    initial_state = np.zeros((), shader_dtype("kmeans/traversal", "Traversal"))
    choice_dtype = shader_dtype("kmeans/traversal", "Choice")

    with ExitStack() as cleanup:
        last_picked_vector = cleanup.enter_context(device.zeros(4 * store.width))
        group_bests = {
            run: cleanup.enter_context(device.zeros(run.group_count(steps), choice_dtype)) for run in runs
        }
        state = cleanup.enter_context(device.upload(initial_state))
        buffers = TraversalBuffers(last_picked_vector, state, group_bests)

        # Each repetition of these steps picks one row.
        for run in runs:
            kmeans.farthest_rows(steps, run, buffers, distances[run.vectors])
        for run in runs:
            kmeans.farthest_choice(steps, run, buffers, is_last=run is runs[-1])

        # The picks go into a ring, which is read whenever it is full.
        for part in split_ranges(count, len(initial_state["chosen"])):
            steps.repeat(len(part))
            yield buffers.traversal.read()["chosen"][: len(part)].astype(np.intp)
