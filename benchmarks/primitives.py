"""The parallel primitives beside PyTorch on the same card: python benchmarks/primitives.py

Times are of whole calls, the result's allocation included, with one wait after ten calls. Each answer is
first checked against NumPy. The values are uniform floats, and `compress` takes turns among conditions that
each keep about half. A `Sequence` does our ten calls in one submission, and shows their scratch memory.
"""

from __future__ import annotations

import argparse
import importlib.util
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from common import print_table, race
from numpy.typing import NDArray

import wgpu_native_ffi as wn
from wgpu_native_ffi import compute

CALLS_TO_A_WAIT = 10
CONDITIONS = 3

Calls = dict[str, Callable[..., Any]]


class Inputs(NamedTuple):
    values: NDArray[np.float32]
    integers: NDArray[np.int32]  # Every byte of these is random, which is the sort's hardest case.
    masks: list[NDArray[np.bool_]]


def our_calls(device: wn.Device, inputs: Inputs) -> Calls:
    x = device.upload(inputs.values)
    y = device.upload(inputs.values[::-1])
    integers = device.upload(inputs.integers)
    conditions = cycle([device.upload(mask) for mask in inputs.masks])
    copy = device.zeros(len(x))

    def copy_from() -> wn.Buffer:
        copy.copy_from(x)
        return copy

    return {
        "sum": partial(compute.sum, x),
        "argmax": partial(compute.argmax, x),
        "cumsum": partial(compute.cumsum, x),
        "argsort": partial(compute.argsort, x),
        "argsort, int32": partial(compute.argsort, integers),
        "compress": lambda: compute.compress(next(conditions), x),
        "elementwise": partial(compute.elementwise("out = a + b"), a=x, b=y),
        "copy_from": copy_from,
    }


def torch_calls(inputs: Inputs) -> Calls:
    import torch

    x = torch.from_numpy(inputs.values).cuda()
    y = x.flip(0)
    integers = torch.from_numpy(inputs.integers).cuda()
    conditions = cycle([torch.from_numpy(mask).cuda() for mask in inputs.masks])
    copy = torch.empty_like(x)
    return {
        "sum": x.sum,
        "argmax": x.argmax,
        "cumsum": lambda: x.cumsum(0),
        "argsort": lambda: x.argsort(stable=True),
        "argsort, int32": lambda: integers.argsort(stable=True),
        "compress": lambda: x[next(conditions)],
        "elementwise": lambda: x + y,
        "copy_from": lambda: copy.copy_(x),
    }


def check(calls: Calls, inputs: Inputs) -> None:
    values = inputs.values
    totals = values.cumsum(dtype=np.float64)
    assert abs(calls["sum"]().item() - totals[-1]) <= 1e-5 * totals[-1]
    assert calls["argmax"]().item() == values.argmax()
    assert (np.abs(calls["cumsum"]().read() - totals) <= 1e-5 * totals).all()
    assert np.array_equal(calls["compress"]().read(), values[inputs.masks[0]])
    assert np.array_equal(calls["elementwise"]().read(), values + values[::-1])
    assert np.array_equal(calls["copy_from"]().read(), values)

    # NumPy would take long to sort this many. An order is the stable one if each pair in it is in order.
    for name, unsorted in (("argsort", values), ("argsort, int32", inputs.integers)):
        order = calls[name]().read()
        keys = unsorted[order]
        assert ((keys[:-1] < keys[1:]) | ((keys[:-1] == keys[1:]) & (order[:-1] < order[1:]))).all()


def repeat(call: Callable[[], Any], wait: Callable[[], None]) -> None:
    for _ in range(CALLS_TO_A_WAIT):
        call()
    wait()


def run_and_wait(steps: wn.Sequence, device: wn.Device) -> None:
    steps.run(repeat=CALLS_TO_A_WAIT)
    device.wait()


def run(length: int, seconds: float) -> list[list[str]]:
    """Return a row of the table for each primitive."""
    random = np.random.default_rng(0)
    inputs = Inputs(
        random.random(length, np.float32),
        random.integers(-(2**31), 2**31, length, np.int32),
        [random.integers(0, 2, length, np.bool_) for _ in range(CONDITIONS)],
    )

    table = []
    with wn.Device(vram_budget=20 * inputs.values.nbytes + 2**30) as device:
        print(f"{length:,} values: {device.info}")
        ours = our_calls(device, inputs)
        check(ours, inputs)
        sides = {"ours": (ours, device.wait)}
        if importlib.util.find_spec("torch"):
            import torch

            sides["PyTorch"] = (torch_calls(inputs), torch.cuda.synchronize)

        for name, call in ours.items():
            contenders = {side: partial(repeat, calls[name], wait) for side, (calls, wait) in sides.items()}
            with device.sequence() as steps:
                scratch_bytes = np.nan
                if isinstance(call, partial):  # The other calls take no sequence.
                    in_use = device.memory.in_use
                    result_bytes = call(sequence=steps).nbytes
                    scratch_bytes = device.memory.in_use - in_use - result_bytes
                    contenders["sequence"] = partial(run_and_wait, steps, device)
                times = race(contenders, seconds)

            peer = times.get("PyTorch", np.nan)
            milliseconds = 1e3 * times["ours"] / CALLS_TO_A_WAIT
            speed_ups = [f"{peer / times.get(side, np.nan):.2f}" for side in ("ours", "sequence")]
            scratch = f"{scratch_bytes / inputs.values.nbytes:.4f}"
            table.append([name, f"{length:,}", f"{milliseconds:.3f}", *speed_ups, scratch])
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--lengths", type=int, nargs="+", default=[2**24, 2**26, 2**28])
    parser.add_argument("--seconds", type=float, default=0.3, help="the time to spend on each side")
    options = parser.parse_args()
    table = [row for length in options.lengths for row in run(length, options.seconds)]
    print("All answers were right.")
    print_table(["Operation", "Values", "ms", "Over PyTorch", "As a sequence", "Scratch over input"], table)


if __name__ == "__main__":
    main()
