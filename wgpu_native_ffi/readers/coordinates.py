"""Checks that a table's numbers really are vectors, and not ids, a header or totals.

A *coordinate* column holds one dimension of the vectors. The checks are heuristics, so they never change how
a table is read. They only refuse it, with an error that names the option which settles the doubt.
"""

from __future__ import annotations

import re
from collections import Counter
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from .layout import FileRows, Layout, format_names, is_id_name, is_likely_id_name

# A name that pandas gives to a saved index, such as "Unnamed: 0.1", or that of a product code, such as "SKU".
_INDEX_OR_CODE_NAME = re.compile(r"Unnamed: 0(\.\d+)?|index|level_0|(?i:sku|isbn|ean|upc)")
# A number within a column's name, such as the "12" in "emb_12" or the "400.5" in "400.5 nm".
_NUMBER_IN_NAME = re.compile(r"\d[\d.,]*")
# The label of a spreadsheet's last row, such as "Total", "grand totals" or "Mean:".
_TOTALS_LABEL = re.compile(r"\s*((grand )?totals?|sum|mean|average):?\s*", re.IGNORECASE)

_ACCEPT_ADVICE = "To read it as values, pass column='*'."

SAMPLE_ROWS = 100  # The checks for ids and for a header look only at this many leading rows.
MIN_PATTERN_ROWS = 4  # Fewer rows may count up, or add up to the next row, by chance.
MIN_LABELLED_TOTAL_ROWS = 2  # This many rows are enough if the row after them has a label such as "Total".
MIN_DISTINCT_ROWS = 10  # Fewer rows may have distinct whole numbers in some column by chance.

# Numbers are on another scale than the vectors if they are at least `MIN_OUTSIZED_VALUE`, and at least
# `MIN_OUTSIZED_RATIO` times the largest magnitude among the other values.
MIN_OUTSIZED_VALUE = 100
MIN_OUTSIZED_RATIO = 10
MIN_YEAR = 1000  # Consecutive numbers that start here or later may be years.

TOTALS_RELATIVE_TOLERANCE = 1e-3  # A spreadsheet may have rounded its totals.
LABELLED_TOTALS_ABSOLUTE_TOLERANCE = 0.005  # Labelled totals may also have been rounded to two decimals.


def choose_coordinate_columns(names: list[str], candidates: list[int], layout: Layout) -> list[int]:
    """Return the positions of the columns that each hold one dimension.

    ``names`` has all the table's columns, and ``candidates`` the positions of those that have no other use.
    The ``column`` option is a pattern that selects among them. Without it, all must look like coordinates.
    """
    pattern = layout.column or "*"
    positions = [position for position in candidates if fnmatchcase(names[position], pattern)]
    if not positions:
        raise InputError(f"it has no column left for the vectors. It has {format_names(names)}.")
    if layout.column is None:
        _require_coordinate_names([names[position] for position in positions], layout)
    return positions


def _require_coordinate_names(names: list[str], layout: Layout) -> None:
    """Refuse a column that is named like ids, or that is outside the largest family of numbered columns.

    A family is the names that differ only in their numbers. So "size" is refused beside "emb_0" and "emb_1".
    """
    families = {name: _NUMBER_IN_NAME.sub("*", name) for name in names}
    family_sizes = Counter(families.values())
    largest_size = max(family_sizes.values())
    for name, family in families.items():
        may_be_ids = layout.id_column is not False and (
            _INDEX_OR_CODE_NAME.fullmatch(name) or is_id_name(name)
        )
        if may_be_ids or family_sizes[family] < largest_size:
            raise InputError(
                f"its column {name!r:.60} may not be one of the values. Name it in id_column=, or in "
                f"skip_columns= or attributes=. {_ACCEPT_ADVICE}"
            )


