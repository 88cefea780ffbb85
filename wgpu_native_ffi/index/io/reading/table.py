"""Vectors in CSV and its relatives. The first lines decide the layout, and every later line must fit it.

The layout follows from the options, the columns' names, and which cells are text, numbers or vectors. Beyond
that, values can only cause a refusal, which names the option that settles it.
"""

from __future__ import annotations

import re
from array import array
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from ....errors import InputError
from . import header, records
from .cells import Numbers, is_bracketed, is_number, is_text, is_vector, is_whole, typed, vector_cells
from .coordinates import chosen_coordinates, require_no_ids, require_no_numeric_header, require_no_totals
from .layout import Layout, Vectors, names_ids
from .records import Record, mostly
from .spool import Spool

TYPED_ROWS = 25  # These tell which columns have text, numbers or vectors.
MAX_LABEL_VALUES = 4  # A short list, such as a point or a box, may be a row's id.


class Columns(NamedTuple):
    """The columns' names, and which places hold what. If it ``is_packed``, one cell has a row's values."""

    names: list[str]
    ids: int | None
    values: list[int]
    is_packed: bool


def read(lines: Iterator[str], layout: Layout) -> Vectors:
    with records.any_cell_size():
        rest, delimiter = records.read(lines, layout)
        first = list(islice(rest, records.SAMPLE_RECORDS))
        sample = list(filter(lambda record: record.cells, first))
        if not sample:
            raise InputError("it has no vectors.")
        heading, rows, width = header.split(sample, layout, delimiter)
        if not rows:
            raise InputError("it has no vectors below its header.")
        numbered = [f"column {place + 1}" for place in range(width)]
        names = header.names_in(heading.cells, width, delimiter) if heading else numbered
        columns = _columns(names, rows, layout)
        if heading is None and layout.delimiter is None and columns.ids == 0:
            _require_one_delimiter(rows, delimiter)
        start = heading.line + 1 if heading else rows[0].line
        every = (record for record in chain(first, rest) if record.line >= start)
        found = _read_rows(every, heading, columns, layout, delimiter)
    if not columns.is_packed:
        if heading is None and layout.header is None:
            require_no_numeric_header(found)
        require_no_ids(found, columns.ids is not None and columns.names[columns.ids] != "", layout)
    if layout.id_column is None:
        require_no_totals(found)
    return found


def _columns(names: list[str], rows: list[Record], layout: Layout) -> Columns:
    layout.require_names(names)
    if twice := [name for name in layout.named if names.count(name) > 1]:
        raise InputError(f"it has more than one column {twice[0]!r:.60}.")
    cells = [[(row.cells[place:] or [""])[0] for row in rows[:TYPED_ROWS]] for place in range(len(names))]
    id_name = layout.ids_among(names)
    ids = None if id_name is None else names.index(id_name)
    free = [place for place, name in enumerate(names) if place != ids and name not in layout.set_aside]
    is_pair = len(names) == 2 and not layout.named  # After an id alone, a vector needs no brackets.
    test = is_vector if is_pair else is_bracketed
    packed = [place for place in free if names[place] == layout.column or mostly(cells[place], test)]
    if layout.id_column is None and ids is None and 0 in free and 0 not in packed:
        has_text = any(map(is_text, cells[0])) and mostly(cells[0], _is_text_or_code)
        if names_ids(names[0]) or (has_text and (is_pair or not packed)):
            ids = free.pop(0)
        elif not packed and mostly(cells[0], lambda cell: re.fullmatch(r"0\d+", cell) is not None):
            raise InputError("its first column has leading zeros. Pass id_column=True or id_column=False.")
    free = [place for place in free if place > 0 or names[0]]  # An unnamed first column labels the rows.
    name = layout.vector_column([names[place] for place in packed])
    if name is None:
        return Columns(names, ids, chosen_coordinates(names, free, layout), False)
    place = names.index(name)
    numbers = [cells[other][0] for other in free if is_number(cells[other][0])]
    length = max(len(vector_cells(cell)) for cell in cells[place])
    if numbers and layout.column is None and not (place == 0 and layout.id_column is False):
        may_be_ids = is_pair if place > 0 else length <= max(len(numbers), MAX_LABEL_VALUES)
        if may_be_ids and ids is None and layout.id_column is None:
            raise InputError("its first column may hold ids. Pass id_column=True or id_column=False.")
        if len(numbers) > length or sum(not is_whole(cell) for cell in numbers) >= length:
            raise InputError(
                f"either its column {name!r:.60} has the vectors, or its columns of numbers have. Name that "
                "one in column= or in skip_columns=."
            )
    return Columns(names, ids, [place], True)


