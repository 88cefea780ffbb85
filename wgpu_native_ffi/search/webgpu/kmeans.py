"""k-means on the GPU. One iteration reads back only a count, and a number for each chunk of the rows.

With weights, each row's label and distance come back too. For cosine, the host normalizes the centroids.
"""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack, closing

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._util.blocks import cut
from ..._util.sizes import ceil_div
from ...compute import ops
from ...compute.engine import Numbers, Vectors
from ...compute.metrics import Metric
from ...compute.steps import Steps
from ...gpu.buffer import Buffer
from ...gpu.internal import shader_dtype, span_of
from ..protocol import PLAIN, Assignment, Objective
from ..rows.version import Version
from ..vectors import unit_centroids
from .assignment import can_tile, pieces_from, progress_bytes, searched_labels, whole_chunks
from .chunks import padded
from .launchers import kmeans
from .launchers.kmeans import CentroidSums
from .searcher import CentroidSearcher, WebGpuSearcher
from .store import DeviceVectors

# The inertia is the squared norm of the vector of all distances, which is taken in parts of this size.
PART = 4096


def lloyd(
    store: DeviceVectors, centroids: Vectors, objective: Objective = PLAIN
) -> Generator[Assignment, None, None]:
    with ExitStack() as held:
        state = Lloyd(store, centroids, held, objective)
        while True:
            yield (found := state.assign())
            state.move(found.empty_clusters)


