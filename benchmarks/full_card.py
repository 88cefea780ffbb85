"""Search on a GPU that another program has nearly filled: python benchmarks/full_card.py

PyTorch takes all of the card's memory but a multiple of the rows' size. The device has the default budget.
"""

from __future__ import annotations

import argparse
from functools import partial

import numpy as np
import torch
from common import gaussian, race
from search import CHECKED_QUERIES, brute_force, check, milliseconds

import wgpu_native_ffi as wn


def fill(leaving: float) -> torch.Tensor:
    torch.zeros(1, device="cuda")  # CUDA's own context takes memory first.
    return torch.empty(int(torch.cuda.mem_get_info()[0] - leaving), dtype=torch.uint8, device="cuda")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--dim", type=int, default=768)
    parser.add_argument("--free", type=float, default=1.15, help="as a multiple of the rows' size")
    parser.add_argument("--open-first", action="store_true", help="open the device before the card is filled")
    options = parser.parse_args()
    rows, queries = gaussian(options.rows, options.dim, 0), gaussian(1000, options.dim, 1)
    truth = brute_force(queries[:CHECKED_QUERIES], rows)["euclidean"]
    if options.open_first:
        wn.default_device()
    other = fill(options.free * rows.nbytes)
    free = torch.cuda.mem_get_info()[0]
    print(f"{free / 2**20:,.0f} MiB are free, for {rows.nbytes / 2**20:,.0f} MiB of rows.")

    def search() -> None:
        for batch in (1, 32, 1000):
            check(index.search(queries[:batch], 10), truth, "euclidean")
            seconds = race({"": partial(index.search, queries[:batch], 10)}, 0.1)[""]
            print(f"  {batch:,} queries: {milliseconds(seconds)} ms")

    index = wn.FlatIndex(options.dim, device="gpu")
    index.add(rows)
    search()
    try:
        index.add(rows)
    except wn.OutOfMemoryError as error:
        print(f"As many again: {error}")
    else:
        raise SystemExit("As many rows again were taken.")
    np.testing.assert_equal(len(index), len(rows))
    search()
    del other
    torch.cuda.empty_cache()
    index.add(rows[:1000] + 100)
    print("With the card to itself:")
    search()
    print("All answers were right.")


if __name__ == "__main__":
    main()
