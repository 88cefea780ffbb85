"""Exact search of real embeddings, by metric and screen: python benchmarks/real.py EMBEDDINGS.npy

benchmarks/embed.py makes the file. Its last rows are the queries, and each call takes the next of them. Every
contender has its rows in place, and queries and results are on the host. Answers are checked against a
float64 brute force on some queries, and bit for bit against a search without the int8 screen on all.
"""

from __future__ import annotations

import argparse
import itertools
import statistics
import time
from collections.abc import Callable

import numpy as np
from common import gaussian, print_table, race, timed_turns
from search import (
    CHECKED_QUERIES,
    METRICS,
    Search,
    Vectors,
    brute_force,
    check,
    code_bytes,
    milliseconds,
    print_profile,
)

import wgpu_native_ffi as wn
from wgpu_native_ffi.search.tuning import EngineTuning
from wgpu_native_ffi.search.webgpu import WebGpuEngine

K = 10
PLAIN = "Plain int8"


def in_turn(search: Search, queries: Vectors, batch: int, k: int = K) -> Callable[[], object]:
    batches = itertools.cycle(np.split(queries[: len(queries) // batch * batch], len(queries) // batch))
    return lambda: search(next(batches), k)


def built(rows: Vectors, query: Vectors, device: wn.Device) -> dict[str, wn.FlatIndex]:
    """An index for each metric, and one by dot product that keeps codes of every column."""
    plain = WebGpuEngine(device, EngineTuning(min_prefix_values=2**63))
    indexes, table = {}, []
    for name, metric, engine in (*((each, each, device) for each in METRICS), (PLAIN, "dot", plain)):
        index = indexes[name] = wn.FlatIndex(rows.shape[1], metric=metric, device=engine)
        start = time.perf_counter()
        index.add(rows)
        index.search(query, K)
        table.append([name, f"{time.perf_counter() - start:.2f}", f"{code_bytes(index) / len(rows):.0f}"])
    print_table(["Index", "From `add` to the first answer, s", "Bytes of codes a row"], table)
    return indexes


def by_metric(
    indexes: dict[str, wn.FlatIndex], queries: Vectors, right: wn.Neighbors, options: argparse.Namespace
) -> None:
    table = []
    for batch in options.batches:
        for name in ("dot", PLAIN):
            parts = [
                indexes[name].search(queries[i : i + batch], K)
                for i in range(0, min(len(queries), 1000), batch)
            ]
            for got, expected in zip(map(np.concatenate, zip(*parts, strict=True)), right, strict=True):
                np.testing.assert_array_equal(got, expected[: len(got)])
        times = race(
            {name: in_turn(index.search, queries, batch) for name, index in indexes.items()}, options.seconds
        )
        table.append([f"{batch:,}", *map(milliseconds, times.values())])
        if options.profile:
            print_profile(indexes["dot"], queries[:batch], K)
    print_table(["Queries", *indexes], table)


def beside_plain(
    index: wn.FlatIndex,
    plain: wn.FlatIndex,
    cases: dict[str, tuple[Vectors, int]],
    options: argparse.Namespace,
) -> None:
    """Compare with plain int8 codes by mean time, which includes the searches that try the prefix again."""
    table = []
    for name, (queries, k) in cases.items():
        index.int8_screen = None  # This drops the codes, and forgets the failures.
        np.testing.assert_array_equal(*(each.search(queries[:256], k) for each in (index, plain)))
        table.append([name])
        for batch in (min(each, len(queries)) for each in options.batches):
            calls = {str(i): in_turn(each.search, queries, batch, k) for i, each in enumerate((index, plain))}
            own, other = map(statistics.mean, timed_turns(calls, options.seconds).values())
            table[-1].append(f"{milliseconds(own)} ({other / own:.2f})")
    print_table(["ms (speed-up over plain int8)", *(f"{batch:,}" for batch in options.batches)], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("embeddings", metavar="EMBEDDINGS.npy")
    parser.add_argument("--other", metavar="QUERIES.npy", help="the same model's, of another kind of text")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32, 1000, 10_000])
    parser.add_argument("--seconds", type=float, default=0.3, help="to spend on each contender and batch")
    parser.add_argument("--profile", action="store_true", help="print each dispatch's time on the GPU")
    options = parser.parse_args()
    every = np.asarray(np.load(options.embeddings), np.float32)
    queries = every[-max(options.batches) :]
    count = min(options.rows, len(every) - len(queries))
    rows = every[:count]
    with wn.Device(vram_budget=8 * rows.nbytes + 2**32) as device:
        indexes, truth = built(rows, queries[0], device), brute_force(queries[:CHECKED_QUERIES], rows)
        for metric in METRICS:
            check(indexes[metric].search(queries[:CHECKED_QUERIES], K), truth[metric], metric)
        indexes[PLAIN].int8_screen = False
        right = indexes[PLAIN].search(queries, K)
        indexes[PLAIN].int8_screen = None
        by_metric(indexes, queries, right, options)
        cases = {"k = 100": (queries, 100), "Gaussian queries": (gaussian(*queries.shape, 1), K)}
        cases |= {"Other text": (np.load(options.other)[: len(queries)], K)} if options.other else {}
        beside_plain(indexes["dot"], indexes[PLAIN], cases, options)
        print(
            f"{len(rows):,} x {rows.shape[1]}, k = {K}: {device.info}, {device.info.driver}. All answers "
            "were right."
        )


if __name__ == "__main__":
    main()
