"""k-means, an IVF build, and searches among an index's rows: python benchmarks/building.py EMBEDDINGS.npy

benchmarks/embed.py makes the file, whose last 10,000 rows are the queries. Each time runs from a host array
to a result on the host, with default options. The peer is FlashLib, if it is installed: it has its k-means
and its IVF in float32, and its graph in float16. A time is the least of several, as the first runs compile.
"""

from __future__ import annotations

import argparse
import importlib.util
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from common import print_table
from numpy.typing import NDArray

import wgpu_native_ffi as wn

QUERIES = 10_000
LISTS = 1024
NPROBE = 64  # Our default for that many lists
GRAPH_K = 15
RADIUS = 0.2
PEER_GRAPH_BATCH = 2**16  # FlashLib searches this many rows at a time.
CHECKED_ROWS = 64

Vectors = NDArray[np.float32]


class Ours:
    def __init__(self, device: wn.Device, rows: Vectors) -> None:
        self.cleanup = ExitStack()  # This closes the indexes, which is not timed.
        self._device = device
        self._rows = rows

    def kmeans(self, k: int) -> tuple[Vectors, NDArray[Any]]:
        return wn.kmeans(self._rows, k, device=self._device)[:2]

    def build_and_search(self, queries: Vectors) -> NDArray[Any]:
        index = self.cleanup.enter_context(
            wn.IvfIndex(self._rows.shape[1], n_list=LISTS, device=self._device)
        )
        index.build(self._rows)
        return index.search(queries, 10, nprobe=NPROBE).ids

    def new_flat_index(self) -> wn.FlatIndex:
        index = self.cleanup.enter_context(wn.FlatIndex(self._rows.shape[1], device=self._device))
        index.add(self._rows)
        return index

    def graph(self) -> NDArray[Any]:
        return self.new_flat_index().knn_graph(GRAPH_K).ids


class FlashLib:
    def __init__(self, rows: Vectors) -> None:
        import flashlib
        import torch

        self._library = flashlib
        self._torch = torch
        self._rows = rows

    def _upload(self, array: Vectors) -> Any:
        return self._torch.from_numpy(array).cuda()

    def kmeans(self, k: int) -> tuple[Vectors, NDArray[Any]]:
        labels, centroids, _ = self._library.flash_kmeans(self._upload(self._rows), k, max_iters=20)
        return centroids.cpu().numpy(), labels.cpu().numpy()

    def build_and_search(self, queries: Vectors) -> NDArray[Any]:
        index = self._library.IVFFlat(nlist=LISTS).fit(self._upload(self._rows))
        return np.asarray(index.kneighbors(self._upload(queries), 10, nprobe=NPROBE)[1].cpu())

    def graph(self) -> NDArray[Any]:
        rows = self._upload(self._rows).half()
        hits = [self._library.flash_knn(part, rows, GRAPH_K + 1) for part in rows.split(PEER_GRAPH_BATCH)]
        _, ids = (self._torch.cat(parts).cpu().numpy() for parts in zip(*hits, strict=True))
        return np.asarray(ids[:, 1:])


def timed(call: Callable[[], Any], repeats: int, cleanup: ExitStack) -> tuple[float, Any]:
    """Return the least time of a call's runs, and its last result. ``cleanup`` is closed after each run."""
    times = []
    for _ in range(repeats):
        with cleanup:
            start = time.perf_counter()
            result = call()
            times.append(time.perf_counter() - start)
    return min(times), result


def inertia(rows: Vectors, centroids: Vectors, labels: NDArray[Any]) -> float:
    """Return the inertia as float32 differences give it, from every eighth row."""
    return float(np.square(rows[::8] - centroids[labels[::8]]).sum(dtype=np.float64))


def recall(ids: NDArray[Any], true_ids: NDArray[Any]) -> float:
    return float((ids[:, :, None] == true_ids[:, None]).any(axis=2).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("embeddings", metavar="EMBEDDINGS.npy")
    parser.add_argument("--work", nargs="+", default=["kmeans", "build", "graph"])
    parser.add_argument("--clusters", type=int, nargs="+", default=[1024, 8192])
    parser.add_argument("--repeats", type=int, default=4, help="the runs of each work but the graph's")
    options = parser.parse_args()
    every = np.asarray(np.load(options.embeddings), np.float32)
    rows, queries = every[:-QUERIES], every[-QUERIES:]

    device = wn.Device(vram_budget=8 * rows.nbytes + 2**32)
    ours = Ours(device, rows)
    sides: list[Any] = [ours, FlashLib(rows)] if importlib.util.find_spec("flashlib") else [ours]
    table = []

    def add_row(work: str, times: list[float], quality: str) -> None:
        peer_time = times[1] if len(times) > 1 else np.nan
        table.append([work, f"{times[0]:.3f}", f"{peer_time:.3f}", f"{peer_time / times[0]:.2f}", quality])

    for k in options.clusters if "kmeans" in options.work else ():
        runs = [timed(partial(side.kmeans, k), options.repeats, ours.cleanup) for side in sides]
        inertias = [inertia(rows, *result) for _, result in runs]
        quality = f"inertia {inertias[0] / inertias[-1]:.4f} times the peer's"
        add_row(f"k-means, {k:,} clusters", [seconds for seconds, _ in runs], quality)

    if "build" in options.work:
        true_ids = wn.knn(queries, rows, 10, device=device).ids
        recalls = [f"{recall(side.build_and_search(queries), true_ids):.4f}" for side in sides]
        times = [
            timed(partial(side.build_and_search, queries[:1]), options.repeats, ours.cleanup)[0]
            for side in sides
        ]
        add_row("IVF build and one query", times, f"recall {' and '.join(recalls)}")

    if "graph" in options.work:
        runs = [timed(side.graph, 2, ours.cleanup) for side in sides]
        checked = rows[:: len(rows) // CHECKED_ROWS]
        true_scores = wn.knn(checked, rows, GRAPH_K + 1, device=device).scores
        found = rows[runs[0][1][:: len(rows) // CHECKED_ROWS]]
        np.testing.assert_allclose(
            np.linalg.norm(found - checked[:, None], axis=2), true_scores[:, 1:], 0, 1e-5
        )
        times = [seconds for seconds, _ in runs]
        add_row(f"knn_graph({GRAPH_K})", times, "exact")

        seconds, pairs = timed(lambda: ours.new_flat_index().pairs(RADIUS), 2, ours.cleanup)
        add_row(f"pairs({RADIUS}), beside that graph", [seconds, *times[1:]], f"{len(pairs.first):,} pairs")

    print(f"{len(rows):,} x {rows.shape[1]}: {device.info}")
    print_table(["Work", "s", "FlashLib, s", "Speed-up", "Result"], table)


if __name__ == "__main__":
    main()
