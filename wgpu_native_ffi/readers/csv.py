"""The reader for CSV and other text tables. cells.py splits the lines, and defines the terms used here.

A sample of the first records decides where the header is and what each column holds, and every later record
must fit. Those decisions follow only from the options, the columns' names, and which cells are text, numbers
or vectors. If the numbers themselves suggest another reading, as a column that counts 1, 2, 3 does, the table
is refused rather than read differently. The message names the option that settles the matter.

A table has either one column for each dimension, or a *packed* column with a whole vector in each cell.
"""

from __future__ import annotations

import re
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from .cells import (
    SAMPLE_RECORDS,
    NumberReader,
    Record,
    allow_any_cell_size,
    is_bracketed_vector,
    is_integer,
    is_missing,
    is_number,
    is_text,
    is_true_of_most,
    is_value,
    is_vector,
    last_third,
    parse_attribute,
    read_records,
    split_vector,
)
from .coordinates import (
    choose_coordinate_columns,
    require_no_id_like_column,
    require_no_numeric_header,
    require_no_totals,
)
from .layout import FileRows, Layout, is_id_name, is_likely_id_name
from .spool import Spool

TYPE_SAMPLE_ROWS = 25  # This many leading rows decide whether a column holds text, numbers or vectors.
MAX_LABEL_VALUES = 4  # A list of up to this many numbers, such as a point or a box, may be a row's id.

# An integer with a leading zero, such as "007". Such a cell may be a code rather than a number.
_ZERO_PADDED_INTEGER = re.compile(r"0\d+")
# A number after another delimiter within an id, such as the "|0" in "a|0.5" or the " 0.1" in "a 0.1".
_VALUE_WITHIN_ID = re.compile(r".([\t;|,]\s*[+-]?\d+|\s[+-]?\d*\.\d+)")
# The end of an id, a comma and the start of a vector, such as the "123,0." in "123,0.5,0.7".
_ID_BEFORE_VALUES = re.compile(r"\d+,-?\d+\.")


class Columns(NamedTuple):
    """The names of a table's columns, and which of them hold the ids and the vectors."""

    names: list[str]
    id_position: int | None
    vector_positions: list[int]  # The packed column alone, or one column for each dimension.
    is_packed: bool


def read(lines: Iterator[str], layout: Layout) -> FileRows:
    """Read a text table, and refuse it if its values suggest another reading."""
    with allow_any_cell_size():
        records, delimiter = read_records(lines, layout)
        first_records = list(islice(records, SAMPLE_RECORDS))
        header, columns, first_line = _detect_structure(first_records, layout, delimiter)
        body = (record for record in chain(first_records, records) if record.line >= first_line)
        rows = _read_body(body, header, columns, layout, delimiter)

    if not columns.is_packed:
        if header is None and layout.header is None:
            require_no_numeric_header(rows)
        # An unnamed column may be only pandas' row numbers, so the real ids could still be among the values.
        has_named_ids = columns.id_position is not None and columns.names[columns.id_position] != ""
        require_no_id_like_column(rows, has_named_ids, layout)
    if layout.id_column is None:
        require_no_totals(rows)
    return rows


def _detect_structure(
    first_records: list[Record], layout: Layout, delimiter: str
) -> tuple[Record | None, Columns, int]:
    """Return the header or None, the columns, and the number of the line on which the rows start."""
    sample = [record for record in first_records if record.cells]
    if not sample:
        raise InputError("it has no vectors.")
    header, rows, width = _split_header_from_rows(sample, layout, delimiter)
    if not rows:
        raise InputError("it has no vectors below its header.")

    if header is not None:
        names = _header_names(header.cells, width, delimiter)
        return header, _choose_columns(names, rows, layout), header.line + 1

    names = [f"column {position + 1}" for position in range(width)]
    columns = _choose_columns(names, rows, layout)
    if layout.delimiter is None and columns.id_position == 0:
        _require_one_delimiter(rows, delimiter)
    return None, columns, rows[0].line


# Finding the header and the first row


