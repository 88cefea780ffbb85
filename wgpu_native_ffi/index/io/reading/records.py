"""Cutting lines into cells, by whichever delimiter fits the first of them."""

from __future__ import annotations

import csv
import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from typing import NamedTuple, TypeAlias

from ....errors import InputError
from .brackets import Role, is_bracketed, role_before, unpacked
from .layout import Layout
from .numbers import is_number

SAMPLE_LINES, MAX_CELL_LINES, MAX_CELL = 100, 10_000, 2**31 - 1
WHOLE_LINES = "\x1f"  # As a delimiter, it leaves a line in one cell.
DELIMITERS = "\t;|, "  # Of those that fit equally well, the first wins: "1,5;2,5" has two values.
_GROUPED_DIGITS = re.compile(r"[+-]?\d{1,3}([ ,.]\d{3})+([.,]\d+)?")

Record: TypeAlias = tuple[int, list[str]]  # A line's number and its cells


class Records(NamedTuple):
    """If ``is_packed``, each line had an id and then one cell with all its values, which has been cut too.

    Otherwise a table that ``has_vector_cells`` is for named.py. ``gaps`` gets the lines that have only empty
    cells, as they pass.
    """

    sample: list[Record]
    rest: Iterator[Record]
    delimiter: str
    is_packed: bool
    has_vector_cells: bool
    gaps: list[int]

    def require_no_gap(self, first: int, last: int) -> None:
        """For rows that go by their numbers."""
        if (line := next((each for each in self.gaps if first < each < last), None)) is not None:
            raise InputError(
                f"line {line:,} has only empty cells. Leaving it out would change the later rows' numbers, "
                "so fill or delete it."
            )


_limits_lock, _limits = threading.Lock(), list[int]()  # The csv limit that each running reader replaced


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


def read(lines: Iterator[str], layout: Layout) -> Records:
    first, delimiter, decimal = _first_lines(lines), layout.delimiter, layout.decimal
    is_named, has_cells = bool(layout.named), partial(_has_cells, first, layout)
    if first and (said := re.fullmatch(r'"?sep=(.)"?', first[0].rstrip("\r\n"))):  # As Excel has it
        delimiter, first[0] = delimiter or said[1], "\n"
    # Only quotation marks let a comma be both.
    allowed = DELIMITERS.replace(",", "") if decimal == "," and '"' not in "".join(first) else DELIMITERS
    marks, gaps = delimiter or allowed.strip(" "), list[int]()
    # Where cells hold text, tabs are quoted as commas are, and a cell may have several lines.
    may_span = "\t" in marks and _is_quoted_tsv(first) and (is_named or has_cells("\t", True, 3))
    packed = None if is_named or may_span else next((each for each in marks if _is_packed(first, each)), None)
    with_cells = next(
        (each for each in marks + WHOLE_LINES if not packed and has_cells(each, may_span)), None
    )
    fit = partial(_evenness, may_span=may_span) if is_named else _fit
    delimiter = packed or with_cells or delimiter or max(allowed, key=lambda each: fit(first, each))
    records = _records(chain(first, lines), delimiter, gaps, may_span)
    if packed:
        records = (
            (line, [*cells[:-1], *unpacked(cells[-1])] if cells[1:] else cells) for line, cells in records
        )
    return Records(*_without_margin(records), delimiter, bool(packed), bool(with_cells), gaps)


def _first_lines(lines: Iterator[str]) -> list[str]:
    """NumPy prints a vector on many lines, so it goes on until one cell in quotation marks has ended."""
    first = list(islice(lines, SAMPLE_LINES))
    if "".join(first).count('"') % 2:
        for line in islice(lines, MAX_CELL_LINES):
            first.append(line)
            if line.count('"') % 2:
                break
    return first


def _records(lines: Iterable[str], delimiter: str, gaps: list[int], may_span: bool) -> Iterator[Record]:
    """Less blank lines, and the empty cells at a line's end."""
    cut = _unquoted if delimiter == " " or (delimiter == "\t" and not may_span) else _quoted
    for line, cells in cut(_with_plain_titles(iter(lines), delimiter), delimiter):
        has_cells = (len(cells) > 1 or cells == [""]) and delimiter != " "  # One empty cell is written "".
        while cells and not cells[-1].strip(" \t\xa0\x1a"):
            cells.pop()
        if cells:
            yield line, cells
        elif has_cells:
            gaps.append(line)


