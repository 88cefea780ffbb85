"""The parallel primitives beside PyTorch on the same card: python benchmarks/primitives.py

Times are of whole calls, the result's allocation included, with one wait after ten calls. Each answer is
first checked against NumPy.
"""

from __future__ import annotations

import argparse
import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from common import print_table, race
from numpy.typing import NDArray

import wgpu_native_ffi as wn
from wgpu_native_ffi import compute

CALLS_TO_A_WAIT = 10

Calls = dict[str, Callable[[], Any]]


def our_calls(device: wn.Device, values: NDArray[np.float32], mask: NDArray[np.bool_]) -> Calls:
    x = device.upload(values)
    y = device.upload(values[::-1])
    condition = device.upload(mask)
    copy = device.zeros(len(values))
    add = compute.elementwise("out = a + b")

    def copy_from() -> wn.Buffer:
        copy.copy_from(x)
        return copy

    return {
        "sum": lambda: compute.sum(x),
        "cumsum": lambda: compute.cumsum(x),
        "argsort": lambda: compute.argsort(x),
        "compress": lambda: compute.compress(condition, x),
        "elementwise": lambda: add(a=x, b=y),
        "copy_from": copy_from,
    }


def torch_calls(values: NDArray[np.float32], mask: NDArray[np.bool_]) -> Calls:
    import torch

    x = torch.from_numpy(values).cuda()
    y = x.flip(0)
    condition = torch.from_numpy(mask).cuda()
    copy = torch.empty_like(x)
    return {
        "sum": x.sum,
        "cumsum": lambda: x.cumsum(0),
        "argsort": lambda: x.argsort(stable=True),
        "compress": lambda: x[condition],
        "elementwise": lambda: x + y,
        "copy_from": lambda: copy.copy_(x),
    }


def check(calls: Calls, values: NDArray[np.float32], mask: NDArray[np.bool_]) -> None:
    totals = values.cumsum(dtype=np.float64)
    np.testing.assert_allclose(calls["sum"]().item(), totals[-1], rtol=1e-5)
    np.testing.assert_allclose(calls["cumsum"]().read(), totals, rtol=1e-5)
    np.testing.assert_array_equal(calls["compress"]().read(), values[mask])
    np.testing.assert_array_equal(calls["elementwise"]().read(), values + values[::-1])
    np.testing.assert_array_equal(calls["copy_from"]().read(), values)

    # NumPy would take long to sort this many. An order is the stable one if each pair in it is in order.
    order = calls["argsort"]().read()
    keys = values[order]
    assert ((keys[:-1] < keys[1:]) | ((keys[:-1] == keys[1:]) & (order[:-1] < order[1:]))).all()


def repeat(call: Callable[[], Any], wait: Callable[[], None]) -> None:
    for _ in range(CALLS_TO_A_WAIT):
        call()
    wait()


def run(length: int, seconds: float) -> list[list[str]]:
    """Return a row of the table for each primitive."""
    random = np.random.default_rng(0)
    values = random.random(length, np.float32)
    mask = random.random(length, np.float32) < 0.5

    table = []
    with wn.Device(vram_budget=16 * values.nbytes + 2**30) as device:
        print(f"{length:,} values: {device.info}")
        ours = our_calls(device, values, mask)
        check(ours, values, mask)
        sides = {"ours": (ours, device.wait)}
        if importlib.util.find_spec("torch"):
            import torch

            sides["PyTorch"] = (torch_calls(values, mask), torch.cuda.synchronize)

        for name in ours:
            contenders = {side: partial(repeat, calls[name], wait) for side, (calls, wait) in sides.items()}
            times = race(contenders, seconds)
            milliseconds = 1e3 * times["ours"] / CALLS_TO_A_WAIT
            speed_up = times.get("PyTorch", np.nan) / times["ours"]
            table.append([name, f"{length:,}", f"{milliseconds:.3f}", f"{speed_up:.2f}"])
        print(f"GPU memory at its peak: {device.memory.peak / values.nbytes:.2f} times the input")
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--lengths", type=int, nargs="+", default=[2**24, 2**26, 2**28])
    parser.add_argument("--seconds", type=float, default=0.3, help="the time to spend on each side")
    options = parser.parse_args()
    table = [row for length in options.lengths for row in run(length, options.seconds)]
    print("All answers were right.")
    print_table(["Operation", "Values", "ms", "Speed-up over PyTorch"], table)


if __name__ == "__main__":
    main()
