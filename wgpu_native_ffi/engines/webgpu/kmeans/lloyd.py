"""Lloyd's iteration. All that comes back from it is a count and a number for each chunk of the rows."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ...._util.sizes import ceil_div
from ....gpu.buffer import Buffer
from ....gpu.internal import Argument, queue_of, span_of
from ....gpu.kernel import Kernel
from ...metrics import Metric
from ...protocol import Numbers, Vectors
from .. import shaders
from ..chunk import Chunk, padded
from ..lengths import add_lengths
from ..rows import WebGpuRows
from ..steps import Steps, words
from ..tuning import SCAN_GROUPS, THREADS
from . import assignment
from .pieces import pieces_from, team_groups
from .seeding import far_rows

# The inertia is the squared length of the vector of all distances, measured in parts of this size.
PART = 4096


class Tally(NamedTuple):
    """For a chunk of centroids. See shaders/parts/cluster.wgsl."""

    chunk: Chunk
    clusters: Buffer
    low: Buffer
    high: Buffer


class WebGpuClustering:
    def __init__(self, rows: WebGpuRows) -> None:
        self.rows, self._store = rows, rows.store
        self._held = ExitStack()
        self._held.callback(rows.close)
        self._empty = 0
        rows.choose_int8(False)

    def _zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Buffer:
        return self._held.enter_context(self._store.device.zeros(shape, dtype))

    def seeds(self, k: int, random: np.random.Generator) -> Generator[Numbers, None, None]:
        with ExitStack() as held:
            zeros = self._store.device.zeros
            distances = {chunk.start: held.enter_context(zeros(chunk.used)) for chunk in self._store.chunks}
            yield from far_rows(self._store, distances, k, random)

    def start(self, centroids: Vectors) -> None:
        self.rows.make_ready(Metric.SQEUCLIDEAN)
        self._centroids = WebGpuRows.holding(self._store, centroids)
        self._held.callback(self._centroids.close)
        self._pieces = pieces_from(self._store, 0)
        self._labels = [self._zeros(piece.size, np.uint32) for piece in self._pieces]
        self._distances = {chunk.start: self._zeros(chunk.used) for chunk in self._store.chunks}
        self._tallies = [
            Tally(
                chunk,
                self._zeros((chunk.used, 2), np.uint32),
                *(self._zeros(chunk.vectors.shape) for _ in "lh"),
            )
            for chunk in self._centroids.store.chunks
        ]
        self._summary = self._zeros(1 + len(self._distances))  # The count of clusters with rows, then lengths
        self._assigning, self._moving = self._assignment_steps(), self._movement_steps()

    def _assignment_steps(self) -> Steps:
        store, centroids = self._store, self._centroids.store
        steps, filled = Steps(store.device, store.hardware), span_of(self._summary).part(0, 4)
        notes = span_of(self._zeros(assignment.notes_bytes(self._pieces), np.uint8))
        parts = span_of(self._zeros(ceil_div(max(map(len, self._distances.values())), PART)))
        measure = shaders.kernel(
            store.device, "measure", METRIC=Metric.EUCLIDEAN, LANES=store.teams.lanes, HALF=store.half
        )
        for span in (filled, *(span_of(tally.clusters) for tally in self._tallies)):
            steps.clear(span)
        assignment.measure_centroids(steps, store, centroids)
        for piece, labels in zip(self._pieces, self._labels, strict=True):
            distances = self._distances[piece.chunk.start]
            if assignment.can_tile(store):
                assignment.add_assignment(steps, store, piece, centroids, Metric.SQEUCLIDEAN, notes, labels)
            for chunk, clusters, _, _ in self._tallies:
                steps.add(
                    measure,
                    words(piece.first, piece.size, store.width, chunk.start, chunk.used),
                    *(chunk.vectors, piece.chunk.vectors, labels, clusters, distances, filled),
                    groups=(team_groups(store, piece),),
                    work=piece.size * store.teams.work,
                )
        for i, distances in enumerate(self._distances.values()):
            used = parts.part(0, 4 * ceil_div(len(distances), PART))
            add_lengths(steps, span_of(distances), len(distances), used, piece=min(PART, len(distances)))
            add_lengths(steps, used, used.nbytes // 4, span_of(self._summary).part(4 + 4 * i, 4))
        return steps

    def _movement_steps(self) -> Steps:
        store = self._store
        steps = Steps(store.device, store.hardware)

        def add(kernel: Kernel, vectors: int, *arguments: Argument) -> None:
            groups = min(ceil_div(vectors * store.width, THREADS), SCAN_GROUPS, store.hardware.groups)
            steps.add(kernel, *arguments, groups=(groups,), work=vectors * store.teams.work)

        accumulate = shaders.kernel(store.device, "accumulate", HALF=store.half)
        recentre = shaders.kernel(store.device, "recentre")
        for chunk, *sums in self._tallies:
            for piece, labels in zip(self._pieces, self._labels, strict=True):
                params = words(piece.first, piece.size, store.width, chunk.start, chunk.used)
                add(accumulate, piece.size, params, chunk.vectors, piece.chunk.vectors, labels, *sums)
            add(recentre, chunk.used, words(chunk.used, store.width), chunk.vectors, *sums)
        return steps

    def assign(self) -> tuple[float, int]:
        store = self._store
        if not assignment.can_tile(store):
            for piece, labels in zip(self._pieces, self._labels, strict=True):
                search = (store, piece, self._centroids, Metric.SQEUCLIDEAN)
                labels.write(queue_of(store.device).pool.run_job(assignment.searched_labels, *search))
        summary = np.empty(len(self._summary), np.float32)
        self._assigning.run_and_read(span_of(self._summary)).copy_into(summary)
        self._empty = len(self._centroids) - int(summary.view(np.uint32)[0])
        return float(np.square(summary[1:], dtype=np.float64).sum()), self._empty

    def move(self) -> None:
        self._moving.run()
        if self._empty:
            far = self.rows.gather(
                np.concatenate([*far_rows(self._store, self._distances, self._empty, None)])
            )
            vectors = iter(padded(far, self._store.width))
            for chunk, clusters, _, _ in self._tallies:
                for i in np.flatnonzero(clusters.read()[:, 0] == 0).tolist():
                    chunk.vectors.view(i, i + 1).write(next(vectors))

    def result(self) -> tuple[Vectors, NDArray[np.int64]]:
        labels = np.concatenate([each.read() for each in self._labels], dtype=np.int64)
        return self._centroids.gather(np.arange(len(self._centroids))), labels

    def close(self) -> None:
        self._held.close()
