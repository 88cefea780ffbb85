"""Telling a text table's titles and header from its rows."""

from __future__ import annotations

from collections import Counter

from ....errors import InputError
from .cells import is_missing, is_number, is_text, is_value, is_whole
from .layout import Layout, names_ids
from .records import Record, past_titles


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
