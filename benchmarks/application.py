"""The cost of files, durability, groups and tags: python benchmarks/application.py [FILE.npy]

Each row belongs to a document of five rows. Those are either consecutive rows, or a row and four near copies
of it, as a document's chunks may be. Searches are by dot product. Files go to --folder.
"""

from __future__ import annotations

import argparse
import importlib.util
import itertools
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from common import gaussian, print_table, race
from search import TorchPeer, Vectors

import wgpu_native_ffi as wn

K = 10
GROUP_ROWS = 5
ADDED_ROWS = 10
TENANTS = 100
DEVICE = "webgpu"


def new_index(rows: Vectors, attributes: Any = None) -> wn.FlatIndex:
    index = wn.FlatIndex(rows.shape[1], metric="dot", device=DEVICE)
    index.add(rows, attributes=attributes)
    return index


def with_new_queries(call: Callable[[Vectors], object], queries: Vectors, count: int) -> Callable[[], object]:
    """Return a function that passes the next ``count`` queries to ``call`` each time."""
    batches = itertools.cycle(np.split(queries[: len(queries) // count * count], len(queries) // count))
    return lambda: call(next(batches))


def time_files(rows: Vectors, query: Vectors, folder: Path) -> float:
    """Compare `save` and `load_index` with NumPy's files. Return the seconds that a `save` takes."""
    has_torch = importlib.util.find_spec("torch") is not None

    def save_with_numpy() -> None:
        with open(folder / "new.npy", "wb") as file:
            np.save(file, rows)
            file.flush()
            os.fsync(file.fileno())
        os.replace(folder / "new.npy", folder / "rows.npy")

    def load_with_peers() -> None:
        loaded = np.load(folder / "rows.npy")
        if has_torch:
            TorchPeer(loaded)(query[None], K)

    def load_and_search() -> None:
        with wn.load_index(folder / "index.npz", device=DEVICE) as loaded:
            loaded.search(query, K)

    def load() -> None:
        with wn.load_index(folder / "index.npz", device=DEVICE) as loaded:
            loaded.device.wait()

    with new_index(rows) as index:
        saves = race({"ours": lambda: index.save(folder / "index.npz"), "peer": save_with_numpy}, 0)
    loads = race({"load": load, "answer": load_and_search, "peer": load_with_peers}, 0, turns=5)
    cases = [
        ("save", saves["ours"], saves["peer"]),
        ("load_index", loads["load"], loads["peer"]),
        ("load_index and a first search", loads["answer"], loads["peer"]),
    ]
    table = [[name, f"{ours:.2f}", f"{peer:.2f}", f"{peer / ours:.2f}"] for name, ours, peer in cases]
    print_table(["Files", "Ours, s", "NumPy and PyTorch, s" if has_torch else "NumPy, s", "Speed-up"], table)
    return saves["ours"]


def time_durability(
    rows: Vectors, queries: Vectors, folder: Path, save_seconds: float, seconds: float
) -> None:
    with new_index(rows) as plain, new_index(rows) as large, new_index(rows[: len(rows) // 10]) as small:
        large.persist(folder / "large")
        small.persist(folder / "small")
        for count in (1, len(queries) // 10):
            calls = {
                name: with_new_queries(lambda batch, index=index: index.search(batch, K), queries, count)
                for name, index in [("plain", plain), ("persisted", large)]
            }
            medians = [f"{name} {median * 1e3:.3f} ms" for name, median in race(calls, seconds).items()]
            print(f"Searching for {count:,}: {', '.join(medians)}")

        sizes = {f"{len(index):,} rows": index for index in (large, small)}
        adds = race(
            {name: with_new_queries(index.add, queries, ADDED_ROWS) for name, index in sizes.items()}, seconds
        )
        table = [[name, f"{add * 1e3:.2f}", f"1/{save_seconds / add:.0f}"] for name, add in adds.items()]
        print_table([f"Adding {ADDED_ROWS} rows durably to", "ms", "Share of the large index's save"], table)

    start = time.perf_counter()
    with wn.open_index(folder / "large", device=DEVICE) as opened:
        changes = (len(opened) - len(rows)) // ADDED_ROWS
        print(f"open_index after {changes:,} such changes: {time.perf_counter() - start:.2f} s\n")


def time_groups(name: str, rows: Vectors, queries: Vectors, seconds: float) -> None:
    documents = np.arange(len(rows)) // GROUP_ROWS
    with new_index(rows, {"doc": documents}) as index:
        for query in queries[:4]:
            best_scores = (rows @ query).reshape(-1, GROUP_ROWS).max(axis=1)
            hits = index.search(query, K, group_by="doc")
            np.testing.assert_allclose(hits.scores, np.sort(best_scores)[::-1][:K], rtol=1e-4)
            assert len(set(documents[hits.ids])) == K

        table = []
        for count in (1, len(queries) // 10):
            calls = {
                "plain": with_new_queries(lambda batch: index.search(batch, K), queries, count),
                "grouped": with_new_queries(
                    lambda batch: index.search(batch, K, group_by="doc"), queries, count
                ),
            }
            plain, grouped = race(calls, seconds).values()
            table.append(
                [f"{count:,}", f"{plain * 1e3:.3f}", f"{grouped * 1e3:.3f}", f"{grouped / plain:.2f}"]
            )
    print_table([f"Queries, with {name}", "Plain, ms", "group_by, ms", "Times as long"], table)


def time_tags(rows: Vectors, queries: Vectors, seconds: float) -> None:
    names = [f"tenant {number}" for number in np.random.default_rng(2).integers(TENANTS, size=len(rows))]
    tags = [[name, f"topic {row % 1000}"] for row, name in enumerate(names)]
    with new_index(rows, {"tenant": names, "tags": tags}) as index:
        table = []
        for count in (1, len(queries) // 10):
            calls = {
                name: with_new_queries(
                    lambda batch, name=name: index.search(batch, K, where={name: "tenant 0"}), queries, count
                )
                for name in ("tenant", "tags")
            }
            table.append([f"{count:,}", *(f"{median * 1e3:.3f}" for median in race(calls, seconds).values())])
        assert (index.select({"tags": "tenant 0"}) == index.select({"tenant": "tenant 0"})).all()
    print_table(["Queries, with a cached filter", "On a string, ms", "On tags, ms"], table)


def as_near_copies(rows: Vectors) -> Vectors:
    """Return as many rows, in groups that each mix one row with a little of the others."""
    return np.repeat(rows[::GROUP_ROWS], GROUP_ROWS, axis=0) * np.float32(0.9) + rows[::-1] * np.float32(0.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("embeddings", nargs="?", metavar="FILE.npy", help="in place of Gaussian rows")
    parser.add_argument("--rows", type=int, default=1_000_000, help="a multiple of five")
    parser.add_argument("--dim", type=int, default=384)
    parser.add_argument("--queries", type=int, default=10_000, help="a batch has a tenth of them")
    parser.add_argument("--folder", help="where to write files, in place of the temporary folder")
    parser.add_argument("--seconds", type=float, default=0.5, help="to spend on each contender")
    options = parser.parse_args()
    count = options.rows + options.queries
    vectors = np.load(options.embeddings)[:count] if options.embeddings else gaussian(count, options.dim, 0)
    rows = vectors[: options.rows]
    queries = vectors[options.rows :]
    print(f"{len(rows):,} x {rows.shape[1]}, k = {K}: {wn.default_device()}\n")

    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        save_seconds = time_files(rows, queries[0], Path(folder))
        time_durability(rows, queries, Path(folder), save_seconds, options.seconds)
    time_groups("consecutive rows", rows, queries, options.seconds)
    time_groups("near copies", as_near_copies(rows), queries, options.seconds)
    time_tags(rows, queries, options.seconds)
    print("All answers were right.")


if __name__ == "__main__":
    main()
