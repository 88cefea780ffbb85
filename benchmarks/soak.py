"""Many mixed operations from several threads on one device: python benchmarks/soak.py

Every answer is checked against NumPy. After each tenth, the threads pause and the memory is noted.
"""

from __future__ import annotations

import argparse
import gc
import os
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from common import gaussian, print_table
from search import brute_force

import wgpu_native_ffi as wn

DIM, K, QUERIES, OWN_ROWS = 32, 5, 64, 200
DOUBLE = """
@group(0) @binding(0) var<storage, read_write> data: array<f32>;
@compute @workgroup_size(32)
fn main(@builtin(local_invocation_index) i: u32) { data[i] *= 2.0; }
"""


def require_close(got: object, true: object) -> None:
    if not np.allclose(got, true, rtol=2e-5, atol=0):
        raise AssertionError(f"A wrong answer: {got}, not {true}")


class Shared:
    """Indexes that all threads search. They also add and remove rows that are too far off to be hits."""

    def __init__(self, device: wn.Device, count: int) -> None:
        self.device, self.rows, self.queries = device, gaussian(count, DIM, 0), gaussian(QUERIES, DIM, 1)
        self.distances = brute_force(self.queries, self.rows)["euclidean"]
        self.best, self.best_allowed = (np.sort(d)[:, :K] for d in (self.distances, self.distances[:, :100]))
        self.flat = wn.FlatIndex(DIM, device=device, int8_screen=True)
        self.flat.add(self.rows)
        self.lists = wn.IvfIndex(DIM, n_list=16, nprobe=4, kmeans_iters=2, device=device)
        self.lists.build(self.rows)
        self.probed = self.lists.search(self.queries, K)


class Worker:
    def __init__(self, shared: Shared, number: int) -> None:
        self.shared, self.random, self.far_id = shared, np.random.default_rng(number), -1 - number
        self.vectors = gaussian(OWN_ROWS, DIM, 2 + number)
        self.own = wn.FlatIndex(DIM, device=shared.device)
        self.own.add(self.vectors)

    def run(self, count: int) -> None:
        shares = {
            self.search: 40,
            self.filter: 8,
            self.radius: 5,
            self.probe: 15,
            self.upsert: 8,
            self.get: 5,
            self.operate: 8,
            self.own_kernel: 8,
            self.change_shared: 1,
            self.copy: 0.5,
            self.stream: 0.5,
            self.cluster: 0.2,
        }
        weights = np.array([*shares.values()])
        for operation in self.random.choice([*shares], count, p=weights / weights.sum()):
            first = self.random.integers(QUERIES - 32)
            operation(slice(first, first + self.random.choice([1, 1, 1, 32])))

    def search(self, some: slice) -> None:
        scores, ids = self.shared.flat.search(self.shared.queries[some], K)
        require_close(
            [scores, np.take_along_axis(self.shared.distances[some], ids, 1)], self.shared.best[some]
        )

    def filter(self, some: slice) -> None:
        found = self.shared.flat.search(self.shared.queries[some], K, allow=range(100))
        require_close(found.scores, self.shared.best_allowed[some])

    def radius(self, some: slice) -> None:
        best = self.shared.best[some.start]
        found = self.shared.flat.search_radius(self.shared.queries[some.start], best[-2:].mean())
        require_close(found[0].scores, best[:-1])

    def probe(self, some: slice) -> None:
        scores, ids = self.shared.lists.search(self.shared.queries[some], K)
        require_close(scores, np.take_along_axis(self.shared.distances[some], ids, 1))
        require_close(ids, self.shared.probed.ids[some])

    def upsert(self, some: slice) -> None:
        ids = np.arange(some.start, some.stop) * 3
        self.vectors[ids] = self.random.standard_normal((len(ids), DIM))
        self.own.upsert(self.vectors[ids], ids)

    def get(self, some: slice) -> None:
        require_close(self.own.get(range(OWN_ROWS)), self.vectors)

    def operate(self, some: slice) -> None:
        scores = wn.pairwise_scores(
            self.shared.queries[some], self.shared.rows[:50], device=self.shared.device
        )
        require_close(scores, self.shared.distances[some, :50])

    def own_kernel(self, some: slice) -> None:
        buffer = self.shared.device.upload(query := self.shared.queries[some.start])  # Dropped, not closed
        self.shared.device.kernel(DOUBLE)(buffer, groups=1)
        require_close(buffer.read(), 2 * query)

    def change_shared(self, some: slice) -> None:
        for index in (self.shared.flat, self.shared.lists):
            index.add(self.vectors[0] + 1000, self.far_id)
            index.remove(self.far_id)

    def copy(self, some: slice) -> None:
        with pickle.loads(pickle.dumps(self.own)) as again:
            require_close(again.search(self.vectors[some], 1).ids[:, 0], range(OWN_ROWS)[some])

    def stream(self, some: slice) -> None:
        found = wn.knn(self.shared.queries[some], self.shared.rows[:100], K, device=self.shared.device)
        require_close(found.scores, self.shared.best_allowed[some])

    def cluster(self, some: slice) -> None:
        found = wn.kmeans(self.vectors, 4, iterations=2, device=self.shared.device)
        require_close(found.inertia, np.square(self.vectors - found.centroids[found.labels]).sum(dtype=float))


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--operations", type=int, default=100_000)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--threads", type=int, default=16)
    options = parser.parse_args()
    device, each, table = wn.default_device(), options.operations // (10 * options.threads), []
    shared, start = Shared(device, options.rows), time.perf_counter()
    workers = [Worker(shared, number) for number in range(options.threads)]
    with ThreadPoolExecutor(options.threads) as pool:
        for tenth in range(1, 11):
            list(pool.map(lambda worker: worker.run(each), workers))
            gc.collect()
            sizes = (resident_bytes(), device.memory.in_use, device.memory.pooled)
            done, seconds = tenth * each * options.threads, time.perf_counter() - start
            table.append([f"{done:,}", f"{seconds:.0f}", *(f"{size / 2**20:.1f}" for size in sizes)])
            print(*table[-1], flush=True)
    print(f"{device.info}, {device.info.driver}. All answers were right.")
    print_table(["Operations", "s", "Host, MiB", "GPU in use, MiB", "GPU pooled, MiB"], table)


if __name__ == "__main__":
    main()
