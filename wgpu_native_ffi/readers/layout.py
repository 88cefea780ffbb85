"""The input and the output of every reader, and the rules for choosing among named columns.

A `Layout` holds what the user has said about a file, and `FileRows` what has been read from it. "Column" also
stands for a key in JSON, and for a named array in an .npz, HDF5 or safetensors file.
"""

from __future__ import annotations

import re
import reprlib
from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ..errors import InputError

ID_NAMES = ("id", "ids", "_id")  # By default a column with one of these names holds the ids, wherever it is.

# A name that can only mean ids, such as "id", "doc_id", "Item IDs" or "userId", but not "valid".
_ID_NAME = re.compile(r"(?i:(.*[ _-])?ids?)|.*[a-z]I[dD]")
# A name that means ids in the first column: an `_ID_NAME`, an empty name, "key", or pandas' "Unnamed: 0".
_LIKELY_ID_NAME = re.compile(rf"|{_ID_NAME.pattern}|(?i:key|name|label|word|index|unnamed: 0)")
_NAME_PADDING = ' #"'  # A header's cell may have spaces, a comment mark or quotation marks around the name.


def is_id_name(name: str) -> bool:
    """Tell whether a column with this name must hold ids of some kind, wherever it is."""
    return bool(_ID_NAME.fullmatch(name.strip(_NAME_PADDING)))


def is_likely_id_name(name: str) -> bool:
    """Tell whether a column with this name is taken to hold the ids if it is the first column."""
    return bool(_LIKELY_ID_NAME.fullmatch(name.strip(_NAME_PADDING)))


class Layout(NamedTuple):
    """The options of `read_vectors`. An option that is None is detected from the file.

    ``attributes`` includes the ``text_attributes``. ``default_column`` is the column to read if several hold
    vectors and the user has chosen none, as in the files of ann-benchmarks.
    """

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    id_column: bool | str | None = None
    column: str | None = None
    skip_columns: Sequence[str] = ()
    attributes: Sequence[str] = ()
    text_attributes: Sequence[str] = ()
    default_column: str = "train"

    @property
    def named_columns(self) -> list[str]:
        """All the columns that the options name. A ``column`` with a star is a pattern, not a name."""
        if self.column is None or "*" in self.column:
            return self.non_vector_columns
        return [self.column, *self.non_vector_columns]

    @property
    def non_vector_columns(self) -> list[str]:
        """The columns that the options name as ids, as skipped or as attributes."""
        id_columns = [self.id_column] if isinstance(self.id_column, str) else []
        return [*id_columns, *self.skip_columns, *self.attributes]

    def require_columns_exist(self, names: Collection[str]) -> None:
        """Raise if the options name a column that is not among the file's ``names``."""
        for name in self.named_columns:
            if name not in names:
                raise InputError(f"it has no column {name!r:.60}. It has {format_names(names)}.")

    def require_no_named_columns(self, has_ids: bool = False) -> None:
        """Raise if the options name a column, or ask for ids that the format lacks.

        This is for formats without column names. ``has_ids`` tells whether the format has ids all the same.
        """
        if self.named_columns:
            raise InputError(f"its format has no named columns, so it has no {self.named_columns[0]!r:.60}.")
        if self.id_column and not has_ids:
            raise InputError("its format has no column of ids.")

    def choose_vector_column(self, candidates: Sequence[str]) -> str | None:
        """Return the column to read, among the ``candidates`` that hold a whole vector for each row.

        Return None if there is no such column, or if the options ask for one column for each dimension.
        """
        if self.column is not None:
            if self.column in candidates:
                return self.column
            if "*" in self.column:
                return None
            raise InputError(
                f"its column {self.column!r:.60} does not hold vectors. These do: {format_names(candidates)}."
            )

        remaining = [name for name in candidates if name not in self.named_columns]
        if not remaining:
            return None
        if len(remaining) == 1:
            return remaining[0]
        if self.default_column not in remaining:
            raise InputError(f"it has vectors in {format_names(remaining)}. Choose with column=.")
        return self.default_column

    def choose_id_column(self, names: Sequence[str]) -> str | None:
        """Return the column of ids, chosen by the options or else by `ID_NAMES`. None if there is none."""
        if isinstance(self.id_column, str):
            return self.id_column
        if self.id_column is not None:
            return names[0] if self.id_column else None
        for name in names:
            if name.casefold() in ID_NAMES and name != self.column and name not in self.skip_columns:
                return name
        return None


class ShardStart(NamedTuple):
    """Where a shard's rows start among those of its folder."""

    row: int
    name: str


class FileRows(NamedTuple):
    """The vectors that have been read from a file, with whatever else the file says about them."""

    values: NDArray[Any]  # The vectors, as a 2-D array.
    ids: list[Any] | None = None
    lines: Sequence[int] = ()  # Each row's line number in a text file, for error messages.
    columns: list[str] | None = None  # The dimensions' names, if each dimension is a named column.
    attributes: Mapping[str, Any] | None = None
    metric: str | None = None  # The metric that the file says its vectors are for.
    shard_starts: Sequence[ShardStart] = ()  # The shards that have rows, if a folder has been read.

    def describe_row(self, row: int) -> str:
        """Say where a row is, for an error message. In a folder, that is its shard and its row there."""
        if not self.shard_starts:
            return f"row {row}"
        position = bisect_right(self.shard_starts, row, key=lambda start: start.row) - 1
        shard = self.shard_starts[position]
        return f"row {row - shard.row} of shard {shard.name}"


@contextmanager
def prefix_errors_with(path: str) -> Iterator[None]:
    """Put ``path`` in front of the message of any `InputError` that the block raises."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def format_names(names: Collection[str]) -> str:
    """Format column names for an error message, shortening a long list and long names."""
    shortener = reprlib.Repr()
    shortener.maxlist = 12
    shortener.maxstring = 60
    without_brackets = shortener.repr(list(names))[1:-1]
    return without_brackets or "none"
