"""The labels of data frames. Rows and columns go by position, so labels in another order are refused."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError

Names: TypeAlias = tuple[str, ...] | None  # One for each dimension, or None if the dimensions have no names


class NamedRows(np.ndarray[Any, Any]):
    """A table's values with its columns' names. Rows and copies keep those, and arithmetic drops them."""

    column_names: Sequence[str] = ()

    def __getitem__(self, key: Any) -> Any:
        is_rows = self.ndim == 2 and not isinstance(key, tuple) and np.ndim(key) < 2
        return with_names(self.view(np.ndarray)[key], self.column_names if is_rows else None)

    def astype(self, *arguments: Any, **options: Any) -> Any:
        return with_names(super().astype(*arguments, **options), self.column_names)

    def copy(self, order: Any = "C") -> Any:
        return with_names(super().copy(order), self.column_names)

    def __array_wrap__(self, array: Any, *_: Any) -> Any:
        return array.view(np.ndarray)[()]


def with_names(values: NDArray[Any], names: Sequence[str] | None) -> NDArray[Any]:
    if not names:
        return values
    named = values.view(NamedRows)
    named.column_names = names
    return named


def column_names(vectors: Any) -> Names:
    """Return the names of the dimensions of a pandas, polars or Arrow table, or of one row from pandas."""
    kind = type(vectors)  # pandas' objects also answer to their labels, and their types do not.
    if hasattr(kind, "column_names"):
        labels = vectors.column_names
    elif hasattr(kind, "columns"):
        labels = vectors.columns
    elif hasattr(kind, "iloc") and len(vectors) and np.ndim(vectors.iloc[0]) == 0:
        labels = vectors.index
    else:
        return None
    return tuple(map(str, labels)) if len(labels) > 1 else None


def require_same_columns(name: str, given: Names, known: Names) -> None:
    """Refuse columns of which one has the name of another dimension."""
    if given is None or known is None or given == known or (_are_numbered(given) and _are_numbered(known)):
        return
    known_names = {label.casefold() for label in known}
    for label, expected in zip(given, known, strict=False):
        if label.casefold() != expected.casefold() and label.casefold() in known_names:
            raise InputError(
                f"{name} has its columns in another order than the other vectors: {label!r:.60} is where "
                f"they have {expected!r:.60}. Order them as {reprlib.repr(list(known))}."
            )


def _are_numbered(names: tuple[str, ...]) -> bool:
    """Tell whether names end in ascending numbers. Whether those start at 0 or at 1 means nothing."""
    numbers = [int(found[0]) for label in names if (found := re.search(r"(?<!\d)\d{1,18}$", label))]
    return len(numbers) == len(names) and numbers == sorted(set(numbers))


def _row_labels(value: Any) -> Any:
    return value.index.to_flat_index() if hasattr(type(value), "iloc") else None


def require_same_rows(ids: NDArray[Any] | None, given_ids: Any, vectors: Any, attributes: Any) -> None:
    """Refuse pandas arguments whose labels are the ``ids``, or each other's labels, in another order."""
    columns = attributes.values() if isinstance(attributes, Mapping) else [attributes]
    id_labels = _row_labels(given_ids)
    every = [labels for labels in map(_row_labels, (given_ids, vectors, *columns)) if labels is not None]
    for labels in every:
        # pandas' default labels are only positions, and labels that came with the ids match theirs.
        may_be_ids = not (np.array_equal(labels, np.arange(len(labels))) or labels.equals(id_labels))
        if _is_reordered(labels, every[0]) or (ids is not None and may_be_ids and _is_reordered(labels, ids)):
            raise InputError(
                "The arguments' pandas labels name the same rows in different orders. To match rows by "
                "label, reorder them with .loc. To match them by position, use .reset_index(drop=True)."
            )


def _is_reordered(labels: Any, others: Any) -> bool:
    """Tell whether labels name the same rows in other places. Only numbers can overlap by chance."""
    if len(labels) != len(others) or np.array_equal(labels, others):
        return False
    is_shared = labels.isin(others)
    is_misplaced = is_shared & (np.asarray(labels, object) != np.asarray(others, object))
    return bool(is_misplaced.any() and (is_shared.all() or labels.dtype.kind == "O"))


def require_mask_in_order(mask: Any, ids: NDArray[Any]) -> None:
    """Refuse a pandas mask unless its labels are the ``ids``, or ascending numbers that cannot be ids."""
    labels = _row_labels(mask)
    if labels is None or np.array_equal(labels, ids):
        return
    are_ids = labels.isin(ids)
    may_be_ids = are_ids.all() if np.array_equal(labels, np.arange(len(labels))) else are_ids.any()
    if labels.dtype.kind not in "iu" or not labels.is_monotonic_increasing or may_be_ids:
        raise InputError(
            "allow is a pandas mask whose labels are not in the order of index.ids. If its labels are ids, "
            "pass mask.index[mask]. If it goes by position, pass mask.to_numpy()."
        )
