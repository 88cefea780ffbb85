"""The changes that a table can undergo, as records for `Table.apply`.

A record names rows by id, because a compaction changes their numbers. So the same records, applied in order
to an equal table, give an equal table.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

from ..._util.ids import Ids
from ..._util.labels import ColumnNames
from ..protocol import Matrix
from .attributes import Columns
from .where import Where


@dataclass(frozen=True)
class Append:
    """Add one row for each of the ``vectors``."""

    vectors: Matrix
    ids: Ids | None = None  # None gives the rows the table's next default ids, which are consecutive numbers.
    replace: bool = False  # If True, a row replaces the one that has its id. If False, that is an error.
    attributes: Columns = field(default_factory=dict)
    column_names: ColumnNames = None  # The names of the vectors' dimensions, if they came with any


@dataclass(frozen=True)
class Remove:
    """Remove the rows that have these ``ids`` and match ``where``. With neither, remove all rows."""

    ids: Ids | None = None
    where: Where | None = None
    missing_ok: bool = False  # If True, an id that no row has is ignored. If False, it raises KeyError.


@dataclass(frozen=True)
class SetAttributes:
    """Overwrite some attributes of the rows that have these ``ids``. Each column has a value for each id."""

    ids: Ids
    attributes: Columns


@dataclass(frozen=True)
class Compact:
    """Free the memory of the removed rows, and renumber the remaining rows from 0."""


Change: TypeAlias = Append | Remove | SetAttributes | Compact
