"""Exact search of real embeddings beside PyTorch and FlashLib: python benchmarks/peers.py EMBEDDINGS.npy

benchmarks/embed.py makes the file. Its last 10,000 rows are the queries, and each call takes the next of
them. Every contender has its rows in place, and queries and results are on the host. We and PyTorch rank by
dot product, and FlashLib by distance, which is the same for these rows of norm 1.
"""

from __future__ import annotations

import argparse
import importlib.util
import time
from typing import Any, NamedTuple

import numpy as np
from common import print_table
from real import in_turn
from search import CHECKED_QUERIES, Search, TorchPeer, Vectors, brute_force, check, dot_index, milliseconds

import wgpu_native_ffi as wn

K = 10
QUERIES = 10_000
OURS = "Ours"
TURNS = 4  # The contenders take turns, so that a drift in clocks or a busy host hits all alike.


class Work(NamedTuple):
    name: str
    batch: int
    calls_per_turn: int
    pause: float = 0  # The seconds asleep before each call
    percentiles: tuple[int, ...] = (50,)


WORKS = (
    Work("1 query after 5 ms asleep", 1, 40, pause=0.005),
    Work("1 query", 1, 250),
    Work("32 queries", 32, 312, percentiles=(50, 99)),
    Work("10,000 queries", 10_000, 1),
)


class FlashLibPeer:
    def __init__(self, rows: Vectors) -> None:
        import flashlib
        import torch

        self._library = flashlib
        self._torch = torch
        self._rows = torch.from_numpy(rows).to("cuda", torch.float16)

    def __call__(self, queries: Vectors, k: int) -> tuple[Any, Any]:
        uploaded = self._torch.from_numpy(queries).to("cuda", self._torch.float16)
        scores, ids = self._library.flash_knn(uploaded, self._rows, k)
        return scores.cpu().numpy(), ids.cpu().numpy()


def time_calls(searches: dict[str, Search], queries: Vectors, work: Work) -> dict[str, list[float]]:
    """Time each contender's calls. Those that start a turn do not count, as the GPU switches context then."""
    calls = {name: in_turn(search, queries, work.batch) for name, search in searches.items()}
    times: dict[str, list[float]] = {name: [] for name in searches}
    for _ in range(TURNS):
        for name, call in calls.items():
            for _ in range(min(work.calls_per_turn, 10)):
                call()
            for _ in range(work.calls_per_turn):
                if work.pause:
                    time.sleep(work.pause)
                start = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - start)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("embeddings", metavar="EMBEDDINGS.npy")
    every = np.asarray(np.load(parser.parse_args().embeddings), np.float32)
    queries = every[-QUERIES:]
    rows = every[: (len(every) - QUERIES) // 8 * 8]  # PyTorch is slow unless this is a multiple of 8.

    device = wn.Device(vram_budget=2 * rows.nbytes + 2**32)
    index = dot_index(rows, device)
    right = index.search(queries, K)
    check(right, brute_force(queries[:CHECKED_QUERIES], rows)["dot"], "dot")
    torch_peers = {}
    if importlib.util.find_spec("torch"):
        torch_peers = {f"PyTorch {dtype}": TorchPeer(rows, dtype) for dtype in ("float32", "float16")}
    peers: dict[str, Search] = dict(torch_peers)
    if importlib.util.find_spec("flashlib"):
        peers["FlashLib float16"] = FlashLibPeer(rows)

    table = []
    for work in WORKS:
        for torch_peer in torch_peers.values():
            torch_peer.tune(queries[: work.batch], K)
        for peer in peers.values():  # This compiles its kernels.
            peer(queries[: work.batch], K)
        time_calls({OURS: index.search}, queries, work._replace(pause=0))  # An idle GPU lowers its clocks.
        times = time_calls({OURS: index.search, **peers}, queries, work)
        for percentile in work.percentiles:
            name = work.name if percentile == 50 else f"{work.name}, the {percentile}th percentile"
            ours, *others = (float(np.percentile(seconds, percentile)) for seconds in times.values())
            table.append([name, milliseconds(ours), *(f"{seconds / ours:.2f}" for seconds in others)])

    print(f"{len(rows):,} x {rows.shape[1]}, k = {K}: {device.info}. Our answers were right.")
    print_table(["Work", "ms", *(f"Over {name}" for name in peers)], table)
    for name, peer in peers.items():
        is_found = peer(queries, K)[1][:, :, None] == right.ids[:, None]
        print(f"{name} has a recall of {is_found.any(axis=2).mean():.4f}.")


if __name__ == "__main__":
    main()
