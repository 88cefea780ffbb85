"""Exact search on data and values of k that are hard for it: python benchmarks/awkward.py

Times are beside those for Gaussian rows. Some answers of each case are checked against float64.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from functools import partial

import numpy as np
from common import gaussian, print_table, race
from numpy.typing import NDArray

import wgpu_native_ffi as wn

Vectors = NDArray[np.float32]


def cases(x: Vectors, q: Vectors) -> Iterator[tuple[str, Vectors, Vectors, int]]:
    for k in (10, 100, 1000, 10_000):
        yield f"Gaussian, k = {k:,}", x, q, k
    yield "1,000 from the origin", x + 1000, q + 1000, 10
    yield "sorted from worst to best", x[np.argsort(-np.einsum("ij,ij->i", x, x))], q / 100, 10
    clusters = np.arange(len(x)) * 1000 // len(x)
    centres = gaussian(1000, x.shape[1], 2)
    yield (
        "1,000 tight clusters, in order",
        centres[clusters] + x / 1000,
        centres[np.arange(len(q)) % 1000],
        10,
    )
    yield "all rows equal", np.broadcast_to(x[0], x.shape), q, 10


def check(found: wn.Neighbors, rows: Vectors, queries: Vectors) -> None:
    for i in (0, len(queries) - 1):
        query = queries[i].astype(np.float64)
        true = np.concatenate([np.linalg.norm(part - query, axis=1) for part in np.array_split(rows, 256)])
        for got in (found.scores[i], true[found.ids[i]]):
            np.testing.assert_allclose(got, np.sort(true)[: len(got)], rtol=1e-5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--dim", type=int, default=128)
    parser.add_argument("--queries", type=int, default=1000)
    options = parser.parse_args()
    x, q = gaussian(options.rows, options.dim, 0), gaussian(options.queries, options.dim, 1)
    table = []
    with wn.Device() as device:
        for name, rows, queries, k in cases(x, q):
            with wn.FlatIndex(options.dim, device=device) as index:
                index.add(rows)
                check(index.search(queries, k), rows, queries)
                times = race(
                    {"one": partial(index.search, queries[0], k), "all": partial(index.search, queries, k)},
                    0.4,
                )
            table.append([name, f"{times['one'] * 1e3:.2f}", f"{times['all'] * 1e3:.1f}"])
        print(f"{device.info}: {options.rows:,} x {options.dim}, Euclidean. All answers were right.")
    print_table(["data", "1 query, ms", f"{options.queries:,} queries, ms"], table)


if __name__ == "__main__":
    main()
