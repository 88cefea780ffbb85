"""Exact search beside its peers: python benchmarks/search.py

Every contender has its rows in place, takes its queries from host memory and leaves its results there.
The peers are PyTorch in float32 and, with --faiss, faiss-cpu; they compute dot products. Answers are
checked against a float64 brute force on some queries, and against each peer on all.
"""

from __future__ import annotations

import argparse
import importlib.util
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from common import gaussian, print_table, race
from numpy.typing import NDArray

import wgpu_native_ffi as wn

METRICS = ("dot", "cosine", "euclidean")
CHECKED_QUERIES = 16

Vectors = NDArray[np.float32]
Search = Callable[[Vectors, int], tuple[Any, Any]]


class TorchPeer:
    """``topk(q @ x.T)``, with as many queries at a time as is fastest."""

    def __init__(self, rows: Vectors) -> None:
        import torch

        torch.set_float32_matmul_precision("highest")
        self.torch = torch
        self.rows = torch.from_numpy(rows).to("cuda" if torch.cuda.is_available() else "cpu")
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
        q = self.torch.from_numpy(queries).to(self.rows.device)
        if len(q) <= self.step:
            scores, ids = self.torch.topk(q @ self.rows.T, k)
        else:
            parts = [self.torch.topk(part @ self.rows.T, k) for part in q.split(self.step)]
            scores, ids = (self.torch.cat(each) for each in zip(*parts, strict=True))
        return scores.cpu().numpy(), ids.cpu().numpy()


def faiss_peer(rows: Vectors) -> Search:
    import faiss

    index = faiss.IndexFlatIP(rows.shape[1])
    index.add(rows)
    return index.search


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
    timed = [step for sequence in steps.sequences for step in sequence.profile()]
    print("  ".join(f"{name.removesuffix('_main')} {seconds * 1e6:.0f}" for name, seconds in timed), "(us)")


def print_profile(index: wn.FlatIndex | wn.IvfIndex, queries: Vectors, k: int) -> None:
    """Each dispatch of a search's first batch. This reaches into the engine."""
    index.search(queries, k)
    search = index._table.rows._searches.newest()
    print(f"batch of {search.layout.batch}: ", end="")
    print_steps(next(iter(search.plans.values())).steps)


def run(dim: int, options: argparse.Namespace) -> list[list[str]]:
    rows, all_queries = gaussian(options.rows, dim, 0), gaussian(max(options.batches), dim, 1)
    truth = brute_force(all_queries[:CHECKED_QUERIES], rows)
    peers: dict[str, Search] = {"faiss-cpu": faiss_peer(rows)} if options.faiss else {}
    torch = TorchPeer(rows) if importlib.util.find_spec("torch") else None
    if torch:
        peers["PyTorch"] = torch
    table = []
    with wn.Device(vram_budget=len(METRICS) * (rows.nbytes + 16 * len(rows)) + 2**31) as device:
        print(f"{dim}-d: {device.info}, {device.info.driver}; {torch.name if torch else 'no PyTorch'}")
        indexes = {metric: wn.FlatIndex(dim, metric=metric, device=device) for metric in METRICS}
        for metric, index in indexes.items():
            start = time.perf_counter()
            index.add(rows)
            index.search(all_queries[0], options.k)
            print(f"{metric}: adding the rows and the first search took {time.perf_counter() - start:.2f} s")
        for batch in options.batches:
            queries = all_queries[:batch]
            found = {metric: index.search(queries, options.k) for metric, index in indexes.items()}
            for metric in METRICS:
                check(found[metric], truth[metric], metric)
            if torch:
                torch.tune(queries, options.k)
            for name, peer in peers.items():
                np.testing.assert_allclose(
                    peer(queries, options.k)[0], found["dot"].scores, 1e-5, err_msg=name
                )
            searches = {metric: index.search for metric, index in indexes.items()} | peers
            times = race({n: partial(f, queries, options.k) for n, f in searches.items()}, options.seconds)
            cells = [
                f"{seconds * 1e3:.3f}" if seconds < 0.01 else f"{seconds * 1e3:.1f}"
                for seconds in times.values()
            ]
            ratios = [f"{times[name] / times['dot']:.2f}" for name in peers]
            table.append([str(dim), f"{batch:,}", *cells, *ratios])
            for index in indexes.values() if options.profile else ():
                print(f"{batch} queries, {index.metric}: ", end="")
                print_profile(index, queries, options.k)
        memory = device.memory
        print(f"Scratch memory at its peak: {(memory.peak - memory.in_use) / 2**20:.0f} MiB\n")
    return [["dim", "queries", *(f"{name}, ms" for name in times), *(f"{n} / dot" for n in peers)], *table]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--dims", type=int, nargs="+", default=[128, 768])
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32, 10_000])
    parser.add_argument("-k", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=0.6, help="to spend on each contender and batch")
    parser.add_argument("--faiss", action="store_true", help="also run faiss-cpu, which takes minutes")
    parser.add_argument("--profile", action="store_true", help="print each dispatch's time on the GPU")
    options = parser.parse_args()
    tables = [run(dim, options) for dim in options.dims]
    print(f"{options.rows:,} rows, k = {options.k}. All answers were right.")
    print_table(tables[0][0], [row for table in tables for row in table[1:]])


if __name__ == "__main__":
    main()
