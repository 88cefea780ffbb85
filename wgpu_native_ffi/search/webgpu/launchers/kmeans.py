"""The launchers of shaders/kmeans: labelling rows, moving centroids, and restarting empty clusters."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...._util.blocks import split_evenly
from ...._util.sizes import ceil_div
from ....compute.gpu import THREADS, Gpu
from ....compute.metrics import Metric
from ....compute.shaders import Settings
from ....compute.shapes import FLOAT32_TILES, SCAN_GROUPS, Teams, Tile
from ....compute.steps import READ_COST, UNUSED_BINDING, Grid, Steps
from ....gpu.buffer import Buffer
from ....gpu.internal import Argument, Span, shader_constant
from ...screening import float32_error_bound

GROUPS_PER_RUN = 2048  # About this many workgroups stride over the rows of a `RowRun`.
RESCORED_ROWS = shader_constant("kmeans/rescore", "ROWS")  # The rows that a workgroup of `rescore` takes
MIN_ROWS_PER_GROUP = 8  # No workgroup of a screen, or of `rescore`, takes fewer of a batch's rows.
SECOND_LIST_COST = 2 * READ_COST  # The work of `second_list` for one row and one list
# A screen lists few rows for `assign_listed`. This tile has few rows too, so that they still fill the GPU.
SHORT_TILE = Tile(8, 4, 16, 8, 4)


class RowRun(NamedTuple):
    """Consecutive rows of a chunk whose rows lie in order.

    ``vectors`` and ``norms`` are the whole chunk's buffers, and ``slots`` says which part of them is meant.
    ``start`` is the number of the run's first row in the store.
    """

    vectors: Buffer
    norms: Buffer
    slots: range
    start: int
    dim: int

    @property
    def width(self) -> int:
        """The length of a padded row, in vec4s."""
        return self.vectors.shape[1] // 4

    @property
    def half(self) -> bool:
        """True if the rows are float16."""
        return self.vectors.dtype.itemsize == 2

    def group_count(self, steps: Steps) -> int:
        """Return the number of workgroups for a shader that computes one distance for each row."""
        return Teams.for_width(self.width).group_count(steps.gpu, len(self.slots), GROUPS_PER_RUN)


class CentroidSums(NamedTuple):
    """The buffers in which the rows of each cluster are added up, for one chunk of centroids.

    ``clusters`` has each cluster's count and radius. ``low`` and ``high`` are the two words of its
    fixed-point sums, which shaders/kmeans/cluster.wgsl explains.
    """

    centroids: RowRun
    clusters: Buffer
    low: Buffer
    high: Buffer


class ScreenedBatch(NamedTuple):
    """Some rows of a run that are labelled with the help of a screen, and the memory that they need."""

    run: RowRun
    rows: range  # The rows' positions in the run
    centroids: RowRun
    labels: Buffer  # The whole run's
    states: Span  # A `QUERY_STATE` for each row
    keys: Span  # Each row's candidates
    capacity: int  # The candidates that each row has memory for

    @property
    def slots(self) -> range:
        """The rows' slots in their chunk."""
        return self.run.slots[self.rows.start : self.rows.stop]


class TraversalBuffers(NamedTuple):
    """The GPU's state while it picks rows one at a time. See shaders/kmeans/traversal.wgsl."""

    newest: Buffer  # The vector of the row that was picked last
    traversal: Buffer  # The shader's `Traversal` struct, which lists the rows picked so far
    group_bests: dict[RowRun, Buffer]  # For each run of rows, the best row of each workgroup


def assign_settings(tile: Tile, width: int, metric: Metric, is_centred: bool, half: bool) -> list[Settings]:
    """Return the shader settings of each pass of `assign`.

    Cosine takes one pass. For distances, a second pass settles near ties by differences.
    """
    first_pass = dict(tile.settings(width), METRIC=metric, CENTRED=is_centred, DIFFERENCES=False, HALF=half)
    if metric is Metric.COSINE:
        return [first_pass]
    first_pass["METRIC"] = Metric.SQEUCLIDEAN
    second_pass = dict(first_pass, CENTRED=False, DIFFERENCES=True)
    return [first_pass, second_pass]


def _assigning_tile(steps: Steps, centroids: list[RowRun]) -> Tile:
    centroid_count = sum(len(chunk.slots) for chunk in centroids)
    return FLOAT32_TILES.choose_fastest(steps.gpu, centroid_count)  # The centroids are the tile's queries.


def clear_listed_rows(steps: Steps, progress: Span) -> None:
    """Empty the list of rows that `assign_listed` labels. The first word of ``progress`` is its length."""
    steps.clear(progress.part(0, 4))


def assign(
    steps: Steps,
    rows: RowRun,
    centroids: list[RowRun],
    metric: Metric,
    centre: Buffer | None,
    progress: Span,
    labels: Argument,
) -> None:
    """Write the number of each row's nearest centroid to ``labels``.

    The norms of the rows and of the centroids must both be measured from ``centre``. ``progress`` is scratch
    memory, which carries each row's best centroids from one dispatch to the next.
    """
    tile = _assigning_tile(steps, centroids)
    clear_listed_rows(steps, progress)
    for settings in assign_settings(tile, rows.width, metric, centre is not None, rows.half):
        bindings = dict(centre=centre or UNUSED_BINDING, progress=progress, labels=labels)
        _add_assigning_pass(steps, tile, settings, rows, len(rows.slots), centroids, False, bindings)


