"""Print a command's results on stdout, and its progress on stderr."""

from __future__ import annotations

import csv
import io
import itertools
import json
import math
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import numpy as np

from .._util.progress import Progress

FORMATS = ("table", "csv", "jsonl")
BAR_WIDTH = 30  # The progress bar has this many characters between its brackets.
REDRAW_SECONDS = 0.1  # The progress bar is redrawn at most once in this time.

# This matches each place in a cell where a spreadsheet would start a formula. An apostrophe is put there.
_FORMULA_START = re.compile(
    r"(^|[;,\t\r\n])"  # The cell's start, or a character at which the spreadsheet might split the cell,
    r"(?=[\s\"]*"  # followed, after any spaces and quotes,
    r"(?:[=@]|[+-](?![\d.]+$).))",  # by = or @, or by a sign and something other than a plain number.
    re.DOTALL,
)
# This matches a sign that could start a formula within a JSON list of strings, and what comes before it.
_FORMULA_SIGN_IN_LIST = re.compile(r'([;,][\s"]*)([=@+-])')


def print_rows(output_format: str, column_names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print ``rows`` in UTF-8, in one of the `FORMATS`."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    if output_format == "jsonl":
        _print_json_lines(column_names, rows)
    else:
        delimiter = "," if output_format == "csv" else "\t"
        _print_delimited(column_names, rows, delimiter)


def _print_json_lines(column_names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    for row in rows:
        record = dict(zip(column_names, map(_as_json_value, row), strict=True))
        print(json.dumps(record, ensure_ascii=False))


def _as_json_value(value: Any) -> Any:
    """Convert a value to one that JSON has. A datetime and an infinity, which it lacks, become text."""
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, float | np.floating):
        # Going through str gives a float32's shortest digits, not the longer ones of the equal float64.
        return float(str(value)) if math.isfinite(value) else str(value)
    return value


def _format_cell(value: Any) -> str:
    """Return the text of a cell in CSV, in which nothing can run as a formula."""
    if isinstance(value, str):
        return _FORMULA_START.sub(r"\1'", value)
    if value is None:
        return ""
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, list):
        # An apostrophe would spoil the JSON. JSON's own escape hides the sign just as well.
        text = json.dumps(value, ensure_ascii=False)
        return _FORMULA_SIGN_IN_LIST.sub(lambda match: f"{match[1]}\\u{ord(match[2]):04x}", text)
    return str(value)


def _print_delimited(column_names: Sequence[str], rows: Iterable[Sequence[Any]], delimiter: str) -> None:
    """Print a header and the rows as CSV, escaping any text that a spreadsheet would run as a formula."""
    # The csv module quotes a cell for a line break only if that character is in its line terminator. So it
    # gets a terminator with both characters, which is cut off again before the line is printed.
    line = io.StringIO()
    writer = csv.writer(line, delimiter=delimiter, lineterminator="\r\n")
    for row in itertools.chain([column_names], rows):
        writer.writerow(map(_format_cell, row))
        print(line.getvalue().removesuffix("\r\n"))
        line.seek(0)
        line.truncate()


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    """Yield a ``progress`` callback that draws a bar on stderr, and erase the bar at the end.

    Yield None if stderr is not a terminal.
    """
    if not sys.stderr.isatty():
        yield None
        return
    last_drawn_at = 0.0

    def draw(done: int, total: int) -> None:
        nonlocal last_drawn_at
        if time.monotonic() - last_drawn_at < REDRAW_SECONDS:
            return
        last_drawn_at = time.monotonic()
        filled = "#" * (BAR_WIDTH * done // total)
        print(f"\r{label} [{filled:<{BAR_WIDTH}}] {done / total:4.0%}", end="", file=sys.stderr, flush=True)

    line_width = len(label) + BAR_WIDTH + len(" [] 100%")
    try:
        draw(0, 1)
        yield draw
    finally:
        print("\r" + " " * line_width, end="\r", file=sys.stderr, flush=True)
