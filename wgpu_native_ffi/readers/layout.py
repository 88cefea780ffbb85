"""What the user has said of a file, what is read from it, and choosing among named columns."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ..errors import InputError

ID_NAMES = ("id", "ids", "_id")  # A column with one of these names has the ids, wherever it is.
_SURE_ID_NAME = re.compile(r"(?i:(.*[ _-])?ids?)|.*[a-z]I[dD]")
_ID_NAME = re.compile(rf"|{_SURE_ID_NAME.pattern}|(?i:key|name|label|word|index|unnamed: 0)")


def names_ids(name: str, surely: bool = False) -> bool:
    """Tell whether a first column with this name has ids, or ``surely`` any column with it."""
    return bool((_SURE_ID_NAME if surely else _ID_NAME).fullmatch(name.strip(' #"')))


class Layout(NamedTuple):
    """The options of `read_vectors`. None is to be found out.

    ``usual`` is the column that is meant where there are several, as in the files of ann-benchmarks.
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
    usual: str = "train"

    @property
    def named(self) -> list[str]:
        """The columns that it names. A ``column`` with a star is a pattern, and no name."""
        return self.set_aside if self.column is None or "*" in self.column else [self.column, *self.set_aside]

    @property
    def set_aside(self) -> list[str]:
        """The columns that it names as something other than values."""
        ids = [self.id_column] if isinstance(self.id_column, str) else []
        return [*ids, *self.skip_columns, *self.attributes]

    def require_names(self, names: Collection[str]) -> None:
        if missing := [each for each in self.named if each not in names]:
            raise InputError(f"it has no column {missing[0]!r:.60}. It has {listed(names)}.")

    def require_unnamed(self, has_ids: bool = False) -> None:
        """For a format that has no names."""
        if self.named:
            raise InputError(f"its format has no named columns, so it has no {self.named[0]!r:.60}.")
        if self.id_column and not has_ids:
            raise InputError("its format has no column of ids.")

    def vector_column(self, candidates: Sequence[str]) -> str | None:
        """Among those that hold vectors. None if there is none."""
        if self.column is not None and self.column not in candidates:
            if "*" in self.column:
                return None
            raise InputError(
                f"its column {self.column!r:.60} does not hold vectors. These do: {listed(candidates)}."
            )
        if self.column is not None:
            return self.column
        left = [each for each in candidates if each not in self.named]
        if len(left) <= 1:
            return next(iter(left), None)
        if self.usual not in left:
            raise InputError(f"it has vectors in {listed(left)}. Choose with column=.")
        return self.usual

    def ids_among(self, names: Sequence[str]) -> str | None:
        if isinstance(self.id_column, str):
            return self.id_column
        if self.id_column is not None:
            return names[0] if self.id_column else None
        found = (each for each in names if each.casefold() in ID_NAMES)
        return next((each for each in found if each not in (self.column, *self.skip_columns)), None)


class FileRows(NamedTuple):
    """``values`` is 2-D. ``lines`` has each row's line in a text file, and ``columns`` the names.

    ``metric`` is the one that the file says its vectors are for.
    """

    values: NDArray[Any]
    ids: list[Any] | None = None
    lines: Sequence[int] = ()
    columns: list[str] | None = None
    attributes: Mapping[str, Any] | None = None
    metric: str | None = None


def listed(names: Collection[str]) -> str:
    short = reprlib.Repr()
    short.maxlist, short.maxstring = 12, 60
    return short.repr(list(names))[1:-1] or "none"
