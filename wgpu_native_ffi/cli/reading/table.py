"""Vectors in CSV and its relatives. The first lines decide the layout, and every later line must fit it."""

from __future__ import annotations

import csv
import re
import warnings
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from .lines import opened
from .numbers import Numbers, is_number

SAMPLE_LINES = 100
DELIMITERS = "\t;|, "  # Of those that fit equally well, the first wins: "1,5;2,5" has two values.
_ID_NAME = re.compile(r"|(.*[ _-])?ids?|key|name|label|word|index|unnamed: 0", re.IGNORECASE)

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
    spaced = delimiter == " "
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced)
    try:
        for cells in reader:
            while cells and not cells[-1].strip(" \t\xa0\x1a"):
                cells.pop()
            if cells:
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"line {reader.line_num:,} cannot be read: {error}.") from error


def _fit(sample: list[str], delimiter: str) -> int:
    """How many lines the delimiter cuts into several cells that are mostly numbers."""
    try:
        rows = [cells for _, cells in _records(sample, delimiter) if len(cells) > 1]
    except InputError:
        return 0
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
    (first_line, first), has_ids = sample[0], layout.id_column
    if has_ids is None:
        is_named = header is not None and len(header) == len(first) and names_ids(header[0])
        has_ids = len(first) > 1 and (
            is_named or 2 * sum(is_number(cells[0]) for _, cells in sample) < len(sample)
        )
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
    columns = header and [name.strip() for name in header[-rows.shape[1] :]]
    return Vectors(rows, ids if has_ids else None, columns)


def _first_row(sample: list[Record], has_header: bool | None) -> int:
    """Where the data starts. A line with some numbers may hold a typo, unless a header follows it."""
    width, start = Counter(len(cells) for _, cells in reversed(sample)).most_common(1)[0][0], 0
    headers: list[int] = []
    for i, (line, cells) in enumerate(sample):
        numeric = [is_number(cell) for cell in cells]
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
    # pandas numbers its columns.
    line, cells = sample[start][0], [cell.strip() for cell in sample[start][1]]
    counted = [str(i) for i in range(len(cells))]
    if start and len(sample[start - 1][1]) >= width - 1 > 0:
        return start
    if has_header or (len(cells) > 2 and cells[1:] == counted[:-1] and names_ids(cells[0])):
        return start + (not start or width > 1)
    if cells == counted and len(cells) > 2:
        raise InputError(
            f"line {line:,} counts from 0, so it may name the columns. Pass --header or --no-header."
        )
    return start