def _is_text_or_code(cell: str) -> bool:
    return is_text(cell) or re.match(r"0\d", cell) is not None


def _require_one_delimiter(rows: list[Record], delimiter: str) -> None:
    """Refuse rows such as "a|0.5;1;2" or "gi|123,0.5,0.7", where another delimiter may end the id."""
    ids_have_values = all(re.search(r".([\t;|,]\s*[+-]?\d+|\s[+-]?\d*\.\d+)", cells[0]) for _, cells in rows)
    values_have_ids = delimiter in ";|" and all(re.match(r"\d+,-?\d+\.", cells[-1]) for _, cells in rows)
    if (ids_have_values and not is_bracketed(rows[0].cells[0])) or values_have_ids:
        raise InputError(
            f"line {rows[0].line:,} has more than one kind of delimiter, so its id may not be "
            f"{rows[0].cells[0]!r:.40}. Pass the one that follows the id as delimiter=."
        )


def _read_rows(
    rows: Iterator[Record], heading: Record | None, columns: Columns, layout: Layout, delimiter: str
) -> Vectors:
    names = columns.names
    numbers = Numbers(layout.decimal, delimiter)
    kept = [*map(names.index, layout.attributes), *([] if columns.ids is None else [columns.ids])]
    texts: dict[int, list[str]] = {place: [] for place in kept}
    repeated = heading.cells if heading and not all(map(is_number, heading.cells)) else None
    lines = array("q")
    dim = gap = 0
    with Spool(np.float64) as spool:
        for line, cells in rows:
            if not cells or cells == repeated:  # Files that have been joined repeat the header.
                gap = gap or (0 if cells else line)
                continue
            if gap and columns.ids is None:
                raise InputError(
                    f"line {gap:,} has only empty cells. Leaving it out would renumber the later rows, so "
                    "fill or delete it."
                )
            values = _row_values(line, cells, columns, numbers)
            if lines and len(values) != dim:
                raise InputError(
                    f"line {line:,} has {len(values):,} values, but line {lines[0]:,} has {dim:,}."
                )
            dim = len(values)
            spool.append(values)
            lines.append(line)
            for place, column in texts.items():
                column.append(cells[place] if place < len(cells) else "")
        numbers.require_sure()
        matrix = spool.rows(dim)
    if heading and all(cell.startswith(" ") for cell in heading.cells[1:]):  # As in "a, b"
        texts = {place: [cell.removeprefix(" ") for cell in column] for place, column in texts.items()}
    ids = None if columns.ids is None else texts[columns.ids]
    if ids and "" in ids:
        raise InputError(f"line {lines[ids.index('')]:,} has no id.")
    # Vectors in one cell keep their decimal point, whatever mark a spreadsheet gives its own numbers.
    mark = layout.decimal if columns.is_packed and delimiter != "," else numbers.mark or "."
    attributes = {}
    for name in layout.attributes:
        own_numbers = None if name in layout.text_attributes else Numbers(mark, delimiter)
        attributes[name] = typed(name, texts[names.index(name)], own_numbers)
    value_names = [names[place] for place in columns.values] if heading and not columns.is_packed else None
    return Vectors(matrix, ids, lines, value_names, attributes)


def _row_values(line: int, cells: list[str], columns: Columns, numbers: Numbers) -> list[float]:
    if not columns.values[-1] < len(cells) <= len(columns.names):
        raise InputError(
            f"line {line:,} has {len(cells):,} columns, but the table has {len(columns.names):,}."
        )
    if columns.is_packed:
        return numbers.row(line, vector_cells(cells[columns.values[0]]))
    try:
        return numbers.row(line, [cells[place] for place in columns.values])
    except InputError as error:
        place = next((i for i in columns.values if is_text(cells[i])), None)
        if place is None:
            raise
        advice = f"If {columns.names[place]!r:.40} has no values, name it in skip_columns= or attributes=."
        raise InputError(f"{error} {advice if place else 'If those are ids, pass id_column=True.'}") from None
