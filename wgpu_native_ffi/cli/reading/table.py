"""Vectors in CSV and its relatives. The first lines decide the layout, and every later line must fit it."""

from __future__ import annotations

import csv
import re
import warnings
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from .lines import opened
from .numbers import Numbers, is_number

SAMPLE_LINES = 100
DELIMITERS = "\t;|, "  # Of those that fit equally well, the first wins: "1,5;2,5" has two values.
_SURE_ID_NAME = re.compile(r"(?i:(.*[ _-])?ids?)|.*[a-z]I[dD]")
_ID_NAME = re.compile(rf"|{_SURE_ID_NAME.pattern}|(?i:key|name|label|word|index|unnamed: 0)")
_MISSING = re.compile(r" *(na|n/a|#n/a|null|none) *", re.IGNORECASE)

_TOTAL = re.compile(r"(grand )?total:?|sum:?", re.IGNORECASE)

Record: TypeAlias = tuple[int, list[str]]  # A line's number and its cells


class Layout(NamedTuple):
    """What the user has said of a text file. None is to be found out."""

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    id_column: bool | None = None


class Vectors(NamedTuple):
    values: NDArray[Any]
    ids: list[str] | None = None
    columns: list[str] | None = None


def names_ids(cell: str) -> bool:
    return bool(_ID_NAME.fullmatch(cell.strip(' #"')))


def read(path: str, layout: Layout) -> Vectors:
    with opened(path, layout.encoding) as file:
        sample = list(islice(file, SAMPLE_LINES))
        delimiter = layout.delimiter
        if sample and (said := re.fullmatch(r'"?sep=(.)"?', sample[0].rstrip("\r\n"))):  # As Excel has it
            delimiter, sample[0] = delimiter or said[1], "\n"
        delimiter = delimiter or max(DELIMITERS, key=lambda each: _fit(sample, each))
        return _vectors(_records(chain(sample, file), delimiter), Numbers(layout.decimal, delimiter), layout)


