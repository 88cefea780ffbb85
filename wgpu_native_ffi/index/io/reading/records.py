"""Cutting a text table's lines into cells, and finding its delimiter."""

from __future__ import annotations

import csv
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice, tee
from typing import Any, NamedTuple

from ....errors import InputError
from .cells import is_bracketed, is_number, is_value, is_vector
from .layout import Layout

SAMPLE_RECORDS = 100  # These decide the layout.
MAX_SAMPLE_LINES = 20_000  # A cell may have many lines, as when NumPy has printed a vector.
MAX_CELL = 2**31 - 1  # Characters
# The first that fits wins, so "1,5;2,5" has two values. No line has a zero byte, so that leaves lines whole.
DELIMITERS = "\0\t;|, "


class Record(NamedTuple):
    """A line's number, and its cells up to the last that is filled."""

    line: int
    cells: list[str]


_limits_lock = threading.Lock()
_limits: list[int] = []  # The csv limit that each running reader has replaced


@contextmanager
def any_cell_size() -> Iterator[None]:
    """One vector may exceed the csv module's limit, which is the process's. The last reader restores it."""
    with _limits_lock:
        _limits.append(csv.field_size_limit(MAX_CELL))
    try:
        yield
    finally:
        with _limits_lock:
            csv.field_size_limit(_limits.pop())


def read(lines: Iterator[str], layout: Layout) -> tuple[Iterator[Record], str]:
    """Return the records and the delimiter. Blank lines are left out, and rows of empty cells are not."""
    first = next(lines, "")
    declared = re.fullmatch(r'"?sep=(.)"?', first.rstrip("\r\n"))  # As Excel writes it
    lines, start = tee(chain(["" if declared else first], lines))
    delimiter = layout.delimiter or (declared[1] if declared else _find_delimiter(start, layout))
    records = _records(lines, delimiter)
    sample = list(islice(records, SAMPLE_RECORDS))
    # A table may have been moved to the right.
    indents = ([*map(bool, cells)].index(True) for _, cells in sample if len(cells) > 1)
    margin = min(indents, default=0)
    rows = chain(sample, records)
    return (
        row if any(row.cells[:margin]) else Record(row.line, row.cells[margin:]) for row in rows
    ), delimiter


def _records(lines: Iterator[str], delimiter: str) -> Iterator[Record]:
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        try:
            cells = _cells(line, (following for _, following in numbered), delimiter)
        except csv.Error as error:
            cause = "a quotation mark is never closed" if "end of data" in str(error) else error
            raise InputError(f"line {number:,} cannot be read: {cause}.") from error
        is_blank = len(cells) < 2 and '"' not in line
        while cells and not cells[-1].strip(" \t\xa0\x1a"):
            cells.pop()
        if cells or not is_blank:
            yield Record(number, cells)


def _cells(line: str, following: Iterator[str], delimiter: str) -> list[str]:
    """Cut a line, and as many of the ``following`` ones as its quoted cells span."""
    plain = line.rstrip("\r\n").split(delimiter)
    if delimiter == " ":
        plain = [cell for cell in plain if cell]
    if '"' not in line:
        return plain
    # Quotation marks may be mere text in a title, and in the ids of a table with tabs or spaces.
    is_title = line.count('"') % 2 == 0 and not any(map(is_value, plain))
    may_be_text = is_title or (delimiter in "\t " and is_value(plain[-1]))
    lines = [line] if may_be_text else chain([line], following)
    try:
        return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter == " ", strict=True))
    except csv.Error:
        if may_be_text:
            return plain
        raise


def _find_delimiter(lines: Iterator[str], layout: Layout) -> str:
    copies = dict(zip(DELIMITERS, tee(islice(lines, MAX_SAMPLE_LINES), len(DELIMITERS)), strict=True))
    return max(DELIMITERS, key=lambda delimiter: _fit(copies[delimiter], delimiter, layout))


def _fit(lines: Iterator[str], delimiter: str, layout: Layout) -> tuple[bool, bool, bool]:
    """Tell whether a delimiter gives a named column, plain rows, and rows with some values."""
    rows: list[list[str]] = []
    try:
        rows.extend(cells for _, cells in islice(_records(lines, delimiter), SAMPLE_RECORDS) if cells)
    except InputError:  # If no other delimiter fits, reading will say what is wrong.
        return False, False, bool(rows) and len(rows[-1]) > 1
    if delimiter == layout.decimal:  # Only quotation marks let a comma be both.
        rows = [cells for cells in rows if delimiter in "".join(cells)]
    later = past_titles(rows)
    return (
        any(cell.strip() in layout.named for cells in rows for cell in cells),
        mostly(later, _is_plain_row),
        mostly(later, lambda cells: len(cells) > 1 and any(map(is_value, cells))),
    )


def _is_plain_row(cells: list[str]) -> bool:
    """Tell whether a row has a vector in brackets, or only values after a first cell that may be an id."""
    if any(map(is_bracketed, cells)):
        return True
    return len(cells) > 1 and (all(map(is_number, cells[1:])) or (len(cells) == 2 and is_vector(cells[1])))


def past_titles(sample: list[Any]) -> list[Any]:
    """Return the last third of a sample, where no title or header is to be expected."""
    return sample[-(len(sample) // 3 or 1) :]


def mostly(items: list[Any], test: Callable[[Any], bool]) -> bool:
    return 2 * sum(map(test, items)) > len(items)
