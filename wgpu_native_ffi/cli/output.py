"""Results on stdout, and progress on stderr."""

from __future__ import annotations

import csv
import io
import json
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._util.progress import Progress

FORMATS = ("table", "csv", "jsonl")
BAR_WIDTH, REDRAW_SECONDS = 30, 0.1

# Where a spreadsheet would start a formula: at the front, or where its own list separator cuts the cell.
_FORMULA = re.compile(r"(^|[;,\t\r\n])(?=[\s\"]*(?:[=@]|[+-](?![\d.]+$).))", re.DOTALL)


def write(form: str, names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    if form == "jsonl":
        for row in rows:
            # A float32's shortest digits, not those of the float64 that equals it
            values = (float(str(each)) if isinstance(each, np.floating) else each for each in row)
            print(json.dumps(dict(zip(names, values, strict=True)), ensure_ascii=False))
        return
    # The csv module quotes only the line ends that it writes itself, so it is given both.
    line = io.StringIO()
    writer = csv.writer(line, delimiter="," if form == "csv" else "\t", lineterminator="\r\n")
    for row in (each for part in ([names], rows) for each in part):
        writer.writerow([_FORMULA.sub(r"\1'", each) if isinstance(each, str) else str(each) for each in row])
        print(line.getvalue()[:-2])
        line.seek(0)
        line.truncate()


@contextmanager
def bar(label: str) -> Iterator[Progress]:
    """Only on a terminal. It is erased at the end."""
    if not sys.stderr.isatty():
        yield None
        return
    drawn = 0.0

    def draw(done: int, total: int) -> None:
        nonlocal drawn
        if time.monotonic() - drawn >= REDRAW_SECONDS:
            drawn, filled = time.monotonic(), "#" * (BAR_WIDTH * done // total)
            print(
                f"\r{label} [{filled:<{BAR_WIDTH}}] {done / total:4.0%}", end="", file=sys.stderr, flush=True
            )

    try:
        draw(0, 1)
        yield draw
    finally:
        print("\r" + " " * (len(label) + BAR_WIDTH + 8), end="\r", file=sys.stderr, flush=True)