def _split_header_from_rows(
    sample: list[Record], layout: Layout, delimiter: str
) -> tuple[Record | None, list[Record], int]:
    """Return the header or None, the rows, and their usual number of cells. Titles above them are dropped."""
    # The records are reversed so that, among equally common widths, the one that comes last wins.
    width_counts = Counter(len(record.cells) for record in reversed(last_third(sample)))
    [(width, _)] = width_counts.most_common(1)
    last_rows_start_with_text = any(is_text(cells[0]) for _, cells in sample[-2:] if _has_values(cells))
    has_ids = width > 1 and (last_rows_start_with_text or layout.id_column is True)

    first_row_position = _find_first_row(sample, width, has_ids, delimiter)
    header_position = _find_header(sample[: first_row_position + 1], width, has_ids, layout, delimiter)
    if header_position is not None:
        return sample[header_position], sample[header_position + 1 :], width

    rows = sample[first_row_position:]
    # A title with numbers in it may have been taken for the first row, with the real header below it.
    if len(rows) > 1 and len(rows[1].cells) == width and not _has_values(rows[1].cells):
        raise InputError(
            f"line {rows[1].line:,} has no numbers. If it is the header, start the title above with #."
        )
    _require_only_titles(sample[:first_row_position], width, has_ids, layout, delimiter)
    return None, rows, width


def _find_first_row(sample: list[Record], width: int, has_ids: bool, delimiter: str) -> int:
    """Return the position of the first record that is wide enough, has values, and is not a comment."""
    for position, (_, cells) in enumerate(sample):
        # In a full row of a table with ids, a leading "#" belongs to the id.
        is_comment = _is_comment(cells) and not (has_ids and len(cells) == width)
        # With spaces as the delimiter, a wider line may be a title of many words.
        has_row_width = len(cells) == width if delimiter == " " else len(cells) >= width
        if has_row_width and _has_values(cells) and not is_comment:
            return position
    last = sample[-1]
    raise InputError(f"it has no line of numbers: line {last.line:,} has {last.cells[-1]!r:.40}.")


def _require_only_titles(
    records: list[Record], width: int, has_ids: bool, layout: Layout, delimiter: str
) -> None:
    """Refuse to skip any of the ``records`` above a table without a header, if it could be a damaged row."""
    for line, cells in records:
        if _is_comment(cells):
            continue
        # A single word could be an id whose values are missing. With header=False, so could any text.
        is_one_word = " " not in delimiter.join(cells).strip()
        may_be_id = has_ids and (layout.header is False or is_one_word)
        if may_be_id or _has_values(cells) or len(cells) == width:
            raise InputError(
                f"line {line:,} may be a title, or a row that lacks values. Start a title with #."
            )


def _find_header(
    records: list[Record], width: int, has_ids: bool, layout: Layout, delimiter: str
) -> int | None:
    """Return the position of the header among ``records``, or None. The last record is the first row.

    In order of preference, the header is a record that has all the columns that the options name, a text
    record as wide as the rows, the supposed first row itself, or a text record of another width.
    """
    names = [_header_names(record.cells, width, delimiter) for record in records]
    wanted_names = set(layout.named_columns)
    if wanted_names:
        for position in reversed(range(len(records))):
            if wanted_names.issubset(names[position]):
                return position
    if layout.header is False:
        return None

    text_positions = [position for position, record in enumerate(records) if not _has_values(record.cells)]
    full_width_positions = [
        position
        for position in text_positions
        if len(names[position]) == width and len(records[position].cells) >= width
    ]
    text_header = _choose_text_header(records, full_width_positions, width)
    first_row = records[-1]
    # With header=True, a line such as "id,400,410" is the header, and any text above it is a title.
    first_row_is_declared_header = layout.header and is_id_name(first_row.cells[0].strip())
    if text_header is not None and not first_row_is_declared_header:
        return text_header

    if layout.header or _is_numeric_header(first_row):
        return len(records) - 1
    if text_positions:
        position = text_positions[-1]
        if _is_header_of_other_width(records[position], first_row, width, has_ids, layout, delimiter):
            return position
    return None


def _choose_text_header(records: list[Record], candidates: list[int], width: int) -> int | None:
    """Choose the header among ``candidates``, the positions of text records as wide as the rows.

    The last one wins, but a comment only if all are comments. Raise if two could equally be the header.
    """
    uncommented = [position for position in candidates if not _is_comment(records[position].cells)]
    if len(uncommented) > 1 and width > 1:
        first_line = records[uncommented[0]].line
        second_line = records[uncommented[1]].line
        raise InputError(
            f"line {second_line:,} has no numbers, so it or line {first_line:,} may be the header. Start a "
            "title with #, or name one of the header's columns in id_column= or column=."
        )
    if uncommented:
        return uncommented[-1]
    return candidates[-1] if candidates else None


