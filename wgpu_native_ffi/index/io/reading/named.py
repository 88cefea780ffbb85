"""Tables whose columns are chosen by name, or that have each vector in one cell among others."""

from __future__ import annotations

import re
from collections import Counter
from itertools import chain
from typing import Any

import numpy as np

from ....errors import InputError
from .brackets import Role, is_bracketed, role_before, unpacked
from .heading import names_ids, require_only_values
from .layout import Layout, Vectors
from .numbers import Numbers, is_number
from .records import SAMPLE_LINES, Record, Records
from .spool import Spool

# No leading zeros or plus signs, which a postcode or a phone number has
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_FLOAT = re.compile(r"-?(0|[1-9][0-9]*)\.[0-9]+([eE][+-]?[0-9]+)?|-?[1-9]e[+-][0-9]+")
_AMOUNT = re.compile(r"\s*[$€£]?-?(0|[1-9][0-9]{0,17})([.,\s][0-9]{3}){0,5}([.,][0-9]{1,17})?\s?[%€]?\s*")
_BOOLEANS = {"true": True, "false": False}


def read(table: Records, layout: Layout, doubts: list[str]) -> Vectors:
    """``doubts`` gets what the user should hear."""
    header, rows = _split(table.sample, layout)
    names = [cell.strip() for cell in header] or [f"column {i + 1}" for i in range(_usual_width(rows))]
    cells = [own + [""] * (len(names) - len(own)) for _, own in rows]
    column, id_name, places = _chosen(names, cells, layout)
    if column is not None and not layout.named:
        _require_no_lost_row(table.sample[: len(table.sample) - len(rows)], header, places[0])
    reader = _Rows(names, places, column is not None, Numbers(layout.decimal, table.delimiter))
    texts: dict[str, list[str]] = {name: [] for name in (*layout.attributes, id_name) if name is not None}
    with Spool(np.float64) as spool:
        reader.read(chain(rows, table.rest), header, texts, spool)
        values = spool.rows(reader.dim)
    if id_name is None:
        table.require_no_gap(table.sample[len(table.sample) - len(rows) - bool(header)][0], reader.lines[-1])
    if header[1:] and all(cell.startswith(" ") for cell in header[1:]):  # The delimiter is such as ", ".
        texts = {name: [cell.removeprefix(" ") for cell in own] for name, own in texts.items()}
    attributes = {name: _typed(texts[name], reader.numbers.mark) for name in layout.attributes}
    for name, own in attributes.items():
        sample = [each for each in own[:SAMPLE_LINES] if isinstance(each, str)]
        amounts = [*filter(_AMOUNT.fullmatch, sample)]
        if 2 * len(amounts) > len(sample) and not any(re.match("0[0-9]", each) for each in sample):
            doubts.append(f"{name!r:.60} is kept as text, since not all of it is plain numbers.")
    ids, columns = None if id_name is None else texts[id_name], [names[i] for i in places]
    return Vectors(
        values, ids, reader.lines if ids else (), None if column is not None else columns, attributes
    )


def _chosen(
    names: list[str], rows: list[list[str]], layout: Layout
) -> tuple[str | None, str | None, list[int]]:
    """The column of whole vectors, that of the ids, and the places of the values."""
    layout.require_names(names)
    if twice := [name for name in layout.named if names.count(name) > 1]:
        raise InputError(f"it has more than one column {twice[0]!r:.60}.")
    id_name, column = layout.ids_among(names), layout.column
    free = [i for i, name in enumerate(names) if name not in (id_name, *layout.named)]
    if column is None:
        packed = [i for i in free if 2 * sum(is_bracketed(row[i]) for row in rows) > len(rows)]
        column = layout.vector_column([names[i] for i in packed])
        if column is not None:
            _require_sure_column(column, names.index(column), free, rows, layout, id_name)
    is_first_free = id_name is None and layout.id_column is None and 0 in free and names[0] != column
    if is_first_free and (names_ids(names[0]) or not (column or is_number(rows[0][0]))):
        id_name = names[free.pop(0)]
    if column is not None:
        return column, id_name, [names.index(column)]
    # A first column without a name has the rows' names or numbers.
    places = [i for i in free if i or names[i]]
    if not isinstance(layout.id_column, bool):
        require_only_values(names, places, rows[0])
    return None, id_name, places


