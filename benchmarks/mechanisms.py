"""What each optional mechanism gains or costs: python benchmarks/mechanisms.py

The peer is this package with one mechanism patched out, so this script reaches into the package.
"""

from __future__ import annotations

import argparse
import itertools
import math
import statistics
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from common import gaussian, print_table, timed_turns
from overhead import ADD
from search import dot_index

import wgpu_native_ffi as wn
from wgpu_native_ffi import ffi, lib
from wgpu_native_ffi.compute.steps import Steps
from wgpu_native_ffi.gpu import variants
from wgpu_native_ffi.gpu.internal import queue_of
from wgpu_native_ffi.gpu.runtime import passes, queue
from wgpu_native_ffi.search.cpu.searcher import NumpySearcher
from wgpu_native_ffi.search.webgpu import executor, filters, planner, searcher, store

DIM = 128
K = 10
ROUNDS = 7  # The sides alternate this many times, so that a drift in clocks hits both.
DEVICES_A_SIDE = 3  # For receipts, which cost no more than the luck of where a device's memory lies.

Patch = tuple[Any, str, Any]  # An object, the name of its attribute, and the value to give that attribute
Call = Callable[[], object]
Result = tuple[str, float, float]  # A name, the seconds with the mechanism, and the seconds without it

NO_CTYPES: list[Patch] = [(passes, "pointer", partial(ffi.cast, "WGPUComputePassEncoder"))]
NO_UPLOAD_THREADS: list[Patch] = [(queue, "MAX_WRITERS", 1)]
NO_FINISHING: list[Patch] = [(executor, "MIN_REPEATS_TO_FINISH_EARLY", math.inf)]
NO_RECORDING: list[Patch] = [(Steps, "prerecord", lambda *_: None)]
NO_WINDOW: list[Patch] = [(searcher.WebGpuSearcher, "_catch_up_in_place", lambda *_: False)]
NO_TAIL: list[Patch] = [(store, "TAIL_ROWS", 0)]
NO_KEPT_MASK: list[Patch] = [(filters.MaskUploads, "_pop_record", lambda *_: None)]
NO_WORD_WRITES: list[Patch] = [(filters, "MAX_WRITTEN_WORDS", 0)]
NO_SINGLE_TOP_K: list[Patch] = [(NumpySearcher, "_search_one", NumpySearcher._search_batch)]
NO_SIZE_CLASSES: list[Patch] = [
    (planner, "size_class", lambda queries, k, _: (queries, k)),
    (executor, "padded_batch", lambda queries: queries),
]


class Side(NamedTuple):
    """A call to time, the patches to time it under, and an untimed call that follows it."""

    call: Call
    patches: list[Patch]
    afterwards: Call = lambda: None


def median_times(sides: list[Side], seconds: float, rounds: int = ROUNDS) -> list[float]:
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(rounds):
        for side, side_times in zip(sides, times, strict=True):
            with ExitStack() as stack:
                for owner, name, value in side.patches:
                    stack.enter_context(patch.object(owner, name, value))
                turns = timed_turns({"": side.call}, seconds / rounds, turns=1, between=side.afterwards)
                side_times += turns[""]
    return [statistics.median(side_times) for side_times in times]


def compare(name: str, with_it: Side, without_it: Side, seconds: float, rounds: int = ROUNDS) -> Result:
    seconds_with, seconds_without = median_times([with_it, without_it], seconds, rounds)
    return name, seconds_with, seconds_without


def disable_receipts(device: wn.Device) -> None:
    receipts: Any = queue_of(device).receipts
    receipts.counting_calls = ()
    receipts.record_copy = lambda *_: None
    receipts.require = lambda *_: None


def time_receipts(rows: np.ndarray, seconds: float) -> Result:
    sides = []
    for has_receipts in (True, False) * DEVICES_A_SIDE:
        device = wn.Device()
        if not has_receipts:
            disable_receipts(device)
        index = dot_index(rows, device)
        np.testing.assert_equal(index.search(rows[7], K).ids[0], np.argmax(rows @ rows[7]))
        sides.append(Side(partial(index.search, rows[7], K), []))
    times = median_times(sides, seconds)
    return "Receipts: a query", statistics.median(times[0::2]), statistics.median(times[1::2])


