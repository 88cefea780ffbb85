"""What the benchmarks share: data, fair timing and tables."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

TURN_SECONDS = 0.02


def gaussian(rows: int, dim: int, seed: int) -> NDArray[np.float32]:
    """Make seeded standard normal rows, on all cores."""
    out = np.empty((rows, dim), np.float32)

    def fill(start: int) -> None:
        np.random.default_rng([seed, start]).standard_normal(out=out[start : start + 8192], dtype=np.float32)

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(0, rows, 8192)))
    return out


def timed_turns(
    contenders: Mapping[str, Callable[[], object]],
    seconds: float,
    turns: int = 3,
    between: Callable[[], object] = lambda: None,
) -> dict[str, list[float]]:
    """Time each contender's calls, for about ``seconds`` each and for at least ``turns`` turns.

    The contenders take short turns, so that a drift in clocks or a busy host hits all alike.
    ``between`` follows each call, and is not timed.
    """
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for call in contenders.values():
        call()
    deadline = time.perf_counter() + seconds * len(contenders)
    while turns > 0 or time.perf_counter() < deadline:
        turns -= 1
        for name, call in contenders.items():
            end = time.perf_counter() + min(seconds, TURN_SECONDS)
            while True:
                start = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - start)
                between()
                if time.perf_counter() > end:
                    break
    return times


def race(
    contenders: Mapping[str, Callable[[], object]], seconds: float, *more: Any, **options: Any
) -> dict[str, float]:
    """Return each contender's median time in seconds. The arguments are those of `timed_turns`."""
    return {
        name: statistics.median(each)
        for name, each in timed_turns(contenders, seconds, *more, **options).items()
    }


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a Markdown table."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, ["-" * width for width in widths], *rows):
        print("| " + " | ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)) + " |")
    print(flush=True)
