"""Exact search beside its peers: python benchmarks/search.py

Every contender has its rows in place, takes its queries from host memory and leaves its results there. The
peer is PyTorch in float32, by dot product. Answers are checked against a float64 brute force on some queries;
on all, they are checked against the peer, and bit for bit against our own search without the int8 screen.
"""

from __future__ import annotations

import argparse
import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from common import gaussian, print_table, race
from numpy.typing import NDArray

import wgpu_native_ffi as wn

METRICS = ("dot", "cosine", "euclidean")
UNSCREENED = "dot, no int8"
CHECKED_QUERIES = 16

Vectors = NDArray[np.float32]
Search = Callable[[Vectors, int], tuple[Any, Any]]


class TorchPeer:
    """``topk(q @ x.T)``, with as many queries at a time as is fastest."""

    precision_set = ""

    def __init__(self, rows: Vectors, arithmetic: str = "float32") -> None:
        import torch

        self.torch, self.precision = torch, "high" if arithmetic == "TF32" else "highest"
        dtype = torch.float16 if arithmetic == "float16" else torch.float32
        self.rows = torch.from_numpy(rows).to("cuda" if torch.cuda.is_available() else "cpu", dtype)
        self.name = f"PyTorch {torch.__version__} on {self.rows.device.type}"
        self.step = 1024

    def tune(self, queries: Vectors, k: int) -> None:
        def with_step(step: int) -> None:
            self.step = step
            self(queries, k)

        free = self.torch.cuda.mem_get_info()[0] if self.rows.is_cuda else 2**33
        steps = {min(step, len(queries)) for step in (256, 1024, 4096, len(queries))}
        steps = {step for step in steps if 4 * step * len(self.rows) < 0.7 * free} or {min(steps)}
        times = race({str(step): partial(with_step, step) for step in steps}, 0, turns=1)
        self.step = int(min(times, key=times.__getitem__))

    def __call__(self, queries: Vectors, k: int) -> tuple[Any, Any]:
        if self.precision != TorchPeer.precision_set:
            self.torch.set_float32_matmul_precision(self.precision)
            TorchPeer.precision_set = self.precision
        q = self.torch.from_numpy(queries).to(self.rows.device, self.rows.dtype)
        if len(q) <= self.step:
            scores, ids = self.torch.topk(q @ self.rows.T, k)
        else:
            parts = [self.torch.topk(part @ self.rows.T, k) for part in q.split(self.step)]
            scores, ids = (self.torch.cat(each) for each in zip(*parts, strict=True))
        return scores.cpu().numpy(), ids.cpu().numpy()


def dot_index(rows: Vectors, device: wn.Device | str) -> wn.FlatIndex:
    index = wn.FlatIndex(rows.shape[1], metric="dot", device=device)
    index.add(rows)
    return index


def brute_force(queries: Vectors, rows: Vectors) -> dict[str, NDArray[np.float64]]:
    """Every pair's float64 score, by metric."""
    q = queries.astype(np.float64)
    dots, squares = np.empty((len(q), len(rows))), np.empty(len(rows))
    for start in range(0, len(rows), 8192):
        x = rows[start : start + 8192].astype(np.float64)
        dots[:, start : start + 8192], squares[start : start + 8192] = q @ x.T, np.einsum("ij,ij->i", x, x)
    own = np.einsum("ij,ij->i", q, q)[:, None]
    return {
        "dot": dots,
        "cosine": dots / np.sqrt(own * squares),
        "euclidean": np.sqrt(own - 2 * dots + squares),
    }


def check(found: wn.Neighbors, truth: NDArray[np.float64], metric: str) -> None:
    scores, ids = (each[: len(truth)] for each in found)
    truth = truth[: len(scores)]
    sign = 1 if metric == "euclidean" else -1
    best = sign * np.sort(np.partition(sign * truth, ids.shape[1] - 1)[:, : ids.shape[1]])
    np.testing.assert_allclose(np.take_along_axis(truth, ids, 1), best, rtol=1e-5, err_msg=f"{metric}: hits")
    np.testing.assert_allclose(scores, best, rtol=1e-5, err_msg=f"{metric}: scores")


