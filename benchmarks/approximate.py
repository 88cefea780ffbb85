"""IVF with one list and with two, beside a graph index: python benchmarks/approximate.py EMBEDDINGS.npy

benchmarks/embed.py makes the file, whose last 10,000 rows are the queries. The peer is FlashLib's CAGRA, if
that is installed. Each index gets the least nprobe that reaches the graph's recall@10, or else a fixed one.
Queries and results are on the host, and each call takes the next queries.
"""

from __future__ import annotations

import argparse
import importlib.util
import time
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from building import recall
from common import print_table, race
from real import in_turn
from search import Search, Vectors, milliseconds

import wgpu_native_ffi as wn

K = 10
QUERIES = 10_000
SMALL_BATCHES = (32, 1)
MIN_RECALLS = {64: 0.97, 128: 0.986}  # By the graph's itopk_size
GRAPH = "CAGRA"


class Graph:
    def __init__(self, rows: Vectors) -> None:
        import flashlib
        import torch

        self._torch = torch
        self._index = flashlib.CAGRA(graph_degree=32).fit(torch.from_numpy(rows).cuda())

    def search(self, queries: Vectors, k: int, itopk_size: int) -> tuple[Any, Any]:
        uploaded = self._torch.from_numpy(queries).cuda()
        scores, ids = self._index.kneighbors(uploaded, k, itopk_size=itopk_size)
        return scores.cpu().numpy(), ids.cpu().numpy()


def build(rows: Vectors, n_list: int, lists_per_row: int, device: Any) -> wn.IvfIndex:
    index = wn.IvfIndex(rows.shape[1], n_list=n_list, lists_per_row=lists_per_row, device=device)
    index.build(rows)
    index.search(rows[0], K)  # By then the GPU has finished.
    return index


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("embeddings", metavar="EMBEDDINGS.npy")
    parser.add_argument("--lists", type=int, nargs="+", default=[1024, 2048])
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu")
    parser.add_argument("--queries", type=int, default=QUERIES)
    parser.add_argument("--seconds", type=float, default=0.08, help="to spend on each contender and batch")
    options = parser.parse_args()
    every = np.asarray(np.load(options.embeddings), np.float32)
    rows, queries = every[: -options.queries], every[-options.queries :]
    batches = [len(queries), *SMALL_BATCHES]
    is_on_gpu = options.device == "gpu"
    device = wn.Device(vram_budget=(2 + 3 * len(options.lists)) * rows.nbytes + 2**32) if is_on_gpu else "cpu"
    true_ids = wn.knn(queries, rows, K, device=device).ids

    indexes = {}
    build(rows, options.lists[0], 2, device).close()  # The first build compiles the kernels.
    for n_list, lists_per_row in product(options.lists, (1, 2)):
        name = f"{n_list:,} lists, {lists_per_row} for each row"
        start = time.perf_counter()
        indexes[name] = build(rows, n_list, lists_per_row, device)
        print(f"{name}: built in {time.perf_counter() - start:.2f} s")
    graph = Graph(rows) if is_on_gpu and importlib.util.find_spec("flashlib") else None

    table = []
    for itopk_size, min_recall in MIN_RECALLS.items():
        searches: dict[str, Search] = {}
        if graph:
            searches[GRAPH] = partial(graph.search, itopk_size=itopk_size)
            min_recall = max(min_recall, recall(searches[GRAPH](queries, K)[1], true_ids))
        for name, index in indexes.items():
            nprobe = index.tune(min_recall, queries=queries).nprobe
            searches[f"{name}, nprobe {nprobe}"] = partial(index.search, nprobe=nprobe)

        cells = {
            name: [f"{recall(search(queries, K)[1], true_ids):.4f}"] for name, search in searches.items()
        }
        for batch in batches:
            # The graph is timed on the largest batch only, as it compiles kernels for each size.
            names = [name for name in searches if name != GRAPH or batch == batches[0]]
            calls = {name: in_turn(searches[name], queries, batch) for name in names}
            race(calls, options.seconds / 2)  # An idle GPU lowers its clocks.
            times = race(calls, options.seconds)
            for name in searches:
                cells[name].append(milliseconds(times[name]) if name in times else "")
        table += [[name, *row] for name, row in cells.items()]

    print(f"{len(rows):,} x {rows.shape[1]}: {device}")
    print_table(["Index", "Recall", *(f"{batch:,} at a time, ms" for batch in batches)], table)


if __name__ == "__main__":
    main()
