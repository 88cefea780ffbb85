"""Checks the labels of data frames' rows and columns.

The package matches rows and columns by position, whereas pandas matches them by label. If the labels show
that the two would disagree, the arguments are refused, instead of giving wrong results silently.
"""

from __future__ import annotations

import re
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError

# A name for each dimension, or None if the dimensions have none.
ColumnNames: TypeAlias = tuple[str, ...] | None


class NamedRows(np.ndarray[Any, Any]):
    """An array of a table's values that remembers the names of its columns.

    Selections of rows and copies keep the names. Any other indexing, and arithmetic, give a plain array.
    """

    column_names: Sequence[str] = ()

    def __getitem__(self, key: Any) -> Any:
        selects_rows = self.ndim == 2 and not isinstance(key, tuple) and np.ndim(key) < 2
        names = self.column_names if selects_rows else None
        return with_column_names(self.view(np.ndarray)[key], names)

    def astype(self, *arguments: Any, **options: Any) -> Any:
        return with_column_names(super().astype(*arguments, **options), self.column_names)

    def copy(self, order: Any = "C") -> Any:
        return with_column_names(super().copy(order), self.column_names)

    def __array_wrap__(self, array: Any, *_: Any) -> Any:
        """Give the result of a ufunc as a plain array, or as a scalar if it has no axes."""
        return array.view(np.ndarray)[()]


def with_column_names(values: NDArray[Any], names: Sequence[str] | None) -> NDArray[Any]:
    """Return a view of ``values`` that carries the column ``names``, or ``values`` if there are none."""
    if not names:
        return values
    named = values.view(NamedRows)
    named.column_names = names
    return named


def column_names(vectors: Any) -> ColumnNames:
    """Return the names of the dimensions of a pandas, polars or Arrow table, or of one row from pandas.

    Return None for anything else, and for a table with a single column.
    """
    # Look at the class, because a pandas object has an attribute for each of its labels.
    vectors_type = type(vectors)
    if hasattr(vectors_type, "column_names"):  # It is an Arrow table, or NamedRows.
        labels = vectors.column_names
    elif hasattr(vectors_type, "columns"):  # It is a pandas or polars data frame.
        labels = vectors.columns
    elif hasattr(vectors_type, "iloc") and len(vectors) and np.ndim(vectors.iloc[0]) == 0:
        labels = vectors.index  # A pandas Series of numbers is one vector.
    else:
        return None
    return tuple(map(str, labels)) if len(labels) > 1 else None


def require_same_columns(name: str, columns: ColumnNames, known_columns: ColumnNames) -> None:
    """Refuse ``columns`` if one of their names is at another position in ``known_columns``.

    Case is ignored, and names that ``known_columns`` lacks are allowed. ``name`` is the argument's name.
    """
    if columns is None or known_columns is None or columns == known_columns:
        return
    # Numbering may start at 0 or at 1, so x1, x2, x3 is in the same order as x0, x1, x2.
    if _are_numbered(columns) and _are_numbered(known_columns):
        return

    known_labels = {label.casefold() for label in known_columns}
    for label, expected in zip(columns, known_columns, strict=False):
        if label.casefold() != expected.casefold() and label.casefold() in known_labels:
            raise InputError(
                f"{name} has its columns in another order than the other vectors: {label!r:.60} is where "
                f"they have {expected!r:.60}. Order them as {reprlib.repr(list(known_columns))}."
            )


def _are_numbered(names: tuple[str, ...]) -> bool:
    """Return whether the names end in ascending numbers, as x0, x1, x2 do."""
    numbers = []
    for name in names:
        match = re.search(r"(?<!\d)\d{1,18}$", name)
        if not match:
            return False
        numbers.append(int(match[0]))
    return numbers == sorted(set(numbers))


def _row_labels(value: Any) -> Any:
    """Return the row labels of a pandas Series or DataFrame, or None for any other value."""
    return value.index.to_flat_index() if hasattr(type(value), "iloc") else None


def _are_default_labels(labels: Any) -> bool:
    """Return whether the labels are 0, 1, 2 and so on, which pandas gives to rows that have no others."""
    return np.array_equal(labels, np.arange(len(labels)))


def require_same_rows(ids: NDArray[Any] | None, given_ids: Any, vectors: Any, attributes: Any) -> None:
    """Refuse pandas arguments whose row labels are the ``ids``, or each other's labels, in another order.

    ``given_ids``, ``vectors`` and ``attributes`` are as the user passed them. ``ids`` is the array that was
    read from ``given_ids``.
    """
    id_labels = _row_labels(given_ids)
    arguments = (given_ids, vectors, *_columns_within(attributes))
    all_labels = [labels for labels in map(_row_labels, arguments) if labels is not None]

    for labels in all_labels:
        # Two kinds of labels are not taken for ids: default ones, which are only positions, and those that
        # equal the row labels of ``given_ids``, which show that the rows already line up with the ids.
        may_be_ids = not (_are_default_labels(labels) or labels.equals(id_labels))
        contradicts_others = _is_reordered(labels, all_labels[0])
        if contradicts_others or (ids is not None and may_be_ids and _is_reordered(labels, ids)):
            raise InputError(
                "The arguments' pandas labels name the same rows in different orders. To match rows by "
                "label, reorder them with .loc. To match them by position, use .reset_index(drop=True)."
            )


def _columns_within(attributes: Any) -> list[Any]:
    """Return the values of a dict of columns and of any dicts in it, or else just ``attributes``."""
    if not isinstance(attributes, Mapping):
        return [attributes]
    return [column for value in attributes.values() for column in _columns_within(value)]


def _is_reordered(labels: Any, others: Any) -> bool:
    """Return whether ``labels`` names the same rows as ``others``, but at other positions."""
    if len(labels) != len(others) or np.array_equal(labels, others):
        return False
    is_shared = labels.isin(others)
    is_misplaced = is_shared & (np.asarray(labels, object) != np.asarray(others, object))
    # Unrelated numbers can overlap by chance, so they count only if all are shared. One string is enough.
    return bool(is_misplaced.any() and (is_shared.all() or labels.dtype.kind == "O"))


def require_mask_in_order(mask: Any, ids: NDArray[Any]) -> None:
    """Refuse a pandas mask unless its labels are the ``ids``, or ascending numbers that cannot be ids."""
    labels = _row_labels(mask)
    if labels is None or np.array_equal(labels, ids):
        return

    is_id = labels.isin(ids)
    # Default labels often overlap with the ids by chance, so they count as ids only if all of them are.
    may_be_ids = is_id.all() if _are_default_labels(labels) else is_id.any()
    are_ascending_numbers = labels.dtype.kind in "iu" and labels.is_monotonic_increasing
    if may_be_ids or not are_ascending_numbers:
        raise InputError(
            "allow is a pandas mask whose labels are not in the order of index.ids. If its labels are ids, "
            "pass mask.index[mask]. If it goes by position, pass mask.to_numpy()."
        )