@contextmanager
def busy_thread() -> Iterator[None]:
    """Run a Python thread that always wants the GIL."""
    stop = threading.Event()

    def spin() -> None:
        while not stop.is_set():
            pass

    thread = threading.Thread(target=spin)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def recording_side(dispatches: int, uses_ctypes: bool) -> Side:
    """Make a sequence that alternates two kernels and two bind groups. Waiting for it is not timed."""
    device = wn.Device()
    steps: Any = device.sequence()
    for source in (ADD, ADD + " "):  # The space keeps the device from reusing the first kernel.
        steps.add(device.kernel(source), device.zeros(256), device.upload(np.ones(4, "f4")), groups=1)
    steps.run()
    run = partial(steps.run, repeat=dispatches // 2)
    if uses_ctypes:
        return Side(run, [], device.wait)

    [part] = steps._commands.prepare_program()
    part._first_calls = part._repeat_calls = [
        call
        for [(pipeline, [group], grid, _)] in part.steps
        for call in (
            (lib.wgpuComputePassEncoderSetPipeline, (pipeline,)),
            (lib.wgpuComputePassEncoderSetBindGroup, (0, group, 0, ffi.NULL)),
            (lib.wgpuComputePassEncoderDispatchWorkgroups, grid),
        )
    ]
    disable_receipts(device)
    return Side(run, NO_CTYPES, device.wait)


def time_recording(dispatches: int, seconds: float) -> list[Result]:
    with_ctypes = recording_side(dispatches, uses_ctypes=True)
    with_cffi = recording_side(dispatches, uses_ctypes=False)
    quiet = compare(f"ctypes: record {dispatches:,} dispatches", with_ctypes, with_cffi, seconds)
    with busy_thread():  # One round is enough, as a call through cffi now takes seconds.
        busy = compare("ctypes: the same beside a busy Python thread", with_ctypes, with_cffi, 0, rounds=1)
    return [quiet, busy]


def time_uploads(rows: np.ndarray, seconds: float) -> Result:
    device = wn.Device()
    buffer = device.zeros(rows.shape)

    def upload() -> None:
        buffer.write(rows)
        device.wait()

    name = f"Threads: upload {rows.nbytes / 1e6:,.0f} MB"
    result = compare(name, Side(upload, []), Side(upload, NO_UPLOAD_THREADS), seconds)
    np.testing.assert_array_equal(buffer.read(), rows)
    return result


def time_immediates(seconds: float) -> Result:
    device = wn.Device()
    data = device.zeros(256)
    with_immediate = device.kernel(ADD)
    with patch.object(variants, "_find_promotable_uniform", lambda *_: None):
        with_uniform = device.kernel(ADD + " ")

    def side(kernel: wn.Kernel) -> Side:
        def call_100_times() -> None:
            for step in range(100):
                kernel(data, 0.5 * step, groups=1)

        return Side(call_100_times, [], device.wait)

    return compare(
        "A uniform as immediate data: 100 calls", side(with_immediate), side(with_uniform), seconds
    )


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


def search_comparisons(rows: np.ndarray) -> Iterator[tuple[str, Side, Side]]:
    """Yield each comparison's name, the side with the mechanism, and the side without.

    Every call has new queries. Both sides use one index, unless the mechanism decides the index's layout.
    """

    def toggled(name: str, call: Call, off: list[Patch]) -> tuple[str, Side, Side]:
        return name, Side(call, []), Side(call, off)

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
    yield toggled(
        "NumPy's path for one query", Workloads(rows[: len(rows) // 10], "cpu").query, NO_SINGLE_TOP_K
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000, help=f"how many rows of {DIM} dimensions")
    parser.add_argument("--dispatches", type=int, default=1000, help="how many dispatches to record")
    parser.add_argument("--seconds", type=float, default=0.5, help="the time to spend on each side")
    options = parser.parse_args()

    rows = gaussian(options.rows, DIM, 0)
    results = time_recording(options.dispatches, options.seconds)
    results.append(time_uploads(rows, options.seconds))
    results.append(time_immediates(options.seconds))
    results.append(time_receipts(rows, options.seconds))
    for name, with_it, without_it in search_comparisons(rows):
        results.append(compare(name, with_it, without_it, options.seconds))

    table = [[name, f"{on * 1e6:,.0f}", f"{off * 1e6:,.0f}", f"{off / on:.2f}"] for name, on, off in results]
    print("All answers were right.")
    print_table(["Mechanism", "With, us", "Without, us", "Speed-up"], table)


if __name__ == "__main__":
    main()
