"""What each of search's speed mechanisms gains: python benchmarks/search_mechanisms.py

The peer is this package with one mechanism patched out. Every call has new queries. Both sides take turns on
one index, unless the mechanism decides how the index is laid out.
"""

from __future__ import annotations

import argparse
import itertools
import math
import statistics
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from common import gaussian, print_table, timed_turns

import wgpu_native_ffi as wn
from wgpu_native_ffi.compute.steps import Steps
from wgpu_native_ffi.search.cpu.searcher import NumpySearcher
from wgpu_native_ffi.search.webgpu import executor, filters, planner, searcher, store

DIM = 128
K = 10
ROUNDS = 7  # The sides alternate this many times, so that a drift in clocks hits both.

Patch = tuple[Any, str, Any]  # An object, the name of its attribute, and the value to give that
Call = Callable[[], object]

NO_FINISHING: list[Patch] = [(executor, "MIN_REPEATS", math.inf)]
NO_RECORDING: list[Patch] = [(Steps, "prerecord", lambda *_: None)]
NO_WINDOW: list[Patch] = [(searcher.WebGpuSearcher, "_catch_up_in_place", lambda *_: False)]
NO_TAIL: list[Patch] = [(store, "TAIL_ROWS", 0)]
NO_KEPT_MASK: list[Patch] = [(filters.MaskUploads, "_take", lambda *_: None)]
NO_WORD_WRITES: list[Patch] = [(filters, "MAX_WRITTEN_WORDS", 0)]
NO_SINGLE_TOP_K: list[Patch] = [(NumpySearcher, "_search_one", NumpySearcher._search_batch)]
NO_SIZE_CLASSES: list[Patch] = [
    (planner, "batch_class", lambda queries: queries),
    (planner, "k_class", lambda k, *_: k),
    (executor, "padded_batch", lambda queries: queries),
]


class Side(NamedTuple):
    call: Call
    patches: list[Patch]


def median_times(sides: list[Side], seconds: float) -> list[float]:
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(ROUNDS):
        for side, own_times in zip(sides, times, strict=True):
            with ExitStack() as stack:
                for owner, name, value in side.patches:
                    stack.enter_context(patch.object(owner, name, value))
                own_times += timed_turns({"": side.call}, seconds / ROUNDS, turns=1)[""]
    return [statistics.median(own_times) for own_times in times]


class Workloads:
    """An index, and the calls that an application repeats on it."""

    def __init__(self, rows: np.ndarray, device: wn.Device | str, is_ivf: bool = False) -> None:
        self._vectors = itertools.cycle(gaussian(50_000, DIM, 1))
        self._batches = gaussian(4096, DIM, 2)
        self._random = np.random.default_rng(3)
        self._removable = iter(self._random.permutation(len(rows)).tolist())
        self.index = (wn.IvfIndex if is_ivf else wn.FlatIndex)(DIM, device=device)
        fill = self.index.build if is_ivf else self.index.add
        fill(rows, attributes={"half": np.arange(len(rows)) % 2})
        np.testing.assert_equal(self.index.search(rows[7], K).ids[0], 7)

    def query(self) -> None:
        self.index.search(next(self._vectors), K)

    def filtered_query(self) -> None:
        self.index.search(next(self._vectors), K, where={"half": 0})

    def add_and_query(self) -> None:
        self.index.add(next(self._vectors))
        self.query()

    def remove_and_query(self) -> None:
        self.index.remove(next(self._removable))
        self.query()

    def random_batch(self) -> None:
        start, count, k = self._random.integers((0, 1, 1), (4000, 33, 33))
        self.index.search(self._batches[start : start + count], k)


def comparisons(count: int) -> Iterator[tuple[str, Side, Side]]:
    """Yield each comparison's name, the side with the mechanism, and the side without."""

    def toggled(name: str, call: Call, off: list[Patch]) -> tuple[str, Side, Side]:
        return name, Side(call, []), Side(call, off)

    rows = gaussian(count, DIM, 0)
    device = wn.Device()
    flat = Workloads(rows, device)
    yield "Recording ahead: a query", Side(flat.query, NO_FINISHING), Side(flat.query, NO_RECORDING)
    yield toggled("Finishing ahead too: a query", flat.query, NO_FINISHING)
    yield toggled("Size classes: 1 to 32 queries, k of 1 to 32", flat.random_batch, NO_SIZE_CLASSES)
    yield toggled("Keeping a mask on the GPU: a filtered query", flat.filtered_query, NO_KEPT_MASK)
    yield toggled("Writing a mask's changed words: remove and query", flat.remove_and_query, NO_WORD_WRITES)
    yield toggled("The window: add and query", Workloads(rows, device).add_and_query, NO_WINDOW)
    ivf = Workloads(rows, device, is_ivf=True)
    other_ivf = Workloads(rows, device, is_ivf=True)
    yield "The IVF tail: add and query", Side(ivf.add_and_query, []), Side(other_ivf.add_and_query, NO_TAIL)
    yield toggled("NumPy's path for one query", Workloads(rows[: count // 10], "cpu").query, NO_SINGLE_TOP_K)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000, help=f"of {DIM} dimensions")
    parser.add_argument("--seconds", type=float, default=0.7, help="to spend on each side")
    options = parser.parse_args()
    table = []
    for name, *sides in comparisons(options.rows):
        on, off = median_times(sides, options.seconds)
        table.append([name, f"{on * 1e6:,.0f}", f"{off * 1e6:,.0f}", f"{off / on:.2f}"])
    print("All answers were right.")
    print_table(["us", "With", "Without", "Without / with"], table)


if __name__ == "__main__":
    main()
