"""Exact search among other choices: python benchmarks/context.py

It prints the speed-up over PyTorch's inexact arithmetic and over faiss-cpu, the time of a cold start, and the
sizes at which NumPy is the faster engine. Scores are dot products.
"""

from __future__ import annotations

import argparse
import importlib.util
import subprocess
import sys
from functools import partial

from common import gaussian, print_table, race
from search import CHECKED_QUERIES, Search, TorchPeer, Vectors, brute_force, check, dot_index, milliseconds

import wgpu_native_ffi as wn

K = 10
COLD_START = """
import time
start = time.perf_counter()
import numpy as np, wgpu_native_ffi as wn
index = wn.FlatIndex(128, device="webgpu")
index.add(np.eye(10_000, 128))
index.search(np.ones(128), 10)
print(time.perf_counter() - start)
"""


def other_peers(rows: Vectors) -> dict[str, Search]:
    peers: dict[str, Search] = {}
    if importlib.util.find_spec("torch"):
        peers |= {f"PyTorch {each}": TorchPeer(rows, each) for each in ("TF32", "float16")}
    if importlib.util.find_spec("faiss"):
        import faiss

        index = faiss.IndexFlatIP(rows.shape[1])
        index.add(rows)
        peers["faiss-cpu"] = index.search
    return peers


def beside_peers(device: wn.Device, options: argparse.Namespace) -> None:
    table = []
    for dim in options.dims:
        rows, asked = gaussian(options.rows, dim, 0), gaussian(max(options.batches), dim, 1)
        truth, peers = brute_force(asked[:CHECKED_QUERIES], rows)["dot"], other_peers(rows)
        with dot_index(rows, device) as index:
            for queries in (asked[:batch] for batch in options.batches):
                check(exact := index.search(queries, K), truth, "dot")
                seconds = race({"": partial(index.search, queries, K)}, options.seconds)[""]
                table.append([str(dim), f"{len(queries):,}", milliseconds(seconds)])
                for peer in peers.values():
                    if isinstance(peer, TorchPeer):
                        peer.tune(queries, K)
                    recall = (peer(queries, K)[1][:, :, None] == exact.ids[:, None]).any(axis=2).mean()
                    peer_seconds = race({"": partial(peer, queries, K)}, options.seconds, turns=1)[""]
                    table[-1].append(f"{peer_seconds / seconds:.2f} ({recall:.4f})")
    print_table(["dim", "queries", "ms", *(f"Over {name} (its recall)" for name in peers)], table)


def beside_numpy(device: wn.Device, options: argparse.Namespace) -> None:
    queries, table = gaussian(32, 128, 1), []
    for count in (size for size in (100, 300, 1000, 3000, 10_000, 30_000) if size <= options.rows):
        indexes = [dot_index(gaussian(count, 128, 0), each) for each in (device, "cpu")]
        calls = {
            f"{n} {i}": partial(each.search, queries[:n], K)
            for n in (1, 32)
            for i, each in enumerate(indexes)
        }
        table.append([f"{count:,}", *map(milliseconds, race(calls, options.seconds / 2).values())])
    print_table(["Rows of 128", "1 query, GPU", "NumPy", "32 queries, GPU", "NumPy"], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--dims", type=int, nargs="+", default=[128, 768])
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 1000])
    parser.add_argument("--seconds", type=float, default=0.2, help="to spend on each contender and batch")
    options = parser.parse_args()
    starts = [float(subprocess.check_output([sys.executable, "-c", COLD_START])) for _ in range(2)]
    print(
        "From import to a first answer in a new process: {:.2f} s, and {:.2f} s in a second".format(*starts)
    )
    with wn.Device() as device:
        beside_numpy(device, options)
        beside_peers(device, options)
        print(f"{options.rows:,} rows, k = {K}: {device.info}, {device.info.driver}. All answers were right.")


if __name__ == "__main__":
    main()