def _is_numeric_header(record: Record) -> bool:
    """Tell whether a record with values is plainly a header, such as ",0,1,2" or "id,400,410".

    Raise for other numbers after an empty first cell, as those may be either a header or a row.
    """
    label, *others = (cell.strip() for cell in record.cells)
    # pandas writes ",0,1,2". A header with a label may also count its columns from 1, as in "name,1,2,3".
    counts_from_one = label != "" and others[:1] == ["1"]
    first_number = 1 if counts_from_one else 0
    column_numbers = [str(first_number + position) for position in range(len(others))]
    if is_likely_id_name(label) and len(others) > 1 and others == column_numbers:
        return True
    if label == "id" and all(map(is_integer, others)):
        return True
    if not label and all(map(is_number, others)):
        raise InputError(
            f"line {record.line:,} starts with an empty cell. If it is a header, pass header=True."
        )
    return False


def _is_header_of_other_width(
    record: Record, first_row: Record, width: int, has_ids: bool, layout: Layout, delimiter: str
) -> bool:
    """Tell whether a text record is the header, although it is narrower or wider than the rows."""
    if _is_comment(record.cells):
        return False

    # R's header is one cell short, as it has no name for the column of row names. Those count from 1.
    is_one_short = len(record.cells) == width - 1 and len(record.cells) > 1
    if is_one_short and is_number(first_row.cells[-1]):
        if layout.id_column is None and not has_ids and first_row.cells[0].strip() == "1":
            raise InputError(
                f"line {record.line:,} may be R's header. Pass id_column=True or id_column=False."
            )
        return has_ids or bool(layout.id_column)

    # Records drop their trailing empty cells, so an empty last column makes the rows narrower than the
    # header. With spaces as the delimiter there are no empty cells, and a wider line is a title.
    return len(record.cells) > width and delimiter != " "


def _header_names(cells: list[str], width: int, delimiter: str) -> list[str]:
    """Return the column names in a header's cells, without any comment mark before the first."""
    names = [cell.strip() for cell in cells]
    names[0] = cells[0].lstrip(" #").strip()
    if cells[0] == "#" and delimiter == " ":  # In "# x y z", the mark is a cell of its own.
        return names[1:]
    if len(names) == width - 1:  # R gives no name to the column of its row names.
        return ["", *names]
    return names


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and not is_missing(cells[0])  # A spreadsheet writes errors as #DIV/0!.


def _has_values(cells: list[str]) -> bool:
    """Tell whether a record looks like a row: it has a value, an empty vector, or only missing values."""
    if any(map(is_value, cells)) or "[]" in cells:
        return True
    # The first cell may be an id, unless it is the only cell.
    return is_missing(cells[-1]) and all(map(is_missing, cells[1:]))


# Deciding what each column holds


def _choose_columns(names: list[str], rows: list[Record], layout: Layout) -> Columns:
    """Decide which columns hold the ids and the vectors, from their names and the sampled ``rows``."""
    layout.require_columns_exist(names)
    for name in layout.named_columns:
        if names.count(name) > 1:
            raise InputError(f"it has more than one column {name!r:.60}.")

    samples = [_sample_column(rows, position) for position in range(len(names))]
    id_name = layout.choose_id_column(names)
    id_position = None if id_name is None else names.index(id_name)
    # The candidates are the positions of the columns that may be part of the vectors.
    candidates = [
        position
        for position, name in enumerate(names)
        if position != id_position and name not in layout.non_vector_columns
    ]

    # A table of two columns may be just an id and a vector, and then the vector needs no brackets.
    is_pair = len(names) == 2 and not layout.named_columns
    is_packed_cell = is_vector if is_pair else is_bracketed_vector
    packed_positions = [
        position
        for position in candidates
        if names[position] == layout.column or is_true_of_most(samples[position], is_packed_cell)
    ]

    are_ids_undecided = layout.id_column is None and id_position is None
    first_may_hold_ids = are_ids_undecided and 0 in candidates and 0 not in packed_positions
    if first_may_hold_ids and _is_id_column(names[0], samples[0], is_pair, bool(packed_positions)):
        id_position = 0
    # An unnamed first column labels the rows, so it is no part of the vectors even if it is not the ids.
    if 0 in candidates and (id_position == 0 or not names[0]):
        candidates.remove(0)

    packed_name = layout.choose_vector_column([names[position] for position in packed_positions])
    if packed_name is None:
        coordinates = choose_coordinate_columns(names, candidates, layout)
        return Columns(names, id_position, coordinates, is_packed=False)

    columns = Columns(names, id_position, [names.index(packed_name)], is_packed=True)
    _require_unambiguous_packed_column(columns, samples, candidates, is_pair, layout)
    return columns


