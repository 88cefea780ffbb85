"""The array operations on Buffers, beside PyTorch on the same card: python benchmarks/operations.py

Times are of whole calls, the result's allocation included: first with a wait after each, then with one
wait after twenty. The memory bandwidth is the best of a large copy on either side and PyTorch's sum.
"""

from __future__ import annotations

import argparse
import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from common import gaussian, print_table, race

import wgpu_native_ffi as wn

Side = tuple[dict[str, Callable[[], Any]], Callable[[], Any]]  # The operations, and how to wait for them

# The bytes read and written, in units of the float32 input
MOVED = {"norms": 1, "to_float16": 1.5, "to_float32": 1.5, "copy": 2, "sum": 1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--side", type=int, default=8192, help="of the matrices to multiply")
    parser.add_argument("--rows", type=int, default=1_000_000, help="for norms and the conversions")
    parser.add_argument("--dim", type=int, default=768)
    parser.add_argument("--seconds", type=float, default=0.4, help="to spend on each contender and operation")
    options = parser.parse_args()

    host = {"a": gaussian(options.side, options.side, 0), "b": gaussian(options.side, options.side, 1)}
    host["x"] = x = gaussian(options.rows, options.dim, 2)
    device = wn.Device(vram_budget=4 * sum(each.nbytes for each in host.values()) + 2**30)
    print(device.info)
    a, b, rows = map(device.upload, host.values())
    halves, copy = wn.to_float16(rows), device.zeros(x.shape)

    def check(result: wn.Buffer, last_rows: Any, tolerance: float) -> None:
        with result:
            np.testing.assert_allclose(result.view(len(result) - 8).read(), last_rows, rtol=0, atol=tolerance)

    check(wn.matmul(a, b), host["a"][-8:].astype(np.float64) @ host["b"], 1e-6 * options.side)
    check(wn.norms(rows), np.linalg.norm(x[-8:].astype(np.float64), axis=1), 1e-6 * options.dim**0.5)
    check(wn.to_float16(rows), x[-8:].astype(np.float16), 0)
    check(wn.to_float32(halves), x[-8:].astype(np.float16), 0)

    print("All answers were right.\n")

    ours: dict[str, Callable[[], Any]] = {
        "matmul": lambda: wn.matmul(a, b).close(),
        "norms": lambda: wn.norms(rows).close(),
        "to_float16": lambda: wn.to_float16(rows).close(),
        "to_float32": lambda: wn.to_float32(halves).close(),
        "copy": lambda: copy.copy_from(rows),
    }
    sides = {"ours": (ours, device.wait)}
    if importlib.util.find_spec("torch"):
        import torch

        torch.set_float32_matmul_precision("highest")
        ta, tb, tx = (torch.from_numpy(each).cuda() for each in host.values())
        theirs = {"matmul": lambda: ta @ tb, "norms": lambda: tx.norm(dim=1), "to_float16": tx.half}
        theirs |= {"to_float32": tx.half().float, "copy": tx.clone, "sum": tx.sum}
        sides["PyTorch"] = (theirs, torch.cuda.synchronize)

    for calls in (1, 20):
        report(sides, calls, x.nbytes, options)


def report(sides: dict[str, Side], calls: int, nbytes: int, options: argparse.Namespace) -> None:
    def repeated(call: Callable[[], Any], wait: Callable[[], Any]) -> None:
        for _ in range(calls):
            call()
        wait()

    times = {}
    for name in ("matmul", *MOVED):
        contenders = {
            side: partial(repeated, each[name], wait) for side, (each, wait) in sides.items() if name in each
        }
        times[name] = {side: seconds / calls for side, seconds in race(contenders, options.seconds).items()}
    bandwidth = max(MOVED[name] * nbytes / t for name in ("copy", "sum") for t in times[name].values())
    table = []
    for name in sides["ours"][0]:
        seconds, peer = times[name]["ours"], times[name].get("PyTorch")
        if name == "matmul":
            rate = f"{2 * options.side**3 / seconds / 1e12:.1f} TFLOP/s"
            rate += f", {peer / seconds:.0%} of PyTorch" if peer else ""
        else:
            speed = MOVED[name] * nbytes / seconds
            rate = f"{speed / 1e9:,.0f} GB/s, {speed / bandwidth:.0%} of the bandwidth"
        table.append([name, f"{seconds * 1e3:.2f}", f"{peer * 1e3:.2f}" if peer else "", rate])
    print(f"{calls} calls to a wait. Memory bandwidth: {bandwidth / 1e9:,.0f} GB/s.")
    print_table(["operation", "ms", "PyTorch, ms", "rate"], table)


if __name__ == "__main__":
    main()
