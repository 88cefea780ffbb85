"""The self-test's checks of compute and search, and `CHECKS`, the table of all its checks.

A check takes a device and a seeded random generator, and raises `MismatchError` at its first wrong result.
Together the checks must run every shipped kernel, or the self-test fails.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from .. import compute
from ..compute.gpu import Gpu
from ..gpu.device import Device
from ..search.binary import BinaryIndex
from ..search.flat import FlatIndex
from ..search.ivf import IvfIndex
from ..search.kmeans import kmeans
from ..search.quantized import QuantizedIndex
from ..search.request import Neighbors
from ..search.tuning import DEFAULT_TUNING, EngineTuning
from ..search.webgpu import WebGpuEngine
from ..search.webgpu.quantizers import measure_dot_cost
from . import kernels, primitives
from .reference import TOLERANCE, compute_reference, require_close, require_same, require_top_k

Check: TypeAlias = Callable[[Device, Generator], None]

METRICS = ("euclidean", "sqeuclidean", "cosine", "dot")

# A matrix multiplication picks its tile by the number of queries. Each of these numbers picks another tile.
TILE_BATCH_SIZES = (7, 16, 30, 60, 128)

ROWS = 4000  # The number of rows in each index.
DIM = 70  # This is a multiple of neither a vec4 nor a tile's depth, so the kernels must handle a remainder.
K = 10  # The number of hits that most searches ask for.
CLUSTERS = 8  # The number of clusters in clustered data.


def _draw_normal(random: Generator, *shape: int) -> NDArray[np.float32]:
    return random.standard_normal(shape, np.float32)


def _draw_clusters(random: Generator, *row_counts: int) -> list[NDArray[np.float32]]:
    """Return an array of rows for each count, drawn around `CLUSTERS` centres that lie far apart.

    The arrays share their centres. In each, row i belongs to cluster ``i % CLUSTERS``.
    """
    centres = 10 * _draw_normal(random, CLUSTERS, DIM)
    return [centres[np.arange(count) % CLUSTERS] + _draw_normal(random, count, DIM) for count in row_counts]


def _split_by_cluster(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """Reshape rows from `_draw_clusters`, so that a mean over axis 0 gives each cluster's mean."""
    return rows.reshape(-1, CLUSTERS, DIM)


def _first_queries(neighbors: Neighbors, count: int) -> Neighbors:
    """Return the hits of a batch's first ``count`` queries."""
    return Neighbors(neighbors.scores[:count], neighbors.ids[:count])


def _check_conversions(device: Device, random: Generator) -> None:
    """Convert every float16 to float32, and random bit patterns of float32 to float16."""
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    require_close("to_float32", compute.to_float32(halves, device=device), halves.astype(np.float32))
    floats = random.integers(0, 2**32, 2**18, np.uint32).view(np.float32)
    require_close("to_float16", compute.to_float16(floats, device=device), floats.astype(np.float16))


def _check_norms(device: Device, random: Generator) -> None:
    """Compute the norms of rows whose squares overflow or underflow, and of rows of several lengths."""
    extremes = [[3e30, 4e30], [3e-30, 4e-30], [3e38, 3e38], [0, 0], [np.inf, 1], [np.nan, 1]]
    matrices = [np.array(extremes, np.float32)]
    matrices += [_draw_normal(random, 100, dim) for dim in (40, DIM, 200, 5000)]
    for rows in matrices:
        expected = np.linalg.norm(rows.astype(np.float64), axis=1).astype(np.float32)
        norms = compute.norms(rows, device=device)
        require_close(f"dimension {rows.shape[1]}", norms, expected, TOLERANCE * expected)


def _check_matmul(device: Device, random: Generator) -> None:
    """Multiply matrices with each tile, and with inner dimensions from short to long."""
    for row_count, depth in zip(TILE_BATCH_SIZES, (2100, 5, DIM, 33, 64), strict=True):
        left = _draw_normal(random, row_count, depth)
        right = _draw_normal(random, depth, 150)
        product = compute.matmul(left, right, device=device)
        expected, tolerances = compute_reference(left, right.T, "dot")
        require_close(f"{left.shape} @ {right.shape}", product, expected, tolerances)


def _check_pairwise_scores(device: Device, random: Generator) -> None:
    """Score all pairs by each metric, and check that a NaN spoils only its own query's scores."""
    queries = _draw_normal(random, 7, DIM)
    rows = _draw_normal(random, 300, DIM)
    for metric in METRICS:
        expected, tolerances = compute_reference(queries, rows, metric)
        scores = compute.pairwise_scores(queries, rows, metric=metric, device=device)
        require_close(metric, scores, expected, tolerances)

        scores = compute.pairwise_scores([[1, 2], [np.nan, 0]], [[0, 1]], metric=metric, device=device)
        require_close(f"{metric}, the positions of NaN", np.isnan(scores), [[False], [True]])