def _sample_column(rows: list[Record], position: int) -> list[str]:
    """Return a column's cells in the leading rows. A row that ends before the column gives an empty cell."""
    return [cells[position] if position < len(cells) else "" for _, cells in rows[:TYPE_SAMPLE_ROWS]]


def _is_id_column(name: str, cells: list[str], is_pair: bool, has_packed_column: bool) -> bool:
    """Tell whether the first column holds the ids, where no option and no other column's name has decided."""
    if is_likely_id_name(name):
        return True
    is_text_column = any(map(is_text, cells)) and is_true_of_most(cells, _is_text_or_code)
    # Beside a packed column, text is taken for the ids only if the table has no third column.
    if is_text_column and (is_pair or not has_packed_column):
        return True
    if not has_packed_column and is_true_of_most(cells, _is_zero_padded):
        raise InputError("its first column has leading zeros. Pass id_column=True or id_column=False.")
    return False


def _is_zero_padded(cell: str) -> bool:
    return _ZERO_PADDED_INTEGER.fullmatch(cell) is not None


def _is_text_or_code(cell: str) -> bool:
    """Tell whether a cell is text, or starts with a zero-padded integer as "007" and "01.5" do."""
    return is_text(cell) or _ZERO_PADDED_INTEGER.match(cell) is not None


def _require_unambiguous_packed_column(
    columns: Columns, samples: list[list[str]], candidates: list[int], is_pair: bool, layout: Layout
) -> None:
    """Refuse a packed column if the columns of numbers beside it could be the ids, or the real vectors.

    ``samples`` has each column's leading cells, and ``candidates`` the columns that have no other use.
    """
    [position] = columns.vector_positions
    first_row = [samples[candidate][0] for candidate in candidates]
    numbers = [cell for cell in first_row if is_number(cell)]
    is_settled_by_options = layout.column is not None or (position == 0 and layout.id_column is False)
    if not numbers or is_settled_by_options:
        return

    packed_dim = max(len(split_vector(cell)) for cell in samples[position])
    # In "[3 4],0.5,0.7,0.1", the short list may be the id, and the numbers after it the vector.
    starts_with_short_list = position == 0 and packed_dim <= max(len(numbers), MAX_LABEL_VALUES)
    # In "7,[0.5 0.7]", the lone number may be the id.
    starts_with_lone_number = position > 0 and is_pair
    first_may_hold_ids = starts_with_short_list or starts_with_lone_number
    if first_may_hold_ids and columns.id_position is None and layout.id_column is None:
        raise InputError("its first column may hold ids. Pass id_column=True or id_column=False.")

    # In "a,[7],0.5,1.5", the numbers may be the vector. They must outnumber the packed values to be suspect,
    # or equal them if they are fractions.
    fractions = [cell for cell in numbers if not is_integer(cell)]
    if len(numbers) > packed_dim or len(fractions) >= packed_dim:
        raise InputError(
            f"either its column {columns.names[position]!r:.60} has the vectors, or its columns of numbers "
            "have. Name that one in column= or in skip_columns=."
        )


def _require_one_delimiter(rows: list[Record], delimiter: str) -> None:
    """Refuse rows such as "a|0.5;1;2" or "gi|123,0.5,0.7", where another delimiter may end the id."""
    first_line, first_cells = rows[0]
    ids_contain_values = all(_VALUE_WITHIN_ID.search(cells[0]) for _, cells in rows)
    values_contain_ids = delimiter in ";|" and all(_ID_BEFORE_VALUES.match(cells[-1]) for _, cells in rows)
    if (ids_contain_values and not is_bracketed_vector(first_cells[0])) or values_contain_ids:
        raise InputError(
            f"line {first_line:,} has more than one kind of delimiter, so its id may not be "
            f"{first_cells[0]!r:.40}. Pass the one that follows the id as delimiter=."
        )


# Reading the rows


