"""The self-test's checks. Each raises `MismatchError` at its first wrong result."""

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
from ..search.webgpu.quantizers import dot_cost
from . import kernels
from .reference import TOLERANCE, require_close, require_same, require_top_k, scores

Check: TypeAlias = Callable[[Device, Generator], None]

METRICS = ("euclidean", "sqeuclidean", "cosine", "dot")
BATCHES = (7, 16, 30, 60, 128)  # One for each tile
ROWS, DIM = 4000, 70  # No multiple of a vec4, nor of a tile's depth


def _normal(random: Generator, *shape: int) -> NDArray[np.float32]:
    return random.standard_normal(shape, np.float32)


def _conversions(device: Device, random: Generator) -> None:
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    require_close("to_float32", compute.to_float32(halves, device=device), halves.astype(np.float32))
    floats = random.integers(0, 2**32, 2**18, np.uint32).view(np.float32)
    require_close("to_float16", compute.to_float16(floats, device=device), floats.astype(np.float16))


def _norms(device: Device, random: Generator) -> None:
    extremes = np.array([[3e30, 4e30], [3e-30, 4e-30], [3e38, 3e38], [0, 0], [np.inf, 1], [np.nan, 1]], "f4")
    for x in (extremes, *(_normal(random, 100, dim) for dim in (40, DIM, 200, 5000))):
        right = np.linalg.norm(x.astype(np.float64), axis=1).astype(np.float32)
        require_close(f"dimension {x.shape[1]}", compute.norms(x, device=device), right, TOLERANCE * right)


def _matmul(device: Device, random: Generator) -> None:
    for rows, depth in zip(BATCHES, (2100, 5, DIM, 33, 64), strict=True):
        a, b = _normal(random, rows, depth), _normal(random, depth, 150)
        require_close(f"{a.shape} @ {b.shape}", compute.matmul(a, b, device=device), *scores(a, b.T, "dot"))


def _pairwise(device: Device, random: Generator) -> None:
    queries, rows = _normal(random, 7, DIM), _normal(random, 300, DIM)
    for metric in METRICS:
        right, allowed = scores(queries, rows, metric)
        require_close(
            metric, compute.pairwise_scores(queries, rows, metric=metric, device=device), right, allowed
        )
        got = compute.pairwise_scores([[1, 2], [np.nan, 0]], [[0, 1]], metric=metric, device=device)
        require_close(f"{metric}, where NaN is", np.isnan(got), [[False], [True]])


def _search(
    device: Device,
    random: Generator,
    metric: str = "euclidean",
    batches: tuple[int, ...] = (1, 7),
    dtype: str = "float32",
    scale: float = 1,
    offset: float = 0,
) -> None:
    """Without the int8 screen and with it, in batches and alone, every query gets the same bits."""
    rows, queries = (_normal(random, count, DIM) * scale + offset for count in (ROWS, max(batches)))
    with FlatIndex(DIM, metric=metric, dtype=dtype, device=device, int8_screen=False) as index:
        index.add(rows)
        every = index.search(queries, 10)
        require_top_k(every, queries, rows.astype(dtype), 10, metric)
        for index.int8_screen in (False, True):
            for batch in batches:
                what = f"{batch} queries, int8_screen={index.int8_screen}"
                require_same(what, index.search(queries[:batch], 10), Neighbors(*(a[:batch] for a in every)))
                # A radius that a hit lies on leaves a screen no room for error.
                within = index.search_radius(queries[:batch], every.scores[0, -1])[0]
                require_same(f"{what}, within a radius", within, Neighbors(*(a[0] for a in every)))


def _prefix(device: Device, random: Generator, metric: str, scale: float = 1, offset: float = 0) -> None:
    """A screen on principal components, which a large index would choose, gives the same bits."""
    spreads = scale / np.arange(1, DIM + 1)
    rows, queries = (_normal(random, count, DIM) * spreads + offset for count in (ROWS, 7))
    engine: Any = WebGpuEngine(device, EngineTuning(forced_components=32, min_screened_work=0))
    with FlatIndex(DIM, metric=metric, device=engine, int8_screen=False) as index:
        index.add(rows)
        every, index.int8_screen = index.search(queries, 10), True
        for batch in (1, 7):
            require_same(
                f"{batch} queries", index.search(queries[:batch], 10), Neighbors(*(a[:batch] for a in every))
            )