def _check_flat_search(
    device: Device,
    random: Generator,
    metric: str = "euclidean",
    batch_sizes: tuple[int, ...] = (1, 7),
    dtype: str = "float32",
    scale: float = 1,
    offset: float = 0,
) -> None:
    """Check an exact search, and that its bits are the same in every batch, with the int8 screen or without.

    The values are normally distributed, with ``scale`` as their deviation and ``offset`` as their mean.
    """
    rows = _draw_normal(random, ROWS, DIM) * scale + offset
    queries = _draw_normal(random, max(batch_sizes), DIM) * scale + offset
    with FlatIndex(DIM, metric=metric, dtype=dtype, device=device, int8_screen=False) as index:
        index.add(rows)
        baseline = index.search(queries, K)
        require_top_k(baseline, queries, rows.astype(dtype), K, metric)

        # The first query's last hit lies exactly on this radius, which leaves a screen no room for error.
        radius = baseline.scores[0, -1]
        first_query_hits = Neighbors(baseline.scores[0], baseline.ids[0])
        for int8_screen in (False, True):
            index.int8_screen = int8_screen
            for batch_size in batch_sizes:
                label = f"{batch_size} queries, int8_screen={int8_screen}"
                batch = queries[:batch_size]
                require_same(label, index.search(batch, K), _first_queries(baseline, batch_size))
                within_radius = index.search_radius(batch, radius)[0]
                require_same(f"{label}, within a radius", within_radius, first_query_hits)


def _check_prefix_screen(
    device: Device, random: Generator, metric: str, scale: float = 1, offset: float = 0
) -> None:
    """Check that screening with the leading principal components changes no bit of the results.

    Only a large index would choose that screen, so the engine is tuned to force it.
    """
    deviations = scale / np.arange(1, DIM + 1)  # Most of the variance lies in the first dimensions.
    rows = _draw_normal(random, ROWS, DIM) * deviations + offset
    queries = _draw_normal(random, 7, DIM) * deviations + offset
    engine: Any = WebGpuEngine(device, EngineTuning(forced_components=32, min_screened_work=0))
    with FlatIndex(DIM, metric=metric, device=engine, int8_screen=False) as index:
        index.add(rows)
        baseline = index.search(queries, K)

        index.int8_screen = True
        for batch_size in (1, 7):
            neighbors = index.search(queries[:batch_size], K)
            require_same(f"{batch_size} queries", neighbors, _first_queries(baseline, batch_size))


def _check_sweep(device: Device, random: Generator) -> None:
    """Check that a kNN graph has the same bits if each pair is screened once, as in a large index."""
    rows = _draw_normal(random, 600, DIM)
    graphs = []
    for tuning in (DEFAULT_TUNING, EngineTuning(min_swept_values=0)):
        engine: Any = WebGpuEngine(device, tuning)
        with FlatIndex(DIM, metric="cosine", device=engine, int8_screen=True) as index:
            index.add(rows)
            graphs.append(index.knn_graph(K))
    require_same("the graph", *graphs)


def _check_filters_and_removal(device: Device, random: Generator) -> None:
    """Search with a large k, with a filter, and after the last rows have been removed."""
    rows = _draw_normal(random, ROWS, DIM)
    queries = _draw_normal(random, 7, DIM)
    with FlatIndex(DIM, device=device, int8_screen=False) as index:
        index.add(rows)
        require_top_k(index.search(queries, 700), queries, rows, 700, "euclidean")
        require_top_k(index.search(queries, 5, allow=range(3000)), queries, rows[:3000], 5, "euclidean")

        index.remove(range(2500, ROWS))
        require_close("the rows that are left", index.get(range(2500)), rows[:2500])
        require_top_k(index.search(queries, 50), queries, rows[:2500], 50, "euclidean")


def _check_buffer_inputs(device: Device, random: Generator) -> None:
    """Add rows and search for queries that are already on the device."""
    rows = _draw_normal(random, ROWS, DIM).astype(np.float16)
    queries = _draw_normal(random, 2, DIM)
    with (
        FlatIndex(DIM, metric="cosine", dtype="float16", device=device, int8_screen=False) as index,
        device.upload(rows) as row_buffer,
        device.upload(queries) as query_buffer,
    ):
        index.add(row_buffer)
        require_top_k(index.search(query_buffer, K), queries, rows, K, "cosine")


