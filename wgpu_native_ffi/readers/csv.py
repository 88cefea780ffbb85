"""Vectors in CSV and its relatives. The first lines decide the layout, and every later line must fit it.

The layout follows from the options, the columns' names, and which cells are text, numbers or vectors. Beyond
that, values can only cause a refusal, which names the option that settles it.
"""

from __future__ import annotations

import re
from array import array
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from .cells import (
    SAMPLE_RECORDS,
    NumberReader,
    Record,
    any_cell_size,
    is_bracketed,
    is_missing,
    is_number,
    is_text,
    is_value,
    is_vector,
    is_whole,
    mostly,
    past_titles,
    read_records,
    typed,
    vector_cells,
)
from .coordinates import chosen_coordinates, require_no_ids, require_no_numeric_header, require_no_totals
from .layout import FileRows, Layout, names_ids
from .spool import Spool

TYPED_ROWS = 25  # These tell which columns have text, numbers or vectors.
MAX_LABEL_VALUES = 4  # A short list, such as a point or a box, may be a row's id.


class Columns(NamedTuple):
    """The columns' names, and which places hold what. If it ``is_packed``, one cell has a row's values."""

    names: list[str]
    ids: int | None
    values: list[int]
    is_packed: bool


def read(lines: Iterator[str], layout: Layout) -> FileRows:
    with any_cell_size():
        rest, delimiter = read_records(lines, layout)
        first = list(islice(rest, SAMPLE_RECORDS))
        sample = list(filter(lambda record: record.cells, first))
        if not sample:
            raise InputError("it has no vectors.")
        heading, rows, width = split(sample, layout, delimiter)
        if not rows:
            raise InputError("it has no vectors below its header.")
        numbered = [f"column {place + 1}" for place in range(width)]
        names = names_in(heading.cells, width, delimiter) if heading else numbered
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
) -> FileRows:
    names = columns.names
    numbers = NumberReader(layout.decimal, delimiter)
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
        own_numbers = None if name in layout.text_attributes else NumberReader(mark, delimiter)
        attributes[name] = typed(name, texts[names.index(name)], own_numbers)
    value_names = [names[place] for place in columns.values] if heading and not columns.is_packed else None
    return FileRows(matrix, ids, lines, value_names, attributes)


def _row_values(line: int, cells: list[str], columns: Columns, numbers: NumberReader) -> list[float]:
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


def split(sample: list[Record], layout: Layout, delimiter: str) -> tuple[Record | None, list[Record], int]:
    """Return the header if there is one, the rows, and their usual width. What is above both is a title."""
    width = Counter(len(cells) for _, cells in reversed(past_titles(sample))).most_common(1)[0][0]
    ends_with_ids = any(is_text(cells[0]) for _, cells in sample[-2:] if _has_values(cells))
    has_ids = width > 1 and (ends_with_ids or layout.id_column is True)
    for first_row, (_, cells) in enumerate(sample):  # noqa: B007
        is_comment = _is_comment(cells) and not (has_ids and len(cells) == width)
        is_wide = len(cells) == width if delimiter == " " else len(cells) >= width
        if is_wide and _has_values(cells) and not is_comment:
            break
    else:
        raise InputError(f"it has no line of numbers: line {sample[-1].line:,} has {cells[-1]!r:.40}.")
    place = _find_header(sample[: first_row + 1], width, has_ids, layout, delimiter)
    if place is not None:
        return sample[place], sample[place + 1 :], width
    for line, cells in sample[first_row + 1 : first_row + 2]:
        if len(cells) == width and not _has_values(cells):
            raise InputError(
                f"line {line:,} has no numbers. If it is the header, start the title above with #."
            )
    for line, cells in sample[:first_row]:
        # Without a header, only words that could not be an id are sure to be a title.
        may_be_id = has_ids and (layout.header is False or " " not in delimiter.join(cells).strip())
        if not _is_comment(cells) and (may_be_id or _has_values(cells) or len(cells) == width):
            raise InputError(
                f"line {line:,} may be a title, or a row that lacks values. Start a title with #."
            )
    return None, sample[first_row:], width


def names_in(cells: list[str], width: int, delimiter: str) -> list[str]:
    """Return a header's names, without a comment's mark. R gives the column of its row names none."""
    names = [cells[0].lstrip(" #").strip(), *(cell.strip() for cell in cells[1:])]
    if cells[0] == "#" and delimiter == " ":
        return names[1:]
    return ["", *names] if len(names) == width - 1 else names


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and not is_missing(cells[0])  # A spreadsheet writes errors as #DIV/0!.


def _has_values(cells: list[str]) -> bool:
    return (
        any(map(is_value, cells))
        or "[]" in cells
        or (is_missing(cells[-1]) and all(map(is_missing, cells[1:])))
    )


def _find_header(
    start: list[Record], width: int, has_ids: bool, layout: Layout, delimiter: str
) -> int | None:
    """Look among the records up to the first that has values."""
    names = [names_in(cells, width, delimiter) for _, cells in start]
    if named := [place for place, own in enumerate(names) if layout.named and {*layout.named} <= {*own}]:
        return named[-1]
    if layout.header is False:
        return None
    texts = [place for place, (_, cells) in enumerate(start) if not _has_values(cells)]
    full = [place for place in texts if len(start[place].cells) >= len(names[place]) == width]
    plain = [start[place].line for place in full if not _is_comment(start[place].cells)]
    if len(plain) > 1 and width > 1:
        raise InputError(
            f"line {plain[1]:,} has no numbers, so it or line {plain[0]:,} may be the header. Start a title "
            "with #, or name one of the header's columns in id_column= or column=."
        )
    label, *row = (cell.strip() for cell in start[-1].cells)
    if full and not (layout.header and names_ids(label, surely=True)):
        return max(full, key=lambda place: (start[place].line in plain, place))
    first = int(bool(label) and row[:1] == ["1"])  # pandas numbers its columns from 0, and people from 1.
    numbers_columns = len(row) > 1 and row == [str(first + place) for place in range(len(row))]
    if layout.header or (names_ids(label) and numbers_columns) or (label == "id" and all(map(is_whole, row))):
        return len(start) - 1
    if not label and all(map(is_number, row)):
        raise InputError(
            f"line {start[-1].line:,} starts with an empty cell. If it is a header, pass header=True."
        )
    line, cells = start[texts[-1] if texts else -1]
    if not texts or _is_comment(cells):
        return None
    if len(cells) == width - 1 > 1 and is_number(row[-1]):  # It may be R's.
        if layout.id_column is None and not has_ids and label == "1":
            raise InputError(f"line {line:,} may be R's header. Pass id_column=True or id_column=False.")
        return texts[-1] if has_ids or layout.id_column else None
    return texts[-1] if len(cells) > width and delimiter != " " else None  # The last column may be empty.
