"""What the proof that work has run costs one query: python benchmarks/receipts.py

The peer is this package with the proof taken out, which reaches into it. Each side has several devices, since
where a device's memory lies matters about as much.
"""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Callable
from functools import partial

import numpy as np
from common import gaussian, print_table, race

import wgpu_native_ffi as wn

DEVICES = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=0.4, help="to spend on each device")
    options = parser.parse_args()
    rows = gaussian(options.rows, 128, 0)

    def searcher(is_proven: bool, is_repeated: bool) -> Callable[[], wn.Neighbors]:
        queue = (device := wn.Device()).queue
        queue.may_finish_ahead &= is_repeated
        if not is_proven:
            queue.receipts.counting = ()
            queue.receipts.record_copy = queue.receipts.require = lambda *_: None
        index = wn.FlatIndex(128, metric="dot", device=device)
        index.add(rows)
        np.testing.assert_equal(index.search(rows[7], 10).ids[0], np.argmax(rows @ rows[7]))
        return partial(index.search, rows[7], 10)

    table = []
    for name, is_repeated in {"Back to back": True, "With no commands finished ahead": False}.items():
        sides = {f"{on} {i}": searcher(on, is_repeated) for i in range(DEVICES) for on in (True, False)}
        times = race(sides, options.seconds)
        on, off = (statistics.median(times[f"{on} {i}"] for i in range(DEVICES)) for on in (True, False))
        table.append([name, f"{on * 1e6:.1f}", f"{off * 1e6:.1f}", f"{on / off - 1:.1%}"])
    print(f"One query on {options.rows:,} x 128, in us. All answers were right.")
    print_table(["", "With", "Without", "Cost"], table)


if __name__ == "__main__":
    main()