def _check_kmeans(device: Device, random: Generator) -> None:
    """Check the centroids of k-means, without weights and with them, and then its labels and inertia."""
    # The first rows come from one cluster each, so k-means that starts from them must find the true means.
    [rows] = _draw_clusters(random, 2000)
    means = _split_by_cluster(rows).mean(axis=0, dtype=np.float64)
    clustering = kmeans(rows, CLUSTERS, initial=rows[:CLUSTERS], device=device)
    require_close("means", clustering.centroids, means, tolerance=1e-4)

    weights = random.random(len(rows))
    value_weights = weights.reshape(-1, CLUSTERS, 1).repeat(DIM, axis=2)
    means = np.average(_split_by_cluster(rows), axis=0, weights=value_weights)
    clustering = kmeans(rows, CLUSTERS, weights=weights, initial=rows[:CLUSTERS], device=device)
    require_close("weighted means", clustering.centroids, means, tolerance=1e-4)

    # These rows form no clusters and lie far from the origin. Each must still get its nearest centroid.
    rows = _draw_normal(random, 2000, DIM) + 100
    clustering = kmeans(rows, CLUSTERS, iterations=2, device=device)
    squares = compute_reference(rows, clustering.centroids, "sqeuclidean").scores
    to_assigned = squares[np.arange(len(rows)), clustering.labels]
    to_nearest = squares.min(axis=1)
    label = "each row's squared distance from its centroid"
    require_close(label, to_assigned, to_nearest, TOLERANCE * to_assigned)
    inertia = to_assigned.sum()
    require_close("the inertia", clustering.inertia, inertia, TOLERANCE * inertia)


def _check_screened_kmeans(device: Device, random: Generator) -> None:
    """Check that neither int8 nor a prefix changes any label of k-means."""
    rows = _draw_normal(random, 1000, DIM) * 0.9 ** np.arange(DIM, dtype=np.float32)
    expected = kmeans(rows, 20, iterations=2, initial=rows[:20], device=device)
    for components in (0, 32):
        tuning = EngineTuning(
            int8_is_fast=True, min_quantized_values=0, min_screened_centroids=0, forced_components=components
        )
        clustering = kmeans(rows, 20, iterations=2, initial=rows[:20], device=WebGpuEngine(device, tuning))
        require_close("labels that differ", np.count_nonzero(clustering.labels != expected.labels), 0)


def _check_kmeans_seeding(device: Device, random: Generator) -> None:
    """Check the seeds of k-means++, and the new centroid that an empty cluster gets."""
    # There are as many distinct rows as clusters, so k-means++ must pick each of them once.
    centres = _draw_normal(random, CLUSTERS, DIM)
    rows = centres[np.arange(2000) % CLUSTERS]
    seeds = kmeans(rows, CLUSTERS, iterations=0, device=device).centroids
    require_close("k-means++ on eight distinct rows", np.sort(seeds[:, 0]), np.sort(centres[:, 0]))

    # Both centroids start at row 0, so the second cluster is empty.
    rows = _draw_normal(random, 2000, DIM)
    second_centroid = kmeans(rows, 2, iterations=1, initial=rows[[0, 0]], device=device).centroids[1]
    farthest_row = compute_reference(rows[:1], rows, "euclidean").scores.argmax()
    require_close("an empty cluster takes the farthest row", second_centroid, rows[farthest_row])


def _check_ivf(device: Device, random: Generator, metric: str, lists_per_row: int = 1) -> None:
    """Check an IVF search against the exact answer.

    All of a query's neighbours are in its own cluster, so probing half of the lists must find them.
    """
    rows, queries = _draw_clusters(random, ROWS, 12)
    keywords: dict[str, Any] = dict(n_list=CLUSTERS, nprobe=4, lists_per_row=lists_per_row, kmeans_iters=3)
    with IvfIndex(DIM, metric=metric, device=device, **keywords) as index:
        index.build(rows)
        for int8_screen in (False, True):
            index.int8_screen = int8_screen
            for batch in (queries[:1], queries):
                require_top_k(index.search(batch, K), batch, rows, K, metric)


def _check_quantized(
    device: Device, random: Generator, bits: int, metric: str, dtype: str = "float32"
) -> None:
    """Check a quantized index's estimates against the NumPy engine's, and its rescored hits for exactness."""
    rows, queries = _draw_clusters(random, ROWS, 12)
    keywords: dict[str, Any] = {"metric": metric, "bits": bits, "dtype": dtype, "nprobe": 4}
    with (
        QuantizedIndex(DIM, device=device, **keywords) as gpu_index,
        QuantizedIndex(DIM, device="cpu", **keywords) as cpu_index,
    ):
        for index in (gpu_index, cpu_index):
            index.train(centroids=_split_by_cluster(rows).mean(axis=0))
            index.add(rows)

        # With rescore=0 a search reports its estimates. Rounding gives a few rows different codes on the two
        # engines, so the median error is checked and not the largest.
        cpu_estimates = cpu_index.search(queries, K, rescore=0).scores
        results = [gpu_index.search(query, K, rescore=0) for query in queries]
        one_by_one = Neighbors(
            np.stack([result.scores for result in results]), np.stack([result.ids for result in results])
        )
        relative_errors = abs(one_by_one.scores / cpu_estimates - 1)
        require_close("the median error of an estimate", np.median(relative_errors), 0, tolerance=1e-4)

        # A batch takes another strategy than a single query, and must give the same bits.
        for int8_screen in (False, True):
            gpu_index.int8_screen = int8_screen
            batched = gpu_index.search(queries, K, rescore=0)
            require_same(f"a batch, int8_screen={int8_screen}", batched, one_by_one)

        require_top_k(gpu_index.search(queries, K, rescore=40), queries, rows.astype(dtype), K, metric)