def _require_sure_column(
    name: str, place: int, free: list[int], rows: list[list[str]], layout: Layout, id_name: str | None
) -> None:
    """The values may be in the other columns: if they are as many, or if it comes first and may hold ids."""
    numbers = [rows[0][i] for i in free if is_number(rows[0][i])]
    fractions, role = sum("." in each for each in numbers), role_before(rows[0][place], len(numbers))
    if place == 0 and layout.id_column is False and role is not Role.ID:
        return
    is_before_values = fractions > 1 or 0 < len(numbers) == len(free) - 1
    may_be_ids = place == 0 and layout.id_column is None and id_name is None and role is not Role.VECTOR
    if fractions >= max(len(unpacked(row[place])) for row in rows):
        advice = "Name that one in column= or in skip_columns=."
    elif may_be_ids and is_before_values:
        advice = "If it has ids, pass id_column=True, and otherwise id_column=False."
    else:
        return
    raise InputError(
        f"either its column {name!r:.60} has the vectors, or its columns of numbers have. {advice}"
    )


def _require_no_lost_row(above: list[Record], header: list[str], place: int) -> None:
    """The last line above the rows may be one that lacks its vector."""
    if above and "".join(header[place : place + 1]).strip() in ("", "[]"):
        raise InputError(
            f"line {above[-1][0]:,} has no vector, nor a name above the vectors. Fill or delete it, or if it "
            "is a header, pass column=."
        )


def _split(sample: list[Record], layout: Layout) -> tuple[list[str], list[Record]]:
    """The header, if any, and the rows. Titles may come first."""
    if layout.named:
        found = [sum(name in map(str.strip, cells) for name in layout.named) for _, cells in sample]
        widest = max(len(cells) for _, cells in sample)
        start = 1 + (
            found.index(max(found)) if any(found) else [len(cells) for _, cells in sample].index(widest)
        )
    else:
        start = next(i for i, (_, cells) in enumerate(sample) if any(map(is_bracketed, cells)))
        # The first line that is wide enough is the header, so that a later one without a vector is refused.
        width = len(sample[start][1])
        start = next((i + 1 for i in range(start) if len(sample[i][1]) >= width), start)
    if start == len(sample):
        raise InputError("it has no vectors below its header.")
    header, rows = sample[start - 1][1] if start else [], sample[start:]
    if not layout.named and (layout.header is False or len(header) < _usual_width(rows)):
        return [], rows
    return [""] * (len(header) == _usual_width(rows) - 1) + header, rows  # R gives its row names no header.


def _usual_width(rows: list[Record]) -> int:
    return Counter(len(cells) for _, cells in rows).most_common(1)[0][0]


class _Rows:
    def __init__(self, names: list[str], places: list[int], is_packed: bool, numbers: Numbers) -> None:
        self._names, self._places, self._is_packed, self.numbers = names, places, is_packed, numbers
        self.lines: list[int] = []
        self.dim = 0

    def read(self, records: Any, header: list[str], texts: dict[str, list[str]], spool: Spool) -> None:
        kept = [(self._names.index(name), column) for name, column in texts.items()]
        for line, cells in records:
            if cells != header:  # Files that have been joined repeat it.
                cells += [""] * (len(self._names) - len(cells))
                spool.append(self._values(line, cells))
                self.lines.append(line)
                for place, column in kept:
                    column.append(cells[place])
        self.numbers.require_sure()

    def _values(self, line: int, cells: list[str]) -> list[float]:
        if len(cells) > len(self._names):
            raise InputError(
                f"line {line:,} has {len(cells):,} columns, but the table has {len(self._names):,}."
            )
        own = [cells[i] for i in self._places]
        if not (self.lines or self._is_packed):
            for place in (i for i in self._places if cells[i].strip() and not is_number(cells[i])):
                raise no_number(line, cells[place], self._names[place])
        values = self.numbers.row(line, unpacked(own[0]) if self._is_packed else own)
        if self.lines and len(values) != self.dim:
            raise InputError(
                f"line {line:,} has {len(values):,} values, but line {self.lines[0]:,} has {self.dim:,}."
            )
        self.dim = len(values)
        return values


def no_number(line: int, cell: str, name: str) -> InputError:
    return InputError(
        f"line {line:,} has {cell!r:.40} in the column {name!r:.40}, which is not a plain number. If that "
        "column has no values, name it in skip_columns= or attributes=."
    )


def _typed(texts: list[str], decimal: str | None) -> list[Any]:
    """Integers, floats or booleans if all are plainly so, or else the text as it is. Empty is missing."""
    marks = str.maketrans(",.", ".,") if decimal == "," else {}
    plain = {each: each.strip().translate(marks) for each in {*texts} - {""}}
    convert: Any = None
    if all(map(_INTEGER.fullmatch, plain.values())):
        convert = int
    elif all(
        _FLOAT.fullmatch(each) or (_INTEGER.fullmatch(each) and len(each) < 16) for each in plain.values()
    ):
        convert = float
    elif all(each.lower() in _BOOLEANS for each in plain.values()):
        plain, convert = {text: each.lower() for text, each in plain.items()}, _BOOLEANS.get
    values = {text: convert(each) if convert else text for text, each in plain.items()}
    return [*map(values.get, texts)]