def _with_plain_titles(lines: Iterator[str], delimiter: str) -> Iterator[str]:
    """Above the table, quotation marks need not follow its rules."""
    for line in lines:
        if delimiter in line or line.count('"') % 2 or line.startswith('"[') or line.rstrip() == '""':
            yield line
            break
        yield line.replace('"', "")
    yield from lines


def _quoted(lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter == " ", strict=True), 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        cause = "a quotation mark is never closed" if "end of data" in str(error) else error
        raise InputError(f"line {line:,} cannot be read: {cause}.") from error


def _unquoted(lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    """Such files often have quotation marks as mere text. They quote only on a line where they pair up."""
    for number, line in enumerate(lines, 1):
        try:
            yield number, next(_quoted([line], delimiter))[1]
        except InputError:
            cells = line.rstrip("\r\n").split(delimiter)
            yield number, [*filter(None, cells)] if delimiter == " " else cells


def _is_quoted_tsv(lines: list[str]) -> bool:
    try:
        return any([cells[1:] for _, cells in _quoted(lines, "\t")])
    except InputError:
        return False


def _cut(lines: list[str], delimiter: str, may_span: bool = False) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(InputError):  # If this delimiter wins, reading will say what is wrong.
        rows.extend(cells for _, cells in _records(lines, delimiter, [], may_span))
    return rows


def _fit(lines: list[str], delimiter: str) -> int:
    """How many lines the delimiter cuts into several cells that are mostly numbers."""
    rows = [cells[1:] for cells in _cut(lines, delimiter) if cells[1:]]
    fitting = sum(2 * sum(map(is_number, values)) >= len(values) for values in rows)
    # If nothing fits, it is one column, and commas are likelier than tabs to have gone wrong.
    return 2 * fitting + (delimiter == "," and not fitting)


def _evenness(lines: list[str], delimiter: str, may_span: bool) -> int:
    """How many lines it cuts into the same count of several cells, which need not be numbers."""
    widths = Counter(len(cells) for cells in _cut(lines, delimiter, may_span) if cells[1:])
    return 2 * max(widths.values(), default=0) * (1 + (delimiter != " ")) + (delimiter == "," and not widths)


def _has_cells(lines: list[str], layout: Layout, delimiter: str, may_span: bool, min_width: int = 1) -> bool:
    """Have most of the later lines a vector in brackets?"""
    rows = _cut(lines, delimiter, may_span)
    is_id_elsewhere = layout.id_column is None and any(layout.ids_among(cells[1:]) for cells in rows)
    roles = (Role.VECTOR, Role.EITHER) if is_id_elsewhere or layout.id_column is False else (Role.VECTOR,)
    del rows[: len(rows) // 2]
    return 2 * sum(len(cells) >= min_width and _has_vector(cells, roles) for cells in rows) > len(rows)


def _has_vector(cells: list[str], roles: tuple[Role, ...]) -> bool:
    """Before columns of numbers, the first cell counts only in one of these ``roles``."""
    if len(cells) > 1 and all(map(is_number, cells[1:])):
        return role_before(cells[0], len(cells) - 1) in roles
    return any(map(is_bracketed, cells))


def _is_packed(lines: list[str], delimiter: str) -> bool:
    rows = [cells for cells in _cut(lines, delimiter) if re.search(r"[\d\]]\s*$", cells[-1])]
    packed = sum(
        len(cells) == 2 and _are_id_and_vector(cells[0], cells[1].strip(), delimiter) for cells in rows
    )
    return 2 * packed > len(rows)


def _are_id_and_vector(name: str, cell: str, delimiter: str) -> bool:
    values = unpacked(cell)
    if not name or is_number(cell) or _GROUPED_DIGITS.fullmatch(cell) or not all(map(is_number, values)):
        return False
    if cell.startswith("[") or delimiter == "\t":
        return True
    # A comma may be a decimal mark or stand between thousands, as in "1,5 2 3" and "0.5 1,234.5 6".
    return "." in cell and not _GROUPED_DIGITS.fullmatch(re.split(r"\s", name)[-1] + delimiter + values[0])


def _without_margin(records: Iterator[Record]) -> tuple[list[Record], Iterator[Record]]:
    """The first records and the rest. A table may have been moved to the right."""
    sample = list(islice(records, SAMPLE_LINES))
    if not sample:
        raise InputError("it has no vectors.")
    later = sample[len(sample) // 2 :]
    margin = min(next((i for i, cell in enumerate(cells) if cell.strip()), 0) for _, cells in later)
    if not margin:
        return sample, records
    rest = ((line, cells if "".join(cells[:margin]) else cells[margin:]) for line, cells in records)
    return [(line, cells[margin:] or cells) for line, cells in sample], rest
