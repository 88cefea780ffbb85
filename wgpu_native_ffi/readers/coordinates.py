"""Refusing the columns and rows of a table that may not be values at all. Each error names an option."""

from __future__ import annotations

import re
from collections import Counter
from fnmatch import fnmatchcase

import numpy as np

from ..errors import InputError
from .layout import FileRows, Layout, listed, names_ids

_NOT_VALUES = re.compile(r"Unnamed: 0(\.\d+)?|index|level_0|(?i:sku|isbn|ean|upc)")  # Ids' and pandas' names
_TOTAL = re.compile(r"\s*((grand )?totals?|sum|mean|average):?\s*", re.IGNORECASE)
_ACCEPT = "To read it as values, pass column='*'."
SAMPLE_ROWS = 100
MIN_TELLING_ROWS = 4  # Fewer may count up, or add up to the next, by chance.
MIN_DISTINCT_ROWS = 10  # Fewer may have distinct whole numbers in some column by chance.


def chosen_coordinates(names: list[str], free: list[int], layout: Layout) -> list[int]:
    """Return the places of the values, among those that no option has set aside."""
    places = [place for place in free if fnmatchcase(names[place], layout.column or "*")]
    if not places:
        raise InputError(f"it has no column left for the vectors. It has {listed(names)}.")
    stems = {names[place]: re.sub(r"\d[\d.,]*", "*", names[place]) for place in places}
    sizes = Counter(stems.values())  # Of the families of numbered columns, such as emb_*
    largest = max(sizes.values())
    for name, stem in stems.items() if layout.column is None else ():
        is_id = layout.id_column is not False and (_NOT_VALUES.fullmatch(name) or names_ids(name, True))
        if is_id or sizes[stem] < largest:
            raise InputError(
                f"its column {name!r:.60} may not be one of the values. Name it in id_column=, or in "
                f"skip_columns= or attributes=. {_ACCEPT}"
            )
    return places


def require_no_ids(found: FileRows, has_ids: bool, layout: Layout) -> None:
    """Refuse a column of values that counts the rows or, in a table without ids, looks like them."""
    rows = np.asarray(found.values[:SAMPLE_ROWS], np.float64)
    if layout.id_column is False or layout.column is not None or rows.shape[1] == 1:
        return
    are_whole = (rows == rows.round()).all(axis=0)
    for place in np.flatnonzero(are_whole).tolist():
        column = rows[:, place]
        name = found.columns[place] if found.columns else ""
        counts = len(rows) >= MIN_TELLING_ROWS and column[0] in (0, 1) and (np.diff(column) == 1).all()
        # Ids mostly come first, and have a name of more than one letter.
        enough_rows = MIN_DISTINCT_ROWS if place > 0 else 2 if len(name) > 1 else 3
        are_distinct = len(np.unique(column)) == len(rows) and not are_whole.all()
        is_largest = column.min() >= max(100, 10 * np.abs(rows[:, 1:]).max())
        if counts or (not has_ids and len(rows) >= enough_rows and (are_distinct or is_largest)):
            advice = (
                "Name it in id_column= or skip_columns=." if name else "For the first, pass id_column=True."
            )
            raise InputError(f"its column {name or place + 1!r:.60} may hold ids. {advice} {_ACCEPT}")


def require_no_numeric_header(found: FileRows) -> None:
    """Refuse a first row that counts from 0, or is sorted and unlike the others, as wavelengths are."""
    first, others = found.values[0], found.values[1:SAMPLE_ROWS]
    steps = np.diff(first)
    is_unlike = len(others) > 0 and first.min() >= max(100, 10 * np.abs(others).max())
    if len(others) and not (first % 1).any() and (others % 1).any(axis=1).all():
        is_unlike |= len(others) > 2 or len(first) > 2 or (steps == 1).all()
    counts = (first[0] == 0 or first[0] >= 1000) and (steps == 1).all()  # As dimensions and years do
    label = found.ids[0] if found.ids else "?"
    is_sorted = (steps > 0).all() or (steps < 0).all()
    if (len(steps) and (counts or (is_sorted and (is_unlike or (label.isalpha() and names_ids(label)))))) or (
        found.ids and names_ids(found.ids[0], True)
    ):
        raise InputError(f"line {found.lines[0]:,} may name the columns. Pass header=True or header=False.")


def require_no_totals(found: FileRows) -> None:
    """Refuse a last row that adds up the others."""
    others, last = found.values[:-1], found.values[-1]
    is_labelled = bool(found.ids and _TOTAL.fullmatch(found.ids[-1]))
    if len(others) < (2 if is_labelled else MIN_TELLING_ROWS) or not last.any():
        return
    sums = others.sum(axis=0)
    for totals in (sums, sums / len(others)) if is_labelled else (sums,):
        if np.allclose(totals, last, 1e-3, 0.005 if is_labelled else 0):  # A spreadsheet may round them.
            raise InputError(
                f"line {found.lines[-1]:,} may hold the totals of the other rows. Delete it, or to keep it "
                f"as a row, pass id_column={found.ids is not None}."
            )