def print_steps(steps: Any) -> None:
    timed = [step for sequence in steps.command_lists for step in sequence.profile()]
    print("  ".join(f"{name.removesuffix('_main')} {seconds * 1e6:.0f}" for name, seconds in timed), "(us)")


def print_profile(index: wn.FlatIndex | wn.IvfIndex, queries: Vectors, k: int) -> None:
    """Each dispatch of a search's first batch. This reaches into the engine."""
    index.search(queries, k)
    executor = index._table.searcher.planner.executors.newest()
    print(f"{executor.strategy.name}, batch of {executor.strategy.batch}: ", end="")
    print_steps(next(iter(executor.plans.values())).steps)


def code_bytes(index: wn.FlatIndex) -> int:
    """Of its int8 screen. This reaches into the engine."""
    return sum(block.size for cache in index._table.searcher.screen_chooser.caches for block in cache.blocks)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3f}" if seconds < 0.01 else f"{seconds * 1e3:,.1f}"


def run(dim: int, options: argparse.Namespace) -> list[list[str]]:
    rows, all_queries = gaussian(options.rows, dim, 0), gaussian(max(options.batches), dim, 1)
    truth = brute_force(all_queries[:CHECKED_QUERIES], rows)
    torch = TorchPeer(rows) if importlib.util.find_spec("torch") else None
    shapes = [
        (batch, k) for k in options.k for batch in options.batches if k == options.k[0] or batch <= 1000
    ]
    table = []
    with wn.Device(vram_budget=5 * (rows.nbytes + 32 * len(rows)) + 2**32) as device:
        print(f"{dim}-d: {device.info}, {device.info.driver}; {torch.name if torch else 'no PyTorch'}")
        indexes = {metric: wn.FlatIndex(dim, metric=metric, device=device) for metric in METRICS}
        indexes[UNSCREENED] = wn.FlatIndex(dim, metric="dot", device=device, int8_screen=False)
        for index in indexes.values():
            index.add(rows)
        for batch, k in shapes:
            queries = all_queries[:batch]
            found = {name: index.search(queries, k) for name, index in indexes.items()}
            for metric in METRICS:
                check(found[metric], truth[metric], metric)
            np.testing.assert_array_equal(found["dot"], found[UNSCREENED])
            searches: dict[str, Search] = {name: index.search for name, index in indexes.items()}
            if torch:
                torch.tune(queries, k)
                np.testing.assert_allclose(torch(queries, k)[0], found["dot"].scores, 1e-5)
                searches["PyTorch"] = torch
            times = race({name: partial(f, queries, k) for name, f in searches.items()}, options.seconds)
            ratio = times.get("PyTorch", np.nan) / times["dot"]
            table.append(
                [str(dim), f"{batch:,}", f"{k:,}", *map(milliseconds, times.values()), f"{ratio:.2f}"]
            )
            for name, index in indexes.items() if options.profile else ():
                print(f"{batch} queries, k = {k}, {name}: ", end="")
                print_profile(index, queries, k)
        memory = device.memory
        codes = sum(map(code_bytes, indexes.values()))
        print(f"Scratch memory at its peak: {(memory.peak - memory.in_use - codes) / 2**20:.0f} MiB\n")
    return [["dim", "queries", "k", *times, "Speed-up of dot over PyTorch"], *table]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--dims", type=int, nargs="+", default=[128, 768])
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32, 1000, 10_000])
    parser.add_argument(
        "-k", type=int, nargs="+", default=[10, 100, 1000], help="all but the first skip batches over 1,000"
    )
    parser.add_argument("--seconds", type=float, default=0.2, help="to spend on each contender and batch")
    parser.add_argument("--profile", action="store_true", help="print each dispatch's time on the GPU")
    options = parser.parse_args()
    tables = [run(dim, options) for dim in options.dims]
    print(f"{options.rows:,} rows, in ms. All answers were right.")
    print_table(tables[0][0], [row for table in tables for row in table[1:]])


if __name__ == "__main__":
    main()
