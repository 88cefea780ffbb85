"""Vectors in CSV and its relatives. The first lines decide the layout, and every later line must fit it."""

from __future__ import annotations

import re
import warnings
from array import array
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from . import records
from .heading import Heading
from .lines import opened
from .numbers import Numbers, is_number

_TOTAL = re.compile(r"(grand )?total:?|sum:?", re.IGNORECASE)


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
    id_lines: Sequence[int] = ()
    columns: list[str] | None = None


def read(path: str, layout: Layout) -> Vectors:
    with opened(path, layout.encoding) as lines:
        table = records.read(lines, layout.delimiter, layout.decimal)
        heading, has_ids = Heading(table.sample, layout.header), layout.id_column
        if has_ids is None:
            has_ids = table.is_packed or heading.has_ids(layout.delimiter is not None)
        found = _vectors(heading, table, Numbers(layout.decimal, table.delimiter), has_ids)
    for doubt in heading.doubts:
        warnings.warn(f"{path}: {doubt}", stacklevel=1)
    return found


def _vectors(heading: Heading, table: records.Records, numbers: Numbers, has_ids: bool) -> Vectors:
    usual_line, usual = next((row for row in heading.rows if len(row[1]) == heading.width), heading.rows[0])
    if len(usual) <= has_ids:
        raise InputError(f"line {usual_line:,} has an id and no values.")
    values, ids, id_lines = array("d"), [], array("q")
    for line, cells in chain(heading.rows, table.rest):
        if cells == heading.header:  # Files that have been joined repeat it.
            continue
        if len(cells) != len(usual):
            raise InputError(
                f"line {line:,} has {len(cells):,} columns, but line {usual_line:,} has {len(usual):,}."
            )
        if has_ids:
            ids.append(cells[0])
            id_lines.append(line)
        elif len(cells) > 1 and cells[0].strip() and not is_number(cells[0]):
            raise InputError(
                f"line {line:,} starts with {cells[0]!r:.40}. If those are ids, pass --id-column."
            )
        values.fromlist(numbers.row(line, cells[has_ids:]))
    numbers.require_sure()
    rows = np.frombuffer(values).reshape(-1, len(usual) - has_ids)
    if len(ids) > 2 and _TOTAL.fullmatch(ids[-1].strip()) and np.allclose(rows[:-1].sum(0), rows[-1], 1e-3):
        heading.doubts.append(f"Line {id_lines.pop():,} is left out, as it holds the totals of the others.")
        rows, ids = rows[:-1], ids[:-1]
    return Vectors(rows, ids if has_ids else None, id_lines, heading.columns(has_ids))