def _records(lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    """Less blank lines, and the empty cells at a line's end."""
    for line, cells in _unquoted(lines, delimiter) if delimiter in " \t" else _quoted(lines, delimiter):
        while cells and not cells[-1].strip(" \t\xa0\x1a"):
            cells.pop()
        if cells:
            yield line, cells


def _quoted(lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter == " ", strict=True)
    try:
        yield from ((reader.line_num, cells) for cells in reader)
    except csv.Error as error:
        raise InputError(f"line {reader.line_num:,} cannot be read: {error}.") from error


def _unquoted(lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    """Such files often have quotation marks as mere text. They quote only on a line where they pair up."""
    for number, line in enumerate(lines, 1):
        try:
            yield number, next(_quoted([line], delimiter))[1]
        except InputError:
            cells = line.rstrip("\r\n").split(delimiter)
            yield number, [*filter(None, cells)] if delimiter == " " else cells


def _fit(sample: list[str], delimiter: str) -> int:
    """How many lines the delimiter cuts into several cells that are mostly numbers."""
    rows: list[list[str]] = []
    with suppress(InputError):  # If this delimiter wins, reading will say what is wrong.
        rows.extend(cells for _, cells in _records(sample, delimiter) if len(cells) > 1)
    fitting = sum(2 * sum(map(is_number, cells[1:])) >= len(cells) - 1 for cells in rows)
    # If nothing fits, it is one column, and commas are likelier than tabs to have gone wrong.
    return 2 * fitting + (delimiter == "," and not fitting)


def _vectors(records: Iterator[Record], numbers: Numbers, layout: Layout) -> Vectors:
    sample = list(islice(records, SAMPLE_LINES))
    if not sample:
        raise InputError("it has no vectors.")
    # A table may have been moved to the right.
    margin = min(
        next(i for i, cell in enumerate(cells) if cell.strip()) for _, cells in sample[len(sample) // 2 :]
    )
    if margin:
        sample = [(line, cells[margin:] or cells) for line, cells in sample]
        records = ((line, cells if "".join(cells[:margin]) else cells[margin:]) for line, cells in records)
    start = _first_row(sample, layout.header)
    header, sample = sample[start - 1][1] if start else None, sample[start:]
    if not sample:
        raise InputError("it has no line of numbers.")
    (first_line, first), names = sample[0], _names(header or [], len(sample[0][1]))
    has_ids = _has_ids(names, sample) if layout.id_column is None else layout.id_column
    if len(first) <= has_ids:
        raise InputError(f"line {first_line:,} has an id and no values.")

    values, ids = array("d"), []
    for line, cells in chain(sample, records):
        if cells == header:  # Files that have been joined repeat it.
            continue
        if len(cells) != len(first):
            raise InputError(
                f"line {line:,} has {len(cells):,} columns, but line {first_line:,} has {len(first):,}."
            )
        if has_ids:
            ids.append(cells[0])
        elif len(cells) > 1 and cells[0].strip() and not is_number(cells[0]):
            raise InputError(
                f"line {line:,} starts with {cells[0]!r:.40}. If those are ids, pass --id-column."
            )
        values.fromlist(numbers.row(line, cells[has_ids:]))
    numbers.require_sure()
    rows = np.frombuffer(values).reshape(-1, len(first) - has_ids)
    if (
        len(ids) > 2
        and _TOTAL.fullmatch(ids[-1].strip())
        and np.allclose(rows[:-1].sum(axis=0), rows[-1], 1e-3)
    ):
        warnings.warn(f"Line {line:,} is left out, as it holds the totals of the others.", stacklevel=1)
        rows, ids = rows[:-1], ids[:-1]
    return Vectors(rows, ids if has_ids else None, names[has_ids:])


def _names(header: list[str], width: int) -> list[str]:
    """One for each column, or none if the line is only a title."""
    names = [
        cell.strip(" #") for cell in (header[1:] if header[:1] == ["#"] and len(header) > width else header)
    ]
    if len(names) == width - 1 > 1:  # R gives the ids' column no name.
        return ["", *names]
    if len(names) > width > 1:
        warnings.warn(
            f"The header has {len(names):,} names, but the rows have {width:,} columns.", stacklevel=1
        )
    return names if len(names) == width else []


def _has_ids(names: list[str], sample: list[Record]) -> bool:
    if misplaced := next((name for name in names[1:] if _SURE_ID_NAME.fullmatch(name)), None):
        raise InputError(
            f"its column {misplaced!r} would be read as values. Only the first can have ids: move it "
            "there, or to accept this, pass --id-column or --no-id-column."
        )
    is_text = 2 * sum(is_number(cells[0]) for _, cells in sample) < len(sample)
    return len(sample[0][1]) > 1 and (is_text or any(map(names_ids, names[:1])))


def _first_row(sample: list[Record], has_header: bool | None) -> int:
    """Where the data starts. A line with some numbers may hold a typo, unless a header follows it."""
    width, start = Counter(len(cells) for _, cells in reversed(sample)).most_common(1)[0][0], 0
    headers: list[int] = []
    for i, (line, cells) in enumerate(sample):
        numeric = [is_number(cell) or bool(_MISSING.fullmatch(cell)) for cell in cells]
        if len(cells) == width and all(numeric[width > 1 :]):
            break
        is_wide = len(cells) >= max(width - 1, 2)
        if not any(numeric) and (is_wide or not headers):
            start, headers = i + 1, headers + [line] * is_wide
    if len(headers) > 1 and start < len(sample):
        warnings.warn(
            f"Line {headers[-1]:,} has no numbers, and is taken as part of the header.", stacklevel=1
        )
    if start == len(sample) or has_header is False:
        return start
    line, cells = sample[start][0], [cell.strip() for cell in sample[start][1]]
    counted = [str(i) for i in range(len(cells))]
    if start and len(sample[start - 1][1]) == len(cells) and not (has_header and cells == counted):
        return start
    # Columns are often numbered, by pandas from 0.
    is_numbered = len(cells) > 2 and cells[1:] in (counted[:-1], counted[1:]) and not is_number(cells[0])
    if has_header or (is_numbered and names_ids(cells[0])):
        return start + 1
    are_whole = all(cell.strip().isdecimal() for _, later in sample[start:] for cell in later[1:])
    if (cells == counted and len(cells) > 2) or (is_numbered and len(cells) > 3 and not are_whole):
        raise InputError(
            f"line {line:,} counts up, so it may name the columns. Pass --header or --no-header; for "
            "queries, --query-header or --no-query-header."
        )
    return start