def assign_listed(
    steps: Steps,
    rows: RowRun,
    centroids: list[RowRun],
    max_listed: int,
    progress: Span,
    labels: Argument,
    labels_by_list: bool = False,
    expects_few: bool = False,
) -> None:
    """Do only the second pass of `assign`, for the rows that ``progress`` lists. That needs no norms.

    With ``labels_by_list``, the labels are written in the order of the list. ``expects_few`` says that the
    list is likely to be far shorter than ``max_listed``.
    """
    gpu = steps.gpu
    tile = _assigning_tile(steps, centroids)
    if expects_few and not gpu.may_use_fxc and max_listed <= gpu.max_groups * SHORT_TILE.rows:
        tile = SHORT_TILE
    _, settings = assign_settings(tile, rows.width, Metric.SQEUCLIDEAN, is_centred=False, half=rows.half)
    bindings = dict(centre=UNUSED_BINDING, progress=progress, labels=labels)
    _add_assigning_pass(steps, tile, settings, rows, max_listed, centroids, labels_by_list, bindings)


def _add_assigning_pass(
    steps: Steps,
    tile: Tile,
    settings: Settings,
    rows: RowRun,
    max_rows: int,
    centroids: list[RowRun],
    labels_by_list: bool,
    bindings: dict[str, Any],
) -> None:
    """Add a dispatch of shaders/kmeans/assign.wgsl for each range of the centroids."""
    groups = ceil_div(max_rows, tile.rows)
    work_per_tile = groups * tile.work(rows.width)
    if settings["DIFFERENCES"]:
        work_per_tile *= 2
    max_tiles = min(steps.gpu.submission_work // work_per_tile, tile.max_tiles(rows.width))

    for chunk in centroids:
        for first_tile, tiles in split_evenly(ceil_div(len(chunk.slots), tile.queries), max_tiles):
            centroid_slots = chunk.slots[first_tile * tile.queries : (first_tile + tiles) * tile.queries]
            params = dict(
                float32_error_bound(rows.dim)._asdict(),
                **_row_params(rows),
                first_centroid=centroid_slots.start,
                centroid_count=len(centroid_slots),
                first_label=chunk.start + centroid_slots.start,
                is_last=chunk is centroids[-1] and centroid_slots.stop == chunk.slots.stop,
                labels_by_list=labels_by_list,
            )
            steps.add(
                "kmeans/assign",
                settings,
                (groups,),
                tiles * work_per_tile,
                params,
                rows=rows.vectors,
                row_norms=rows.norms,
                queries=chunk.vectors,
                centroid_norms=chunk.norms,
                **bindings,
            )


def second_list(
    steps: Steps, count: int, from_rows: Buffer, from_centroids: Buffer, firsts: Buffer, labels: Buffer
) -> None:
    """Choose the second lists of ``count`` rows. shaders/kmeans/second_list.wgsl describes the buffers."""
    n_list = from_rows.shape[1]
    steps.add(
        "kmeans/second_list",
        {},
        (count,),
        count * n_list * SECOND_LIST_COST,
        dict(n_list=n_list),
        from_rows=from_rows,
        from_centroids=from_centroids,
        firsts=firsts,
        labels=labels,
    )


def max_screened_rows(gpu: Gpu, width: int, capacity: int) -> int:
    """Return the most rows of a `ScreenedBatch`, for rows of ``width`` vec4s."""
    limit_by_groups = gpu.max_groups * MIN_ROWS_PER_GROUP
    return min(Teams.for_width(width).max_vectors(gpu) // capacity, limit_by_groups)


def thresholds(steps: Steps, batch: ScreenedBatch, row_info: Buffer) -> None:
    """Write the state with which each row is screened. ``row_info`` is that of its chunk's codes."""
    settings, grid, work = _distance_launch(steps, batch.run._replace(slots=batch.slots))
    params, bindings = _batch_arguments(batch)
    steps.add("kmeans/thresholds", settings, grid, work, params, row_info=row_info, **bindings)


def rescore(steps: Steps, batch: ScreenedBatch, progress: Span, summary: Span) -> None:
    """Label the batch's rows from their candidates, or list them in ``progress`` for `assign_listed`.

    The second word of ``summary`` counts the rows that have too many candidates.
    """
    params, bindings = _batch_arguments(batch)
    steps.add(
        "kmeans/rescore",
        _distance_settings(batch.run),
        (ceil_div(len(batch.rows), RESCORED_ROWS),),
        len(batch.rows) * batch.capacity * Teams.for_width(batch.run.width).work,
        params,
        candidates=batch.keys,
        progress=progress,
        summary=summary,
        **bindings,
    )


def _batch_arguments(batch: ScreenedBatch) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the parameters and the bindings that `thresholds` and `rescore` declare alike."""
    run = batch.run
    params = dict(
        float32_error_bound(run.dim)._asdict(),
        first_row=batch.slots.start,
        first_in_run=batch.rows.start,
        row_count=len(batch.rows),
        width=run.width,
        capacity=batch.capacity,
    )
    bindings = dict(
        queries=batch.centroids.vectors, rows=run.vectors, labels=batch.labels, states=batch.states
    )
    return params, bindings


def cluster_stats(
    steps: Steps, rows: RowRun, labels: Buffer, sums: CentroidSums, distances: Buffer, filled: Span
) -> None:
    """Compute each row's distance from its centroid, and each cluster's count and radius.

    The first word of ``filled`` counts the clusters that have a row.
    """
    settings, grid, work = _distance_launch(steps, rows)
    steps.add(
        "kmeans/cluster_stats",
        settings,
        grid,
        work,
        _row_and_label_params(rows, sums),
        rows=rows.vectors,
        labels=labels,
        filled=filled,
        queries=sums.centroids.vectors,
        clusters=sums.clusters,
        distances=distances,
    )


def accumulate(
    steps: Steps, rows: RowRun, labels: Buffer, sums: CentroidSums, weights: Buffer | None
) -> None:
    """Add each row's difference from its centroid to its cluster's sums."""
    grid, work = _vec4_launch(steps, rows)
    steps.add(
        "kmeans/accumulate",
        dict(HALF=rows.half, WEIGHTED=weights is not None),
        grid,
        work,
        _row_and_label_params(rows, sums),
        rows=rows.vectors,
        labels=labels,
        weights=weights or UNUSED_BINDING,
        **_sum_bindings(sums),
    )


def update_centroids(steps: Steps, sums: CentroidSums, totals: Buffer | None) -> None:
    """Move each centroid to the mean of its rows. With weights, ``totals`` has each cluster's weight."""
    grid, work = _vec4_launch(steps, sums.centroids)
    steps.add(
        "kmeans/update_centroids",
        dict(WEIGHTED=totals is not None),
        grid,
        work,
        dict(count=len(sums.centroids.slots), width=sums.centroids.width),
        totals=totals or UNUSED_BINDING,
        **_sum_bindings(sums),
    )


def farthest_rows(steps: Steps, rows: RowRun, state: TraversalBuffers, distances: Buffer) -> None:
    """Update the rows' distances for the newest pick, and let each workgroup propose the next one."""
    settings, grid, work = _distance_launch(steps, rows)
    steps.add(
        "kmeans/farthest_rows",
        settings,
        grid,
        work,
        _row_params(rows),
        queries=state.newest,
        traversal=state.traversal,
        group_bests=state.group_bests[rows],
        rows=rows.vectors,
        distances=distances,
    )


def farthest_choice(steps: Steps, rows: RowRun, state: TraversalBuffers, is_last: bool) -> None:
    """Pick the best of the rows that `farthest_rows` has proposed. The last run's dispatch ends the step."""
    group_bests = state.group_bests[rows]
    params = dict(
        first_row=rows.slots.start,
        width=rows.width,
        first_number=rows.start,
        group_count=len(group_bests),
        is_last=is_last,
    )
    steps.add(
        "kmeans/farthest_choice",
        dict(HALF=rows.half),
        (1,),
        Teams.for_width(rows.width).work,
        params,
        rows=rows.vectors,
        newest=state.newest,
        traversal=state.traversal,
        group_bests=group_bests,
    )


def _row_params(rows: RowRun) -> dict[str, Any]:
    return dict(first_row=rows.slots.start, row_count=len(rows.slots), width=rows.width)


def _row_and_label_params(rows: RowRun, sums: CentroidSums) -> dict[str, Any]:
    return dict(_row_params(rows), first_label=sums.centroids.start, label_count=len(sums.centroids.slots))


def _sum_bindings(sums: CentroidSums) -> dict[str, Buffer]:
    return dict(centroids=sums.centroids.vectors, clusters=sums.clusters, low=sums.low, high=sums.high)


def _distance_settings(rows: RowRun) -> dict[str, int]:
    """Return the settings of a shader in which a team of threads computes a Euclidean distance."""
    return dict(METRIC=Metric.EUCLIDEAN, LANES=Teams.for_width(rows.width).lanes, HALF=rows.half)


def _distance_launch(steps: Steps, rows: RowRun) -> tuple[dict[str, int], Grid, int]:
    """Return the settings, grid and work of a shader that includes shaders/kmeans/distances.wgsl."""
    work = len(rows.slots) * Teams.for_width(rows.width).work
    return _distance_settings(rows), (rows.group_count(steps),), work


def _vec4_launch(steps: Steps, rows: RowRun) -> tuple[Grid, int]:
    """Return the grid and work of a shader in which a thread takes one vec4 at a time."""
    groups = min(ceil_div(len(rows.slots) * rows.width, THREADS), SCAN_GROUPS, steps.gpu.max_groups)
    return (groups,), len(rows.slots) * Teams.for_width(rows.width).work
