"""Vectors in CSV and its relatives. The first lines decide the layout, and every later line must fit it."""

from __future__ import annotations

import re
import warnings
from array import array
from collections.abc import Iterator
from itertools import chain

import numpy as np

from ....errors import InputError
from . import named, records
from .brackets import Role, role_before
from .heading import Heading
from .layout import Layout, Vectors
from .numbers import Numbers, is_number
from .spool import Spool

_TOTAL = re.compile(r"(grand )?total:?|sum:?", re.IGNORECASE)
MIN_COUNTING_ROWS = 4  # Fewer may count up by chance.


def read(path: str, lines: Iterator[str], layout: Layout) -> Vectors:
    with records.any_cell_size():
        table = records.read(lines, layout)
        if layout.named or table.has_vector_cells:
            found = named.read(table, layout, doubts := list[str]())
        else:
            heading, has_ids = Heading(table.sample, layout.header), layout.id_column
            if has_ids is None:
                has_ids = table.is_packed or heading.has_ids(layout.delimiter is not None)
            with Spool(np.float64) as spool:
                found = _vectors(
                    heading, table, Numbers(layout.decimal, table.delimiter), bool(has_ids), spool
                )
            doubts = heading.doubts + _bracketed_ids(table, layout)
    if _ends_in_totals(found):
        doubts.append(f"Line {found.id_lines[-1]:,} is left out, as it holds the totals of the others.")
        kept = {name: column[:-1] for name, column in (found.attributes or {}).items()}
        found = Vectors(found.values[:-1], (found.ids or [])[:-1], found.id_lines[:-1], found.columns, kept)
    if not isinstance(layout.id_column, bool) and not any("may be ids" in each for each in doubts):
        doubts += _counting_columns(found)
    for doubt in doubts:
        warnings.warn(f"{path}: {doubt}", stacklevel=1)
    return found


def _bracketed_ids(table: records.Records, layout: Layout) -> list[str]:
    roles = (role_before(cells[0], len(cells) - 1) for _, cells in table.sample if cells[1:])
    if layout.id_column is not None or table.is_packed or all(each is Role.ID for each in roles):
        return []
    options = "id_column=False" + ' and delimiter=" "' * (table.delimiter == " " and not layout.delimiter)
    return [
        f"The numbers in brackets are read as ids. Pass {options} if they are the vectors, and otherwise "
        "id_column=True."
    ]


def _ends_in_totals(found: Vectors) -> bool:
    rows, ids = found.values, found.ids or ()
    return (
        len(ids) > 2
        and bool(_TOTAL.fullmatch(ids[-1].strip()))
        and np.allclose(rows[:-1].sum(0), rows[-1], 1e-3)
    )


def _counting_columns(found: Vectors) -> list[str]:
    count, dim = found.values.shape
    if count < MIN_COUNTING_ROWS or dim == 1:
        return []
    first = found.values[:MIN_COUNTING_ROWS]
    suspects = np.flatnonzero(np.isin(first[0], (0, 1)) & (np.diff(first, axis=0) == 1).all(axis=0))
    return [
        f"Its values' column {repr(found.columns[i])[:60] if found.columns else i + 1} counts the rows. If "
        "it is no coordinate, name it in id_column= or skip_columns=, or for the first pass id_column=True."
        for i in suspects[:3].tolist()
        if (np.diff(found.values[:, i]) == 1).all()
    ]


def _vectors(
    heading: Heading, table: records.Records, numbers: Numbers, has_ids: bool, spool: Spool
) -> Vectors:
    usual_line, usual = next((row for row in heading.rows if len(row[1]) == heading.width), heading.rows[0])
    if len(usual) <= has_ids:
        raise InputError(f"line {usual_line:,} has an id and no values.")
    for name, cell in zip(heading.columns(has_ids)[1:], usual[has_ids + 1 :], strict=False):
        if cell.strip() and not is_number(cell):
            raise named.no_number(usual_line, cell, name)
    ids, id_lines, last = [], array("q"), 0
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
                f"line {line:,} starts with {cells[0]!r:.40}. If those are ids, pass id_column=True."
            )
        spool.append(numbers.row(last := line, cells[has_ids:]))
    numbers.require_sure()
    rows = spool.rows(len(usual) - has_ids)
    if not has_ids:
        table.require_no_gap(heading.first_line, last)
    return Vectors(rows, ids if has_ids else None, id_lines, heading.columns(has_ids))
