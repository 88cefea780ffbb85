"""What attributes and `where` cost: python benchmarks/filters.py [EMBEDDINGS.npy]

Searches by dot product, with each row in one of so many tenants, after their answers have been checked
against a float64 brute force. Then the host's time and memory for attributes, at ever more rows.
"""

from __future__ import annotations

import argparse
import itertools
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from common import gaussian, print_table, race
from search import CHECKED_QUERIES, Vectors, brute_force, check

import wgpu_native_ffi as wn

K, TURNS = 10, 8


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
        table = [[name, f"{t * 1e3:.3f}", f"{t / times['No filter']:.2f}"] for name, t in times.items()]
        print_table([f"{count:,} queries", "ms", "Over no filter"], table)


def attributes(count: int, folder: Path) -> dict[str, float]:
    """An integer, a float and a string among 1,000, on rows of one dimension in NumPy."""
    numbers, index, taken = np.arange(count), wn.FlatIndex(1, device="cpu"), {}
    names = np.array([str(i) for i in range(1000)], object)
    columns = {"n": numbers, "price": numbers / 2, "tenant": names[numbers % 1000]}
    index.add(np.zeros((count, 1), np.float32))

    def timed(name: str, call: Callable[[], Any]) -> Any:
        start = time.perf_counter()
        result = call()
        taken[name] = (time.perf_counter() - start) * 1e9 / count
        return result

    tracemalloc.start()
    with wn.FlatIndex(1, device="cpu") as other:
        other.add(np.zeros((count, 1), np.float32))
        before = tracemalloc.get_traced_memory()[0]
        other.set_attributes(numbers, columns)
        taken["Bytes"] = (tracemalloc.get_traced_memory()[0] - before) / count
    tracemalloc.stop()
    timed("set_attributes", lambda: index.set_attributes(numbers, columns))
    chosen = timed("A new filter", lambda: index.select({"tenant": "7", "price": {"$lt": count / 4}}))
    assert chosen.tolist() == [*range(7, (count + 1) // 2, 1000)]
    timed("save", lambda: index.save(folder / "index"))
    timed("load_index", lambda: wn.load_index(folder / "index", device="cpu"))
    timed("Remove half", lambda: index.remove(where={"n": {"$lt": count // 2}}))
    assert index.get_attributes(count - 1)["n"] == count - 1 and len(index) == count - count // 2
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("embeddings", nargs="?", metavar="EMBEDDINGS.npy", help="in place of Gaussian rows")
    parser.add_argument("--rows", type=int, default=1_000_000, help="0 leaves the searches out")
    parser.add_argument("--dim", type=int, default=384)
    parser.add_argument("--queries", type=int, default=1000)
    parser.add_argument("--tenants", type=int, default=100)
    parser.add_argument("--attribute-rows", type=int, nargs="*", default=[10**5, 10**6, 10**7])
    parser.add_argument("--seconds", type=float, default=0.5, help="to spend on each contender")
    options = parser.parse_args()
    if count := options.rows and options.rows + options.queries:
        every = (
            np.load(options.embeddings, "r")[:count]
            if options.embeddings
            else gaussian(count, options.dim, 0)
        )
        searches(*np.split(np.asarray(every, np.float32), [-options.queries]), options)
    with tempfile.TemporaryDirectory() as folder:
        results = {count: attributes(count, Path(folder)) for count in options.attribute_rows}
    if results:
        print("For each row: its attributes' bytes, and nanoseconds")
        table = [[f"{count:,}", *(f"{each:.1f}" for each in own.values())] for count, own in results.items()]
        print_table(["Rows", *results[options.attribute_rows[0]]], table)
    print("All answers were right.")


if __name__ == "__main__":
    main()
