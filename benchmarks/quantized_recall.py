"""Recall@10 by bits and rescore, on each engine: python benchmarks/quantized_recall.py ROWS.npy QUERIES.npy

It measures no time, so a software adapter serves. With all the lists probed, only the codes lose hits. A
second table has the default options beside IvfIndex, also for short queries and for rows that have drifted.
"""

from __future__ import annotations

import argparse
from itertools import product
from typing import Any

import numpy as np
from common import print_table
from ivf import K
from search import Vectors

import wgpu_native_ffi as wn

RESCORES = (0, 2, 4, 10, None)
DEVICES = ("cpu", "webgpu")
SHORT_QUERY_NORM = 0.03
DRIFT_NORM = 5


def recalls(
    index: Any, centroids: Vectors, rows: Vectors, queries: Vectors, *searches: dict[str, Any]
) -> list[str]:
    """Fill an empty index, and measure each search. A row that ties with the k-th counts."""
    worst_right = wn.knn(queries, rows, K, device="cpu").scores[:, -1:] * (1 + 1e-6)
    with index:
        index.train(centroids=centroids)
        index.add(rows)
        hits = [rows[index.search(queries, K, **options).ids] for options in searches]
    return [f"{np.mean(np.linalg.norm(own - queries[:, None], axis=2) <= worst_right):.3f}" for own in hits]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs=2, metavar="FILE.npy")
    parser.add_argument("--lists", type=int, default=128)
    options = parser.parse_args()
    rows, queries = (np.load(name).astype(np.float32) for name in options.files)
    centroids, dim = wn.kmeans(rows, options.lists, device="cpu").centroids, rows.shape[1]
    table = []
    for bits, device in product((1, 2, 4), DEVICES):
        index = wn.QuantizedIndex(dim, bits=bits, nprobe=options.lists, device=device)
        searches = [{"rescore": rescore} for rescore in RESCORES]
        table.append([str(bits), device, *recalls(index, centroids, rows, queries, *searches)])
    print_table(["Bits", "Engine", *(f"rescore={rescore}" for rescore in RESCORES)], table)

    drift = np.random.default_rng(0).standard_normal(dim, np.float32)
    drift *= DRIFT_NORM / np.linalg.norm(drift)
    cases = {
        "Ordinary": (rows, queries),
        "Short queries": (rows, SHORT_QUERY_NORM * queries),
        "Drifted rows and queries": (rows + drift, queries + drift),
        "Drifted rows": (rows + drift, queries),
    }
    table = []
    for (name, case), device in product(cases.items(), DEVICES):
        ivf = recalls(wn.IvfIndex(dim, device=device), centroids, *case, {})
        quantized = recalls(wn.QuantizedIndex(dim, device=device), centroids, *case, {}, {"rescore": 4})
        table.append([name, device, *ivf, *quantized])
    print_table(["Data", "Engine", "IvfIndex", "QuantizedIndex", "With rescore=4"], table)


if __name__ == "__main__":
    main()
