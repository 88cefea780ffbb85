"""The launchers of shaders/kmeans."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...._util.blocks import pieces
from ...._util.sizes import ceil_div
from ....compute.gpu import THREADS
from ....compute.metrics import Metric
from ....compute.shaders import Settings
from ....compute.shapes import FLOAT32_TILES, SCAN_GROUPS, Teams, Tile
from ....compute.steps import UNUSED, Steps
from ....gpu.buffer import Buffer
from ....gpu.internal import Argument, Span
from ...screening import float32_error

PIECE_GROUPS = 2048  # Workgroups that stride over a piece


class RowRun(NamedTuple):
    """The vectors in some ``slots`` of a chunk that is in order. They are numbered from ``start``."""

    vectors: Buffer
    norms: Buffer
    slots: range
    start: int
    dim: int

    @property
    def width(self) -> int:
        return self.vectors.shape[1] // 4

    @property
    def half(self) -> bool:
        return self.vectors.dtype.itemsize == 2

    def groups(self, steps: Steps) -> int:
        return Teams.of(self.width).groups(steps.gpu, len(self.slots), PIECE_GROUPS)


class CentroidSums(NamedTuple):
    """For a chunk of centroids. See shaders/kmeans/cluster.wgsl."""

    centroids: RowRun
    clusters: Buffer
    low: Buffer
    high: Buffer


class Seeding(NamedTuple):
    """See shaders/kmeans/seeding.wgsl."""

    newest: Buffer
    seeding: Buffer
    group_bests: dict[RowRun, Buffer]


def assign_settings(tile: Tile, width: int, metric: Metric, is_centred: bool, half: bool) -> list[Settings]:
    """Return the settings of each pass. For distances, a second pass settles near ties by differences."""
    first = dict(tile.settings(width), METRIC=metric, CENTRED=is_centred, DIFFERENCES=False, HALF=half)
    if metric is Metric.COSINE:
        return [first]
    first["METRIC"] = Metric.SQEUCLIDEAN
    return [first, dict(first, CENTRED=False, DIFFERENCES=True)]


def assign(
    steps: Steps,
    rows: RowRun,
    centroids: list[RowRun],
    metric: Metric,
    centre: Buffer | None,
    progress: Span,
    labels: Argument,
) -> None:
    """The norms of both are from ``centre``. ``progress`` is scratch memory."""
    total = sum(len(chunk.slots) for chunk in centroids)
    width = rows.width
    tile = FLOAT32_TILES.best(steps.gpu, total)
    groups = ceil_div(len(rows.slots), tile.rows)
    bindings = dict(rows=rows.vectors, row_norms=rows.norms, centre=centre or UNUSED, labels=labels)
    steps.clear(progress.part(0, 4))
    for settings in assign_settings(tile, width, metric, centre is not None, rows.half):
        work = groups * tile.work(width) * (2 if settings["DIFFERENCES"] else 1)
        max_tiles = min(steps.gpu.submission_work // work, tile.max_tiles(width))
        for chunk in centroids:
            for first_tile, tiles in pieces(ceil_div(len(chunk.slots), tile.queries), max_tiles):
                some = chunk.slots[first_tile * tile.queries :][: tiles * tile.queries]
                params = dict(float32_error(rows.dim)._asdict(), **_rows(rows), first_centroid=some.start)
                params |= dict(centroid_count=len(some), first_label=chunk.start + some.start)
                params |= dict(is_last=chunk.start + some.stop == total)
                bindings |= dict(queries=chunk.vectors, centroid_norms=chunk.norms, progress=progress)
                steps.add("kmeans/assign", settings, (groups,), tiles * work, params, **bindings)


def cluster_stats(
    steps: Steps, rows: RowRun, labels: Buffer, sums: CentroidSums, distances: Buffer, filled: Span
) -> None:
    """Each row's distance from its centroid, each cluster's count and radius, and how many have a row."""
    bindings = dict(queries=sums.centroids.vectors, clusters=sums.clusters, distances=distances)
    launch = _per_row(steps, "kmeans/cluster_stats", rows)
    steps.add(*launch, _labelled(rows, sums), rows=rows.vectors, labels=labels, filled=filled, **bindings)


def accumulate(
    steps: Steps, rows: RowRun, labels: Buffer, sums: CentroidSums, weights: Buffer | None
) -> None:
    launch = "kmeans/accumulate", dict(HALF=rows.half, WEIGHTED=weights is not None), *_per_vec4(steps, rows)
    bindings = dict(rows=rows.vectors, labels=labels, weights=weights or UNUSED)
    steps.add(*launch, _labelled(rows, sums), **bindings, **_summed(sums))


def update_centroids(steps: Steps, sums: CentroidSums, totals: Buffer | None) -> None:
    params = dict(count=len(sums.centroids.slots), width=sums.centroids.width)
    launch = "kmeans/update_centroids", dict(WEIGHTED=totals is not None), *_per_vec4(steps, sums.centroids)
    steps.add(*launch, params, totals=totals or UNUSED, **_summed(sums))


def seed_distances(steps: Steps, rows: RowRun, seed: list[int], state: Seeding, distances: Buffer) -> None:
    params = dict(_rows(rows), first_number=rows.start, seed=seed)
    bindings = dict(queries=state.newest, seeding=state.seeding, group_bests=state.group_bests[rows])
    bindings |= dict(rows=rows.vectors, distances=distances)
    steps.add(*_per_row(steps, "kmeans/seed_distances", rows), params, **bindings)


def seed_choose(steps: Steps, rows: RowRun, state: Seeding, is_last: bool) -> None:
    params = dict(first_row=rows.slots.start, width=rows.width, first_number=rows.start)
    params |= dict(group_count=len(bests := state.group_bests[rows]), is_last=is_last)
    launch = "kmeans/seed_choose", dict(HALF=rows.half), (1,), Teams.of(rows.width).work
    steps.add(*launch, params, rows=rows.vectors, **state._asdict() | dict(group_bests=bests))


def _rows(rows: RowRun) -> dict[str, Any]:
    return dict(first_row=rows.slots.start, row_count=len(rows.slots), width=rows.width)


def _labelled(rows: RowRun, sums: CentroidSums) -> dict[str, Any]:
    return dict(_rows(rows), first_label=sums.centroids.start, label_count=len(sums.centroids.slots))


def _summed(sums: CentroidSums) -> dict[str, Buffer]:
    return dict(centroids=sums.centroids.vectors, clusters=sums.clusters, low=sums.low, high=sums.high)


def _per_row(steps: Steps, shader: str, rows: RowRun) -> tuple[str, dict[str, int], tuple[int], int]:
    """The launch of a shader that includes shaders/kmeans/distances.wgsl."""
    teams = Teams.of(rows.width)
    settings = dict(METRIC=Metric.EUCLIDEAN, LANES=teams.lanes, HALF=rows.half)
    return shader, settings, (rows.groups(steps),), len(rows.slots) * teams.work


def _per_vec4(steps: Steps, rows: RowRun) -> tuple[tuple[int], int]:
    """The workgroups and the work, where a thread takes a vec4."""
    groups = min(ceil_div(len(rows.slots) * rows.width, THREADS), SCAN_GROUPS, steps.gpu.max_groups)
    return (groups,), len(rows.slots) * Teams.of(rows.width).work
