"""What filters, removal, float16, adding, files and streaming cost: python benchmarks/features.py

Each is timed beside its plain counterpart, by dot product, after its answers have been checked against a
float64 brute force.
"""

from __future__ import annotations

import argparse
import importlib.util
import itertools
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from common import gaussian, print_table, race
from search import CHECKED_QUERIES, Vectors, brute_force, check

import wgpu_native_ffi as wn

K = 10


def filled(
    rows: Vectors, device: wn.Device, dtype: str = "float32", int8: bool | None = None
) -> wn.FlatIndex:
    index = wn.FlatIndex(rows.shape[1], metric="dot", dtype=dtype, device=device, int8_screen=int8)
    index.add(rows)
    return index


def searches(rows: Vectors, queries: Vectors, device: wn.Device, options: argparse.Namespace) -> None:
    chance = np.random.default_rng(2).random(len(rows))
    plain, thinned, halves = filled(rows, device), filled(rows, device), filled(rows, device, "float16")
    thinned.remove(np.flatnonzero(chance < 0.1))
    truth = brute_force(queries[:CHECKED_QUERIES], rows)["dot"]
    unscreened = [filled(rows, device, dtype, False) for dtype in ("float32", "float16")]
    rounded = brute_force(queries[:CHECKED_QUERIES], rows.astype(np.float16))["dot"]
    half = chance < 0.5
    allowed, other = np.where(half, truth, -np.inf), half.copy()
    other[np.argmin(np.where(half, truth.max(axis=0), np.inf))] = False  # It lacks a row that is no hit.
    filters = itertools.cycle([half, other])
    cases = {
        "Plain": (plain.search, truth),
        "Half allowed": (partial(plain.search, allow=half), allowed),
        "A new filter each time": (lambda *asked: plain.search(*asked, allow=next(filters)), allowed),
        "10% removed": (thinned.search, np.where(chance < 0.1, -np.inf, truth)),
        "float16": (halves.search, rounded),
        "No int8": (unscreened[0].search, truth),
        "No int8, float16": (unscreened[1].search, rounded),
    }
    table = []
    for batch in options.batches:
        calls = {name: partial(search, queries[:batch], K) for name, (search, _) in cases.items()}
        for name, call in calls.items():
            check(call(), cases[name][1], "dot")
        times = race(calls, options.seconds)
        table.append([f"{batch:,}", *(f"{t * 1e3:.3f} ({t / times['Plain']:.2f})" for t in times.values())])
    print("Searching, in ms and as a multiple of the plain time")
    print_table(["Queries", *cases], table)


def transfers(rows: Vectors, queries: Vectors, device: wn.Device, folder: Path) -> None:
    def add(dtype: str) -> None:
        with filled(rows, device, dtype) as index:
            index.search(queries[0], K)  # By then the rows have arrived, and have been measured.

    calls: dict[str, Callable[[], object]] = {f"add, {d}": partial(add, d) for d in ("float32", "float16")}
    if importlib.util.find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            calls["PyTorch's upload"] = lambda: torch.from_numpy(rows).cuda()[0, 0].item()
    knn = partial(wn.knn, queries[:1000], rows, K, metric="dot", device=device)
    check(knn(), brute_force(queries[:CHECKED_QUERIES], rows)["dot"], "dot")
    times = race(calls | {f"knn, {len(queries[:1000]):,} queries": knn}, 0)
    with filled(rows, device) as index:
        files = {
            "save": partial(index.save, folder / "index"),
            "load_index": lambda: wn.load_index(folder / "index", device=device).close(),
        }
        times |= race(files, 0, turns=1)
    print_table(["Call", "s"], [[name, f"{seconds:.2f}"] for name, seconds in times.items()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--dim", type=int, default=768)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32, 1000])
    parser.add_argument("--seconds", type=float, default=0.2, help="to spend on each contender and batch")
    options = parser.parse_args()
    rows, queries = gaussian(options.rows, options.dim, 0), gaussian(max(options.batches), options.dim, 1)
    with wn.Device(vram_budget=6 * rows.nbytes + 2**32) as device, tempfile.TemporaryDirectory() as folder:
        print(f"{options.rows:,} x {options.dim}, k = {K}: {device.info}, {device.info.driver}")
        searches(rows, queries, device, options)
        transfers(rows, queries, device, Path(folder))
    print("All answers were right.")


if __name__ == "__main__":
    main()
