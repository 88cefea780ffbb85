"""Time moving rows to the GPU: python benchmarks/transfers.py

It covers `add`, and streaming with `knn`. The peer for `add` is PyTorch's upload.
"""

from __future__ import annotations

import argparse
import importlib.util
from collections.abc import Callable
from functools import partial

from common import gaussian, print_table, race
from search import CHECKED_QUERIES, Vectors, brute_force, check, dot_index

import wgpu_native_ffi as wn

K = 10
QUERIES = 1000


def time_uploads(rows: Vectors, queries: Vectors, device: wn.Device, seconds: float) -> dict[str, float]:
    def add() -> None:
        with dot_index(rows, device) as index:
            index.search(queries[0], K)  # An answer proves that the rows have arrived.

    calls: dict[str, Callable[[], object]] = {"add": add}
    if importlib.util.find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            calls["PyTorch's upload"] = lambda: torch.from_numpy(rows).cuda()[0, 0].item()

    knn = partial(wn.knn, queries, rows, K, metric="dot", device=device)
    check(knn(), brute_force(queries[:CHECKED_QUERIES], rows)["dot"], "dot")
    calls[f"knn, {len(queries):,} queries"] = knn
    return race(calls, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--dim", type=int, default=768)
    parser.add_argument("--seconds", type=float, default=0, help="the least time to spend on each call")
    options = parser.parse_args()

    rows = gaussian(options.rows, options.dim, 0)
    queries = gaussian(QUERIES, options.dim, 1)
    with wn.Device(vram_budget=6 * rows.nbytes + 2**32) as device:
        print(f"{options.rows:,} x {options.dim}, k = {K}: {device.info}, {device.info.driver}")
        times = time_uploads(rows, queries, device, options.seconds)
    print("All answers were right.")
    print_table(["Call", "s"], [[name, f"{seconds:.2f}"] for name, seconds in times.items()])


if __name__ == "__main__":
    main()
