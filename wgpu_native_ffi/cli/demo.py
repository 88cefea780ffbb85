"""Search generated vectors on each engine of this machine, and check the answers."""

from __future__ import annotations

import argparse
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

import wgpu_native_ffi as wn

from ..selftest.reference import MismatchError, require_best_of, scores
from .options import add_k, add_metric, positive

CHECKED_QUERIES = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=positive, help="default: 200,000 with a GPU, else 20,000")
    parser.add_argument("--dim", type=positive, default=128, help="default: 128")
    parser.add_argument("--queries", type=positive, default=200, help="default: 200")
    add_k(parser)
    add_metric(parser)


def run(options: argparse.Namespace) -> int:
    count = options.rows or (200_000 if wn.is_available(hardware=True) else 20_000)
    random = np.random.default_rng(0)
    rows = random.standard_normal((count, options.dim), np.float32)
    queries = random.standard_normal((options.queries, options.dim), np.float32)
    print(f"{count:,} rows of dimension {options.dim}, {options.metric}, k = {options.k}\n")
    truth = scores(queries[:CHECKED_QUERIES], rows, options.metric)

    right = _show("NumPy on the CPU", "cpu", rows, queries, truth, options)
    adapters = wn.adapters() if wn.is_available() else []
    for adapter in adapters:
        with wn.Device(adapter) as device:
            right &= _show(str(adapter), device, rows, queries, truth, options)
    if not any(adapter.is_hardware for adapter in adapters):
        note = " A software adapter checks results; it is not meant to be fast." if adapters else ""
        print(f"No GPU was found: `wgpu-native-ffi info` says what to install.{note}")
    return 0 if right else 1


def _show(
    title: str,
    device: wn.Device | str,
    rows: NDArray[Any],
    queries: NDArray[Any],
    truth: tuple[NDArray[Any], ...],
    options: argparse.Namespace,
) -> bool:
    print(title)
    right = True
    with wn.FlatIndex(options.dim, metric=options.metric, device=device) as index:
        index.add(rows)
        for batch in (queries[:1], queries):
            times = []
            for _ in range(4):  # The first compiles the kernels.
                start = time.perf_counter()
                found = index.search(batch, options.k)
                times.append(time.perf_counter() - start)
            agrees = _agrees(found, truth, options)
            verdict = "agrees with a float64 brute force" if agrees else "WRONG"
            noun = "query" if len(batch) == 1 else "queries"
            print(f"  {len(batch):>6,} {noun:7} {min(times) * 1e3:9.2f} ms   {verdict}")
            right &= agrees
    print()
    return right


def _agrees(found: wn.Neighbors, truth: tuple[NDArray[Any], ...], options: argparse.Namespace) -> bool:
    checked = wn.Neighbors(*(each[:CHECKED_QUERIES] for each in found))
    true, allowed = (each[: len(checked.ids)] for each in truth)
    try:
        require_best_of(checked, true, allowed, options.k, options.metric)
    except MismatchError:
        return False
    return True
