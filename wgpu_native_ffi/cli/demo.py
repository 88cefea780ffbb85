"""Search random vectors with NumPy and on each WebGPU adapter, and time and check the answers."""

from __future__ import annotations

import argparse
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

import wgpu_native_ffi as wn

from ..selftest.reference import MismatchError, ReferenceScores, compute_reference, require_best_scores
from . import options

DEFAULT_ROWS_WITH_GPU = 200_000
DEFAULT_ROWS_WITHOUT_GPU = 20_000
CHECKED_QUERIES = 20  # Only the first queries are checked, as the reference scores every row in float64.
TIMED_RUNS = 4  # The fastest run of a search is reported. The first one also compiles the kernels.


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rows",
        metavar="N",
        type=options.positive_integer,
        help=f"the number of vectors to search (default: {DEFAULT_ROWS_WITH_GPU:,} with a GPU, otherwise "
        f"{DEFAULT_ROWS_WITHOUT_GPU:,})",
    )
    parser.add_argument(
        "--dim",
        metavar="N",
        type=options.positive_integer,
        default=128,
        help="the number of dimensions of each vector (default: 128)",
    )
    parser.add_argument(
        "--queries",
        metavar="N",
        type=options.positive_integer,
        default=200,
        help="the number of queries in the batch (default: 200)",
    )
    options.add_k(parser)
    options.add_metric(parser)


def run(args: argparse.Namespace) -> int:
    row_count = args.rows
    if row_count is None:
        row_count = DEFAULT_ROWS_WITH_GPU if wn.is_available(hardware=True) else DEFAULT_ROWS_WITHOUT_GPU
    random = np.random.default_rng(0)
    rows = random.standard_normal((row_count, args.dim), np.float32)
    queries = random.standard_normal((args.queries, args.dim), np.float32)
    print(f"{row_count:,} rows of dimension {args.dim}, {args.metric}, k = {args.k}\n")
    reference = compute_reference(queries[:CHECKED_QUERIES], rows, args.metric)

    verdicts = [_demonstrate("NumPy on the CPU", "cpu", rows, queries, reference, args)]
    adapters = wn.adapters() if wn.is_available() else []
    for adapter in adapters:
        with wn.Device(adapter) as device:
            verdicts.append(_demonstrate(str(adapter), device, rows, queries, reference, args))

    if not any(adapter.is_hardware for adapter in adapters):
        note = " A software adapter checks results; it is not meant to be fast." if adapters else ""
        print(f"No GPU was found: `wgpu-native-ffi info` says what to install.{note}")
    return 0 if all(verdicts) else 1


def _demonstrate(
    title: str,
    device: wn.Device | str,
    rows: NDArray[Any],
    queries: NDArray[Any],
    reference: ReferenceScores,
    args: argparse.Namespace,
) -> bool:
    """Search for one query and then for all, and print a line for each. Return whether both were correct."""
    print(title)
    verdicts = []
    with wn.FlatIndex(args.dim, metric=args.metric, device=device) as index:
        index.add(rows)
        for batch in (queries[:1], queries):
            neighbors, seconds = _time_search(index, batch, args.k)
            is_correct = _is_correct(neighbors, reference, args)
            verdicts.append(is_correct)

            noun = "query" if len(batch) == 1 else "queries"
            verdict = "agrees with a float64 brute force" if is_correct else "WRONG"
            print(f"  {len(batch):>6,} {noun:7} {seconds * 1e3:9.2f} ms   {verdict}")
    print()
    return all(verdicts)


def _time_search(index: wn.FlatIndex, queries: NDArray[Any], k: int) -> tuple[wn.Neighbors, float]:
    """Repeat a search, and return its hits and the seconds that its fastest run took."""
    durations = []
    for _ in range(TIMED_RUNS):
        start = time.perf_counter()
        neighbors = index.search(queries, k)
        durations.append(time.perf_counter() - start)
    return neighbors, min(durations)


def _is_correct(neighbors: wn.Neighbors, reference: ReferenceScores, args: argparse.Namespace) -> bool:
    """Tell whether the hits of the first `CHECKED_QUERIES` queries agree with the reference."""
    count = min(len(neighbors.ids), CHECKED_QUERIES)
    checked_neighbors = wn.Neighbors(neighbors.scores[:count], neighbors.ids[:count])
    checked_reference = ReferenceScores(reference.scores[:count], reference.tolerances[:count])
    try:
        require_best_scores(checked_neighbors, checked_reference, args.k, args.metric)
    except MismatchError:
        return False
    return True