def _changes(device: Device, random: Generator) -> None:
    rows, queries = _normal(random, ROWS, DIM), _normal(random, 7, DIM)
    with FlatIndex(DIM, device=device, int8_screen=False) as index:
        index.add(rows)
        require_top_k(index.search(queries, 700), queries, rows, 700, "euclidean")
        require_top_k(index.search(queries, 5, allow=range(3000)), queries, rows[:3000], 5, "euclidean")
        index.remove(range(2500, ROWS))
        require_close("the rows that are left", index.get(range(2500)), rows[:2500])
        require_top_k(index.search(queries, 50), queries, rows[:2500], 50, "euclidean")


def _buffers(device: Device, random: Generator) -> None:
    rows, queries = _normal(random, ROWS, DIM).astype(np.float16), _normal(random, 2, DIM)
    with (
        FlatIndex(DIM, metric="cosine", dtype="float16", device=device, int8_screen=False) as index,
        device.upload(rows) as rows_there,
        device.upload(queries) as queries_there,
    ):
        index.add(rows_there)
        require_top_k(index.search(queries_there, 10), queries, rows, 10, "cosine")


def _blobs(random: Generator, *counts: int) -> list[NDArray[np.float32]]:
    """Rows around eight centres that lie far apart."""
    centres = 10 * _normal(random, 8, DIM)
    return [centres[np.arange(count) % 8] + _normal(random, count, DIM) for count in counts]


def _kmeans(device: Device, random: Generator) -> None:
    [rows] = _blobs(random, 2000)
    means = rows.reshape(-1, 8, DIM).mean(axis=0, dtype=np.float64)
    require_close("means", kmeans(rows, 8, initial=rows[:8], device=device).centroids, means, 1e-4)
    weights = random.random(len(rows))
    means = np.average(rows.reshape(-1, 8, DIM), 0, weights.reshape(-1, 8, 1).repeat(DIM, 2))
    found = kmeans(rows, 8, weights=weights, initial=rows[:8], device=device)
    require_close("weighted means", found.centroids, means, 1e-4)
    rows = _normal(random, 2000, DIM) + 100
    found = kmeans(rows, 8, iterations=2, device=device)
    squares = scores(rows, found.centroids, "sqeuclidean")[0]
    own = squares[np.arange(len(rows)), found.labels]
    require_close("each row's squared distance from its centroid", own, squares.min(axis=1), TOLERANCE * own)
    require_close("the inertia", found.inertia, own.sum(), TOLERANCE * own.sum())


def _seeding(device: Device, random: Generator) -> None:
    centres = _normal(random, 8, DIM)
    rows = centres[np.arange(2000) % 8]
    seeds = kmeans(rows, 8, iterations=0, device=device).centroids
    require_close("k-means++ on eight distinct rows", np.sort(seeds[:, 0]), np.sort(centres[:, 0]))
    rows = _normal(random, 2000, DIM)
    moved = kmeans(rows, 2, iterations=1, initial=rows[[0, 0]], device=device).centroids[1]
    farthest = scores(rows[:1], rows, "euclidean")[0].argmax()
    require_close("an empty cluster takes the farthest row", moved, rows[farthest])


def _ivf(device: Device, random: Generator, metric: str) -> None:
    """All of a query's neighbours are in its own blob, so probing half of the lists finds them."""
    rows, queries = _blobs(random, ROWS, 12)
    with IvfIndex(DIM, metric=metric, n_list=8, nprobe=4, kmeans_iters=3, device=device) as index:
        index.build(rows)
        for index.int8_screen in (False, True):
            for some in (queries[:1], queries):
                require_top_k(index.search(some, 10), some, rows, 10, metric)