def _read_body(
    records: Iterator[Record], header: Record | None, columns: Columns, layout: Layout, delimiter: str
) -> FileRows:
    """Read the vectors, ids and attributes from all the records below the header."""
    attribute_positions = {name: columns.names.index(name) for name in layout.attributes}
    # The cells of the attributes and the ids are collected as text, by their column's position.
    kept_cells: dict[int, list[str]] = {position: [] for position in attribute_positions.values()}
    if columns.id_position is not None:
        kept_cells[columns.id_position] = []

    numbers = NumberReader(layout.decimal, delimiter)
    with Spool(np.float64) as spool:
        lines, dim = _collect_rows(records, header, columns, numbers, spool, kept_cells)
        numbers.require_unambiguous_mark()
        matrix = spool.to_matrix(dim)

    # A header such as "a, b" shows that the space after each delimiter is not part of the cell.
    if header is not None and all(cell.startswith(" ") for cell in header.cells[1:]):
        for position, cells in kept_cells.items():
            kept_cells[position] = [cell.removeprefix(" ") for cell in cells]

    ids = None
    if columns.id_position is not None:
        ids = kept_cells[columns.id_position]
        if "" in ids:
            raise InputError(f"line {lines[ids.index('')]:,} has no id.")

    attribute_mark: str | None = numbers.mark or "."
    if columns.is_packed and delimiter != ",":
        # Packed vectors keep their decimal point, whatever mark a spreadsheet gives to its own numbers.
        attribute_mark = layout.decimal
    attributes: dict[str, Any] = {}
    for name, position in attribute_positions.items():
        attribute_numbers = (
            None if name in layout.text_attributes else NumberReader(attribute_mark, delimiter)
        )
        attributes[name] = parse_attribute(name, kept_cells[position], attribute_numbers)

    dimension_names = None
    if header is not None and not columns.is_packed:
        dimension_names = [columns.names[position] for position in columns.vector_positions]
    return FileRows(matrix, ids, lines, dimension_names, attributes)


def _collect_rows(
    records: Iterator[Record],
    header: Record | None,
    columns: Columns,
    numbers: NumberReader,
    spool: Spool,
    kept_cells: dict[int, list[str]],
) -> tuple[Sequence[int], int]:
    """Append each row's vector to ``spool``, and its cells to the lists in ``kept_cells``.

    Return the rows' line numbers and the vectors' dimension.
    """
    # Concatenated files repeat the header, so lines equal to it are skipped. If the header is all numbers,
    # such a line could be a real row, and is kept.
    skipped_header = None
    if header is not None and not all(map(is_number, header.cells)):
        skipped_header = header.cells

    lines = array("q")
    dim = 0
    first_empty_line = None
    for line, cells in records:
        if not cells:
            if first_empty_line is None:
                first_empty_line = line
            continue
        if cells == skipped_header:
            continue
        if first_empty_line is not None and columns.id_position is None:
            raise InputError(
                f"line {first_empty_line:,} has only empty cells. Leaving it out would renumber the later "
                "rows, so fill or delete it."
            )

        vector = _parse_vector(line, cells, columns, numbers)
        if lines and len(vector) != dim:
            raise InputError(f"line {line:,} has {len(vector):,} values, but line {lines[0]:,} has {dim:,}.")
        dim = len(vector)
        spool.append(vector)
        lines.append(line)
        for position, column in kept_cells.items():
            column.append(cells[position] if position < len(cells) else "")
    return lines, dim


def _parse_vector(line: int, cells: list[str], columns: Columns, numbers: NumberReader) -> list[float]:
    """Return the vector in a row's cells. The row may end early, but not before the vector does."""
    if not columns.vector_positions[-1] < len(cells) <= len(columns.names):
        raise InputError(
            f"line {line:,} has {len(cells):,} columns, but the table has {len(columns.names):,}."
        )
    if columns.is_packed:
        return numbers.parse_row(line, split_vector(cells[columns.vector_positions[0]]))

    try:
        return numbers.parse_row(line, [cells[position] for position in columns.vector_positions])
    except InputError as error:
        text_positions = [position for position in columns.vector_positions if is_text(cells[position])]
        if not text_positions:
            raise
        if text_positions[0] == 0:
            advice = "If those are ids, pass id_column=True."
        else:
            name = columns.names[text_positions[0]]
            advice = f"If {name!r:.40} has no values, name it in skip_columns= or attributes=."
        raise InputError(f"{error} {advice}") from None
