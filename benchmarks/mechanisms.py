"""What the runtime's optional mechanisms gain or cost: python benchmarks/mechanisms.py

The peer is this package with one mechanism taken out, which reaches into it. For a search each side has
several devices, since where a device's memory lies matters about as much.
"""

from __future__ import annotations

import argparse
import statistics
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from common import gaussian, print_table, race
from overhead import ADD

import wgpu_native_ffi as wn
from wgpu_native_ffi import ffi, lib
from wgpu_native_ffi.gpu import variants
from wgpu_native_ffi.gpu.internal import queue_of
from wgpu_native_ffi.gpu.runtime import passes, queue

DEVICES = 3


def patched(call: Callable[[], Any], module: Any, name: str, value: Any) -> Callable[[], Any]:
    """Both sides of a race go through this, so both pay for it."""
    usual = getattr(module, name)

    def run() -> None:
        setattr(module, name, value)
        call()
        setattr(module, name, usual)

    return run


def receipts(count: int, seconds: float) -> dict[str, tuple[float, float]]:
    rows = gaussian(count, 128, 0)

    def searcher(has_receipts: bool) -> Callable[[], wn.Neighbors]:
        device = wn.Device()
        receipts: Any = queue_of(device).receipts
        if not has_receipts:
            receipts.counting = ()
            receipts.record_copy = receipts.require = lambda *_: None
        index = wn.FlatIndex(128, metric="dot", device=device)
        index.add(rows)
        np.testing.assert_equal(index.search(rows[7], 10).ids[0], np.argmax(rows @ rows[7]))
        return partial(index.search, rows[7], 10)

    times = race({f"{on} {i}": searcher(on) for i in range(DEVICES) for on in (True, False)}, seconds)
    on, off = (statistics.median(times[f"{on} {i}"] for i in range(DEVICES)) for on in (True, False))
    return {"Receipts: a repeated query": (on, off)}


@contextmanager
def busy_thread() -> Iterator[None]:
    stop = threading.Event()
    (thread := threading.Thread(target=lambda: all(iter(lambda: not stop.is_set(), False)))).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def recording(count: int, seconds: float) -> dict[str, tuple[float, float]]:
    """So many dispatches, which alternate two kernels and two bind groups. The wait is not timed."""
    sides, devices = {}, [wn.Device(), wn.Device()]
    for name, device in zip(("with", "without"), devices, strict=True):
        steps = device.sequence()
        for i in (0, 1):
            kernel = device.kernel(ADD + " " * i)
            steps.add(kernel, device.zeros(256), device.upload(np.ones(4, "f4")), groups=1)
        steps.run()
        if name == "without":
            _record_through_cffi(device, steps)
        pointer = passes.pointer if name == "with" else partial(ffi.cast, "WGPUComputePassEncoder")
        sides[name] = patched(partial(steps.run, repeat=count // 2), passes, "pointer", pointer)

    def wait() -> None:
        for device in devices:
            device.wait()

    quiet = race(sides, seconds, between=wait)
    with busy_thread():
        busy = race(sides, 0, turns=1, between=wait)  # Without ctypes, one call takes seconds.
    return {
        f"ctypes: record {count:,} dispatches": (quiet["with"], quiet["without"]),
        "ctypes: the same beside a busy Python thread": (busy["with"], busy["without"]),
    }


def _record_through_cffi(device: wn.Device, steps: Any) -> None:
    [part] = steps._commands.prepared()
    part._first = part._again = [
        call
        for [(pipeline, [group], grid, _)] in part.steps
        for call in (
            (lib.wgpuComputePassEncoderSetPipeline, (pipeline,)),
            (lib.wgpuComputePassEncoderSetBindGroup, (0, group, 0, ffi.NULL)),
            (lib.wgpuComputePassEncoderDispatchWorkgroups, grid),
        )
    ]
    receipts: Any = queue_of(device).receipts
    receipts.counting, receipts.require = (), lambda *_: None


def uploads(rows: int, seconds: float) -> dict[str, tuple[float, float]]:
    device, data = wn.Device(), gaussian(rows, 128, 0)
    buffer = device.zeros(data.shape)

    def upload() -> None:
        buffer.write(data)
        device.wait()

    sides = {"with": queue.MAX_WRITERS, "without": 1}
    times = race({name: patched(upload, queue, "MAX_WRITERS", n) for name, n in sides.items()}, seconds)
    np.testing.assert_array_equal(buffer.read(), data)
    return {f"Threads: upload {data.nbytes / 1e6:,.0f} MB": (times["with"], times["without"])}


def immediates(seconds: float) -> dict[str, tuple[float, float]]:
    device = wn.Device()
    data, kernels = device.zeros(256), [device.kernel(ADD)]
    patched(lambda: kernels.append(device.kernel(ADD + " ")), variants, "_promotable", lambda *_: None)()

    def calls(kernel: wn.Kernel) -> None:
        for i in range(100):
            kernel(data, 0.5 * i, groups=1)

    times = race(
        {"with": partial(calls, kernels[0]), "without": partial(calls, kernels[1])},
        seconds,
        between=device.wait,
    )
    return {"A uniform as immediate data: one call": (times["with"] / 100, times["without"] / 100)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000, help="of 128 dimensions, to search and upload")
    parser.add_argument("--dispatches", type=int, default=1000, help="to record")
    parser.add_argument("--seconds", type=float, default=0.4, help="to spend on each side")
    options = parser.parse_args()
    found = receipts(options.rows, options.seconds)
    found |= recording(options.dispatches, options.seconds) | uploads(options.rows, options.seconds)
    found |= immediates(options.seconds)
    table = [
        [name, f"{on * 1e6:,.1f}", f"{off * 1e6:,.1f}", f"{on / off - 1:+.1%}"]
        for name, (on, off) in found.items()
    ]
    print("All answers were right.")
    print_table(["us", "With", "Without", "Time"], table)


if __name__ == "__main__":
    main()
