"""Exact search on data and shapes that are hard for it: python benchmarks/awkward.py

Distances are Euclidean, and one answer of each case is checked against float64.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from common import gaussian, print_table, race
from search import Vectors

import wgpu_native_ffi as wn

K = 10
UNSCREENED = {"int8_screen": False}
Case = tuple[str, Vectors, Vectors, dict[str, Any]]  # With the index's options


def hostile(x: Vectors, q: Vectors) -> Iterator[Case]:
    random, (count, dim) = np.random.default_rng(0), x.shape
    yield "Gaussian, in float32 alone", x, q, UNSCREENED
    yield "Gaussian", x, q, {}
    wide = np.where(np.arange(dim), 1, 1e4).astype(np.float32)
    yield "One coordinate 10,000 times the others", x * wide, q * wide, {}
    spread = [each * 10 ** random.uniform(-6, 6, (len(each), 1)).astype(np.float32) for each in (x, q)]
    yield "Norms over 12 orders of magnitude", *spread, {}
    yield "1,000 from the origin", x + 1000, q + 1000, {}
    yield "Sorted from worst to best", x[np.argsort(-np.einsum("ij,ij->i", x, x))], q / 100, {}
    centres = gaussian(1000, dim, 2)
    clustered = centres[np.arange(count) * 1000 // count] + x / 1000
    yield "1,000 tight clusters, in order", clustered, centres[np.arange(len(q)) % 1000], {}
    for copies in (100, 10_000, count):
        yield f"{copies:,} copies of each row", x[random.integers(count // copies or 1, size=count)], q, {}


def embeddings(path: str, count: int, queries: int) -> Iterator[Case]:
    """Many copies of real vectors, each moved by a tenth of its length. Queries come from other vectors."""
    real, random = np.load(path).astype(np.float32), np.random.default_rng(0)

    def enlarged(vectors: Vectors, size: int, seed: int) -> Vectors:
        noise = gaussian(size, real.shape[1], seed)
        noise *= 0.1 * np.linalg.norm(real, axis=1).mean() / real.shape[1] ** 0.5
        return np.add(noise, vectors[random.integers(len(vectors), size=size)], out=noise)

    x, q = enlarged(real[500:], count, 0), enlarged(real[:500], queries, 1)
    yield f"Embeddings of {real.shape[1]} dimensions, in float32 alone", x, q, UNSCREENED
    yield "Those embeddings", x, q, {}


def check(found: wn.Neighbors, rows: Vectors, queries: Vectors) -> None:
    query = queries[-1].astype(np.float64)
    with ThreadPoolExecutor() as pool:
        parts = pool.map(lambda part: np.linalg.norm(part - query, axis=1), np.array_split(rows, 1024))
        true = np.concatenate([*parts])
    for got in (found.scores[-1], true[found.ids[-1]]):
        np.testing.assert_allclose(got, np.sort(np.partition(true, K)[:K]), rtol=1e-5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--dim", type=int, default=128)
    parser.add_argument("--queries", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=0.2, help="to spend on each case and batch")
    parser.add_argument("--embeddings", metavar="FILE.npy", help="some thousands of real vectors, to enlarge")
    options = parser.parse_args()
    x, q = gaussian(options.rows, options.dim, 0), gaussian(options.queries, options.dim, 1)
    real = embeddings(options.embeddings, len(x), len(q)) if options.embeddings else ()
    times = {}
    with wn.Device() as device:
        for name, rows, queries, settings in chain(hostile(x, q), real):
            with wn.FlatIndex(rows.shape[1], device=device, **settings) as index:
                index.add(rows)
                check(index.search(queries, K), rows, queries)
                calls = [partial(index.search, some, K) for some in (queries[0], queries)]
                race({"": calls[1]}, 2 * options.seconds, turns=1)  # An idle GPU lowers its clocks.
                times[name] = [race({name: call}, options.seconds, turns=1)[name] for call in calls]
        print(f"{device.info}: {options.rows:,} x {options.dim}, k = {K}. All answers were right.")
    table = []
    for name, case_times in times.items():
        pairs = zip(case_times, times["Gaussian"], strict=True)
        table.append([name, *(f"{case * 1e3:,.2f} ({usual / case:.2g})" for case, usual in pairs)])
    print_table(["ms (speed-up over Gaussian rows)", "1 query", f"{options.queries:,} queries"], table)


if __name__ == "__main__":
    main()
