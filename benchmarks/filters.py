"""What a `where` filter costs: python benchmarks/filters.py [EMBEDDINGS.npy]

Each row belongs to a random tenant. Searches are by dot product, and are timed after their answers have been
checked against a float64 brute force.
"""

from __future__ import annotations

import argparse
import itertools
from typing import Any

import numpy as np
from common import gaussian, print_table, race
from search import CHECKED_QUERIES, Vectors, brute_force, check

import wgpu_native_ffi as wn

K = 10
TURNS = 8  # How many different lists of filters a case cycles through.


def searches(rows: Vectors, queries: Vectors, options: argparse.Namespace) -> None:
    random = np.random.default_rng(2)
    tenant, year = random.integers(options.tenants, size=len(rows)), random.integers(2000, 2020, len(rows))
    names = np.array([f"tenant {i}" for i in range(options.tenants)], object)
    index = wn.FlatIndex(rows.shape[1], metric="dot", device="webgpu")
    index.add(rows, attributes={"tenant": names[tenant], "year": year})
    truth = brute_force(queries[:CHECKED_QUERIES], rows)["dot"]
    print(f"{len(rows):,} x {rows.shape[1]}, k = {K}, {options.tenants} tenants: {index.device}")

    def one_each(count: int, tenants: Any) -> tuple[Any, Any]:
        asked = random.choice(tenants, count)
        return [{"tenant": name} for name in names[asked]], tenant == asked[:CHECKED_QUERIES, None]

    for count in (1, len(queries)):
        every = np.arange(options.tenants)
        cases = {  # Each takes its filters in turn.
            "No filter": [(None, True)],
            "Half of the rows": [({"year": {"$gte": 2010}}, year >= 2010)],
            "One tenant": [({"tenant": names[0]}, tenant == 0)],
            "A tenant for each query": [one_each(count, every) for _ in range(TURNS)],
            "The same, among changing tenants": [
                one_each(count, random.permutation(every)[: len(every) * 9 // 10 + 1]) for _ in range(TURNS)
            ],
        }
        calls = {}
        for name, filters in cases.items():
            for where, allowed in filters:
                check(index.search(queries[:count], K, where=where), np.where(allowed, truth, -np.inf), "dot")
            turns = itertools.cycle([where for where, _ in filters])
            calls[name] = lambda own=queries[:count], turns=turns: index.search(own, K, where=next(turns))
        times = race(calls, options.seconds)
        table = [[name, f"{t * 1e3:.3f}", f"{times['No filter'] / t:.2f}"] for name, t in times.items()]
        print_table([f"{count:,} queries", "ms", "Speed-up over no filter"], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("embeddings", nargs="?", metavar="EMBEDDINGS.npy", help="in place of Gaussian rows")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--dim", type=int, default=384)
    parser.add_argument("--queries", type=int, default=1000)
    parser.add_argument("--tenants", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=0.5, help="to spend on each contender")
    options = parser.parse_args()
    count = options.rows + options.queries
    if options.embeddings:
        vectors = np.asarray(np.load(options.embeddings, "r")[:count], np.float32)
    else:
        vectors = gaussian(count, options.dim, 0)
    searches(vectors[: -options.queries], vectors[-options.queries :], options)
    print("All answers were right.")


if __name__ == "__main__":
    main()