def _quantized(device: Device, random: Generator, bits: int, metric: str, dtype: str = "float32") -> None:
    """The estimates are the NumPy engine's, by every strategy. They find the hits to rescore."""
    rows, queries = _blobs(random, ROWS, 12)
    options: dict[str, Any] = dict(metric=metric, bits=bits, dtype=dtype, nprobe=4)
    with (
        QuantizedIndex(DIM, device=device, **options) as index,
        QuantizedIndex(DIM, device="cpu", **options) as twin,
    ):
        for each in (index, twin):
            each.train(centroids=rows.reshape(-1, 8, DIM).mean(axis=0))
            each.add(rows)
        # Rounding gives a few rows other codes on the two engines, so most of the estimates are compared.
        right = twin.search(queries, 10, rescore=0).scores
        alone = Neighbors(
            *map(np.stack, zip(*(index.search(each, 10, rescore=0) for each in queries), strict=True))
        )
        require_close("the median error of an estimate", np.median(abs(alone.scores / right - 1)), 0, 1e-4)
        for index.int8_screen in (False, True):
            require_same(
                f"a batch, int8_screen={index.int8_screen}", index.search(queries, 10, rescore=0), alone
            )
        require_top_k(index.search(queries, 10, rescore=40), queries, rows.astype(dtype), 10, metric)


def _binary(device: Device, random: Generator) -> None:
    rows, queries = (random.integers(0, 2, (count, 300), np.uint8) for count in (ROWS, 60))
    right = np.sort((queries[:, None] != rows).sum(axis=2))[:, :10]
    with BinaryIndex(300, device=device) as index:
        index.add(np.packbits(rows, axis=1))
        for batch in (1, 60):
            found = index.search(np.packbits(queries[:batch], axis=1), 10)
            require_close(f"{batch} queries", found.scores, right[:batch])
            require_close("their rows", (queries[:batch, None] != rows[found.ids]).sum(axis=2), right[:batch])


def _int8_timing(device: Device, random: Generator) -> None:
    cost = dot_cost(Gpu(device, DEFAULT_TUNING))
    require_close("it has taken time", cost > 0, True)


CHECKS: dict[str, Check] = {
    "upload, copy, clear and read": kernels.transfers,
    "a kernel in a sequence": kernels.sequence,
    "indirect dispatch": kernels.indirect,
    "structs as arguments": kernels.structs,
    "workgroup memory starts at zero": kernels.workgroup_memory,
    "a broadcast in a large workgroup": kernels.broadcast,
    "a dispatch past the limit on workgroups": kernels.long_dispatch,
    "textures and samplers": kernels.textures,
    "float16 conversions": _conversions,
    "norms": _norms,
    "matmul": _matmul,
    "pairwise scores": _pairwise,
    **{f"search, {metric}": partial(_search, metric=metric) for metric in METRICS},
    "search, every tile": partial(_search, metric="dot", batches=BATCHES),
    "search, float16": partial(_search, dtype="float16"),
    "search, far from the origin": partial(_search, offset=1000),
    "search, tiny values": partial(_search, scale=1e-25),
    "search, huge values": partial(_search, scale=1e17),
    "principal components, tiny values": partial(_prefix, metric="cosine", scale=1e-25),
    "principal components, huge values": partial(_prefix, metric="dot", scale=1e17),
    "principal components, far from the origin": partial(_prefix, metric="euclidean", offset=1000),
    "large k, filters and removal": _changes,
    "rows and queries in buffers": _buffers,
    "k-means": _kmeans,
    "k-means seeding": _seeding,
    **{f"IVF, {metric}": partial(_ivf, metric=metric) for metric in ("euclidean", "cosine")},
    "quantized, 1 bit": partial(_quantized, bits=1, metric="euclidean"),
    "quantized, 2 bits": partial(_quantized, bits=2, metric="sqeuclidean", dtype="float16"),
    "quantized, 4 bits": partial(_quantized, bits=4, metric="dot"),
    "Hamming distance": _binary,
    "the int8 throughput probe": _int8_timing,
}