def _check_hamming(device: Device, random: Generator) -> None:
    """Check that a binary index reports the smallest distances, and rows that have those distances."""
    n_bits = 300
    rows = random.integers(0, 2, (ROWS, n_bits), np.uint8)
    queries = random.integers(0, 2, (60, n_bits), np.uint8)
    distances = (queries[:, None] != rows).sum(axis=2)
    smallest_distances = np.sort(distances)[:, :K]

    with BinaryIndex(n_bits, device=device) as index:
        index.add(np.packbits(rows, axis=1))
        for batch_size in (1, 60):
            batch = queries[:batch_size]
            expected = smallest_distances[:batch_size]
            neighbors = index.search(np.packbits(batch, axis=1), K)
            require_close(f"{batch_size} queries", neighbors.scores, expected)
            hit_distances = (batch[:, None] != rows[neighbors.ids]).sum(axis=2)
            require_close("the distances of the hits", hit_distances, expected)


def _check_int8_probe(device: Device, random: Generator) -> None:
    """Run the kernel that times int8 dot products. Its result is a time, so any positive one passes."""
    cost = measure_dot_cost(Gpu(device, DEFAULT_TUNING))
    require_close("the measured cost is positive", cost > 0, True)


# The checks run in this order, and the report shows these names.
CHECKS: dict[str, Check] = {
    "upload, copy, clear and read": kernels.check_transfers,
    "a kernel in a sequence": kernels.check_sequence,
    "indirect dispatch": kernels.check_indirect_dispatch,
    "structs as arguments": kernels.check_structs,
    "workgroup memory starts at zero": kernels.check_workgroup_memory,
    "a broadcast in a large workgroup": kernels.check_broadcast,
    "a dispatch past the limit on workgroups": kernels.check_long_dispatch,
    "textures and samplers": kernels.check_textures,
    "float16 conversions": _check_conversions,
    "norms": _check_norms,
    "matmul": _check_matmul,
    "batched matmul": primitives.check_batched_matmul,
    "reductions": primitives.check_reductions,
    "prefix sums and compaction": primitives.check_scans,
    "sorting": primitives.check_sorting,
    "take and bincount": primitives.check_indices,
    "elementwise": primitives.check_elementwise,
    "pairwise scores": _check_pairwise_scores,
    **{f"search, {metric}": partial(_check_flat_search, metric=metric) for metric in METRICS},
    "search, every tile": partial(_check_flat_search, metric="dot", batch_sizes=TILE_BATCH_SIZES),
    "search, float16": partial(_check_flat_search, dtype="float16"),
    "search, far from the origin": partial(_check_flat_search, offset=1000),
    "search, tiny values": partial(_check_flat_search, scale=1e-25),
    "search, huge values": partial(_check_flat_search, scale=1e17),
    "principal components, tiny values": partial(_check_prefix_screen, metric="cosine", scale=1e-25),
    "principal components, huge values": partial(_check_prefix_screen, metric="dot", scale=1e17),
    "principal components, far from the origin": partial(
        _check_prefix_screen, metric="euclidean", offset=1000
    ),
    "the kNN graph": _check_sweep,
    "large k, filters and removal": _check_filters_and_removal,
    "rows and queries in buffers": _check_buffer_inputs,
    "k-means": _check_kmeans,
    "k-means with a screen": _check_screened_kmeans,
    "k-means seeding": _check_kmeans_seeding,
    "IVF, euclidean": partial(_check_ivf, metric="euclidean"),
    "IVF, cosine": partial(_check_ivf, metric="cosine"),
    "IVF, two lists for each row": partial(_check_ivf, metric="euclidean", lists_per_row=2),
    "quantized, 1 bit": partial(_check_quantized, bits=1, metric="euclidean"),
    "quantized, 2 bits": partial(_check_quantized, bits=2, metric="sqeuclidean", dtype="float16"),
    "quantized, 4 bits": partial(_check_quantized, bits=4, metric="dot"),
    "Hamming distance": _check_hamming,
    "the int8 throughput probe": _check_int8_probe,
}