class Lloyd:
    """``held`` frees its memory."""

    def __init__(
        self, store: DeviceVectors, centroids: Vectors, held: ExitStack, objective: Objective = PLAIN
    ) -> None:
        self._objective, self._unit_centroids = objective, centroids
        self._store = store
        self._held = held
        rows = held.enter_context(closing(WebGpuSearcher(store, Metric.SQEUCLIDEAN)))
        rows.sync_norms(Version.fixed(len(store)))
        self._norms = rows.norms
        self._centroids = CentroidSearcher(store, centroids, Metric.SQEUCLIDEAN, held)
        self._pieces = {each: self._zeros(len(each.slots), np.uint32) for each in pieces_from(store)}
        self._distances = {chunk.vectors: self._zeros(chunk.used) for chunk in store.chunks}
        cluster, zeros = shader_dtype("kmeans/cluster", "Cluster"), self._zeros
        self._sums = [
            CentroidSums(
                each, zeros(len(each.slots), cluster), zeros(each.vectors.shape), zeros(each.vectors.shape)
            )
            for each in whole_chunks(self._centroids.store)
        ]
        self._summary = self._zeros(1 + len(self._distances))  # The count of clusters with rows, then norms
        self.assigning, self.moving = self._assignment_steps(), Steps(store.gpu)
        weighted = (
            [*self._pieces, *(sums.centroids for sums in self._sums)] if objective.weights is not None else []
        )
        self._weights = {each: zeros(len(each.slots)) for each in weighted}  # For centroids, their totals
        for sums in self._sums:
            for piece, labels in self._pieces.items():
                kmeans.accumulate(self.moving, piece, labels, sums, self._weights.get(piece))
            kmeans.update_centroids(self.moving, sums, self._weights.get(sums.centroids))

    def _zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Buffer:
        return self._held.enter_context(self._store.gpu.device.zeros(shape, dtype))

    def _assignment_steps(self) -> Steps:
        steps, summary, filled = Steps(self._store.gpu), span_of(self._summary), span_of(self._summary[:1])
        chunks = [sums.centroids for sums in self._sums]
        progress = span_of(self._zeros(progress_bytes(self._pieces), np.uint8))
        parts = span_of(self._zeros(ceil_div(max(map(len, self._distances.values())), PART)))
        for span in (filled, *(span_of(sums.clusters) for sums in self._sums)):
            steps.clear(span)
        self._centroids.norms.encode_for(steps, self._norms.centre)
        for piece, labels in self._pieces.items():
            if can_tile(self._store):
                kmeans.assign(steps, piece, chunks, Metric.SQEUCLIDEAN, self._norms.centre, progress, labels)
            for sums in self._sums:
                kmeans.cluster_stats(steps, piece, labels, sums, self._distances[piece.vectors], filled)
        for i, distances in enumerate(self._distances.values()):
            used = parts.part(0, 4 * ceil_div(len(distances), PART))
            ops.norms(steps, span_of(distances), len(distances), used, piece=min(PART, len(distances)))
            ops.norms(steps, used, used.nbytes // 4, summary.part(4 + 4 * i, 4))
        return steps

    def assign(self) -> Assignment:
        for piece, labels in () if can_tile(self._store) else self._pieces.items():
            labels.write(searched_labels(self._store, piece, self._centroids, Metric.SQEUCLIDEAN))
        summary = np.empty(len(self._summary), np.float32)
        self.assigning.run_and_read(span_of(self._summary)).copy_into(summary)
        empty = len(self._centroids.store) - int(summary.view(np.uint32)[0])
        inertia = np.square(summary[1:], dtype=np.float64).sum()
        if (weights := self._objective.weights) is not None:
            inertia = (weights * self._squares()).sum()
        return Assignment(float(inertia), empty, self._read, self._squares)

    def _squares(self) -> NDArray[np.float64]:
        return np.concatenate([each.read() for each in self._distances.values()], dtype=np.float64) ** 2

    def _write_weights(self, weights: NDArray[np.float64]) -> None:
        """Each cluster's are scaled to a greatest of 1, so that its fixed-point sums keep their precision."""
        labels, greatest = self._labels(), np.zeros(len(self._centroids.store))
        np.maximum.at(greatest, labels, weights)
        scaled = (weights / greatest[labels]).astype(np.float32)
        totals = np.maximum(np.bincount(labels, scaled, len(greatest)), 1)
        for piece, buffer in self._weights.items():
            buffer.write((scaled if piece in self._pieces else totals)[piece.start :][: len(piece.slots)])

    def move(self, empty: int) -> None:
        if self._objective.weights is not None:
            self._write_weights(self._objective.weights)
        self.moving.run()
        if empty:
            far = self._store.gather(
                np.concatenate([*sample_by_distance(self._store, self._distances, empty, None)])
            )
            vectors = iter(padded(far, self._store.pitch))
            for sums in self._sums:
                for i in np.flatnonzero(sums.clusters.read()["count"] == 0).tolist():
                    sums.centroids.vectors.view(i, i + 1).write(next(vectors))
        if self._objective.is_spherical:
            self._unit_centroids = unit_centroids(self._read_centroids(), self._unit_centroids)
            for own in (sums.centroids for sums in self._sums):
                some = self._unit_centroids[own.start :][: len(own.slots)]
                own.vectors.view(0, len(some)).write(padded(some, own.vectors.shape[1]))

    def _labels(self) -> NDArray[np.int64]:
        return np.concatenate([labels.read() for labels in self._pieces.values()], dtype=np.int64)

    def _read_centroids(self) -> Vectors:
        return self._centroids.store.gather(np.arange(len(self._centroids.store)))

    def _read(self) -> tuple[Vectors, NDArray[np.int64]]:
        labels = self._labels()
        return self._read_centroids(), labels


def seeds(store: DeviceVectors, k: int, random: np.random.Generator) -> Generator[Numbers, None, None]:
    with ExitStack() as held:
        zeros = store.gpu.device.zeros
        distances = {each.vectors: held.enter_context(zeros(each.used)) for each in store.chunks}
        yield from sample_by_distance(store, distances, k, random)


def sample_by_distance(
    store: DeviceVectors, distances: dict[Buffer, Buffer], count: int, random: np.random.Generator | None
) -> Generator[Numbers, None, None]:
    """Rows by k-means++ sampling; or without ``random``, by farthest-first traversal from ``distances``.

    ``distances`` has a buffer for each chunk, under the chunk's vectors.
    """
    device, steps, pieces = store.gpu.device, Steps(store.gpu), pieces_from(store)
    seed = [0, 0] if random is None else random.integers(1, 2**32, 2).tolist()
    state = np.zeros((), shader_dtype("kmeans/seeding", "Seeding"))
    state["has_distances"] = random is None
    with ExitStack() as held:
        newest = held.enter_context(device.zeros(4 * store.width))
        choice = shader_dtype("kmeans/seeding", "Choice")
        bests = {piece: held.enter_context(device.zeros(piece.groups(steps), choice)) for piece in pieces}
        on_gpu = kmeans.Seeding(newest, held.enter_context(device.upload(state)), bests)
        for piece in pieces:
            kmeans.seed_distances(steps, piece, seed, on_gpu, distances[piece.vectors])
        for piece in pieces:
            kmeans.seed_choose(steps, piece, on_gpu, piece is pieces[-1])
        for part in cut(count, len(state["chosen"])):
            steps.repeat(len(part))
            yield on_gpu.seeding.read()["chosen"][: len(part)].astype(np.intp)