def require_no_id_like_column(rows: FileRows, has_ids: bool, layout: Layout) -> None:
    """Refuse a coordinate column that numbers the rows or, unless the table ``has_ids``, looks like ids."""
    sample = np.asarray(rows.values[:SAMPLE_ROWS], np.float64)
    if layout.id_column is False or layout.column is not None or sample.shape[1] == 1:
        return

    is_whole_column = (sample == sample.round()).all(axis=0)
    has_fractions = not is_whole_column.all()
    for position in np.flatnonzero(is_whole_column).tolist():
        column = sample[:, position]
        name = rows.columns[position] if rows.columns else ""

        counts_rows = len(sample) >= MIN_PATTERN_ROWS and column[0] in (0, 1) and (np.diff(column) == 1).all()
        is_distinct = len(np.unique(column)) == len(sample)
        # Only the first column can be outsized, as any other is among those that it is compared with.
        is_outsized = _is_outsized(column, others=sample[:, 1:])
        has_enough_rows = len(sample) >= _min_rows_to_suspect_ids(position, name)
        looks_like_ids = has_enough_rows and ((is_distinct and has_fractions) or is_outsized)

        if counts_rows or (looks_like_ids and not has_ids):
            if name:
                problem = f"its column {name!r:.60} may hold ids. Name it in id_column= or skip_columns=."
            else:
                problem = f"its column {position + 1} may hold ids. For the first, pass id_column=True."
            raise InputError(f"{problem} {_ACCEPT_ADVICE}")


def _min_rows_to_suspect_ids(position: int, name: str) -> int:
    """Return how many rows it takes to suspect a column of holding ids.

    Ids mostly come first, and have a name of more than one letter. Such a column needs the fewest rows.
    """
    if position > 0:
        return MIN_DISTINCT_ROWS
    return 2 if len(name) > 1 else 3


def _is_outsized(numbers: NDArray[Any], others: NDArray[Any]) -> bool:
    """Tell whether all the ``numbers`` are large, and far larger than any of the ``others``."""
    return bool(numbers.min() >= max(MIN_OUTSIZED_VALUE, MIN_OUTSIZED_RATIO * np.abs(others).max()))


def require_no_numeric_header(rows: FileRows) -> None:
    """Refuse a first row that may be a header made of numbers, such as dimensions, years or wavelengths."""
    first = rows.values[0]
    steps = np.diff(first)
    is_consecutive = (steps == 1).all()
    is_sorted = (steps > 0).all() or (steps < 0).all()
    is_unlike_others = _is_unlike_other_rows(first, rows.values[1:SAMPLE_ROWS], is_consecutive)

    # In a header, the cell that has been read as the first id would be the name of the column of ids.
    label = rows.ids[0] if rows.ids else None
    has_id_label = label is not None and is_id_name(label)
    has_likely_id_label = label is not None and label.isalpha() and is_likely_id_name(label)

    counts_dimensions_or_years = is_consecutive and (first[0] == 0 or first[0] >= MIN_YEAR)
    may_be_axis = is_sorted and (is_unlike_others or has_likely_id_label)
    if has_id_label or (len(first) > 1 and (counts_dimensions_or_years or may_be_axis)):
        raise InputError(f"line {rows.lines[0]:,} may name the columns. Pass header=True or header=False.")


def _is_unlike_other_rows(first: NDArray[Any], others: NDArray[Any], is_consecutive: bool) -> bool:
    """Tell whether the first row is far larger than the others, or is the only one without fractions."""
    if len(others) == 0:
        return False
    if _is_outsized(first, others):
        return True
    is_only_whole_row = not (first % 1).any() and (others % 1).any(axis=1).all()
    # In a tiny table a row may be whole by chance, so there it must also count up.
    is_tiny = len(others) <= 2 and len(first) <= 2
    return bool(is_only_whole_row and (is_consecutive or not is_tiny))


def require_no_totals(rows: FileRows) -> None:
    """Refuse a last row that is the sum of the others, or their mean if it has a label such as "Mean"."""
    others = rows.values[:-1]
    last = rows.values[-1]
    is_labelled = bool(rows.ids and _TOTALS_LABEL.fullmatch(rows.ids[-1]))
    min_rows = MIN_LABELLED_TOTAL_ROWS if is_labelled else MIN_PATTERN_ROWS
    if len(others) < min_rows or not last.any():
        return

    sums = others.sum(axis=0)
    if is_labelled:
        possible_totals = [sums, sums / len(others)]
        absolute_tolerance = LABELLED_TOTALS_ABSOLUTE_TOLERANCE
    else:
        possible_totals = [sums]
        absolute_tolerance = 0
    for totals in possible_totals:
        if np.allclose(totals, last, rtol=TOTALS_RELATIVE_TOLERANCE, atol=absolute_tolerance):
            raise InputError(
                f"line {rows.lines[-1]:,} may hold the totals of the other rows. Delete it, or to keep it "
                f"as a row, pass id_column={rows.ids is not None}."
            )
