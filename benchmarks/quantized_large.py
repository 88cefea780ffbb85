"""Ten million rows on a small card: python benchmarks/quantized_large.py EMBEDDINGS.npy FOLDER

The last rows of the file are the queries. Random pairs of the others are blended into float16 unit rows, in a
memory map of 15 GB at 768 dimensions. The index keeps as much again in FOLDER. Recall@10 is against `knn`.
Dropping that file from the cache needs Linux.
"""

from __future__ import annotations

import argparse
import mmap
import os
import statistics
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from common import print_table
from ivf import K
from numpy.typing import NDArray
from quantized import recall
from search import Vectors

import wgpu_native_ffi as wn

BLOCK = 1024


def blended(real: Vectors, count: int) -> NDArray[np.float16]:
    out = np.frombuffer(mmap.mmap(-1, 2 * count * real.shape[1]), np.float16).reshape(count, -1)

    def fill(start: int) -> None:
        random, own = np.random.default_rng(start), out[start : start + BLOCK]
        rows, others = (real.take(random.integers(len(real), size=len(own)), axis=0) for _ in range(2))
        others -= rows
        others *= random.random((len(own), 1), np.float32)
        rows += others
        rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
        own[:] = rows

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(fill, range(0, count, BLOCK)))
    return out


def latency(index: wn.QuantizedIndex, queries: Vectors, **effort: int) -> float:
    """The median time of one query, in ms."""
    times = []
    for query in queries:
        start = time.perf_counter()
        index.search(query, K, **effort)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def drop_from_cache(index: Any) -> None:
    """This reaches into the engine. The system keeps pages that are mapped or unwritten."""
    originals = index._table.quantized_store.originals
    originals._mapped = None
    os.fsync(descriptor := originals._file.fileno())
    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def run(device: wn.Device, options: argparse.Namespace) -> None:
    real, queries = np.split(np.load(options.embeddings, mmap_mode="r"), [-options.queries])
    rows, queries = blended(np.asarray(real, np.float32), options.rows), np.array(queries, np.float32)
    measured, timed = np.split(queries, [len(queries) // 10])
    exact = wn.knn(measured, rows, K, device=device)

    index = wn.QuantizedIndex(
        rows.shape[1], rescore=4, originals=options.folder, dtype="float16", device=device
    )
    tracemalloc.start()
    start = time.perf_counter()
    index.build(rows)
    index.search(queries[0], K)
    seconds, host = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(
        f"{len(rows):,} x {rows.shape[1]}, {index.n_list:,} lists, {device.info.name}, {device.info.driver}"
    )
    print(f"Built in {seconds:.1f} s. NumPy and Python allocated at most {host / 2**30:.2f} GiB.", flush=True)

    table, enough = [], None
    nprobes = [nprobe for nprobe in (index.nprobe * 2**i for i in range(4)) if nprobe <= index.n_list]
    *unseen, uncached = np.array_split(timed, len(nprobes) + 1)  # Each query is asked once.
    for nprobe, some in zip(nprobes, unseen, strict=True):
        found = recall(index.search(measured, K, nprobe=nprobe), exact)
        times = (latency(index, some[:200], nprobe=nprobe, rescore=rescore) for rescore in (None, 0))
        table.append([f"{nprobe:,}", f"{found:.3f}", *(f"{each:.2f}" for each in times)])
        enough = enough or (nprobe if found >= options.recall else None)
    print(
        f"GPU memory: {device.memory.in_use / 2**30:.2f} GiB, and at most {device.memory.peak / 2**30:.2f}."
    )
    print_table(["nprobe", "Recall", "One query, ms", "With rescore=0"], table)
    drop_from_cache(index)
    nprobe = enough or nprobes[-1]
    print(f"Uncached, nprobe {nprobe:,}: {latency(index, uncached[:100], nprobe=nprobe):.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("embeddings", metavar="EMBEDDINGS.npy")
    parser.add_argument("folder", metavar="FOLDER", help="for the originals")
    for name, default in {"rows": 10**7, "queries": 10_000, "budget-mib": 3072}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--recall", type=float, default=0.95, help="chooses the nprobe of the uncached run")
    options = parser.parse_args()
    with wn.Device(vram_budget=options.budget_mib * 2**20) as device:
        run(device, options)


if __name__ == "__main__":
    main()
