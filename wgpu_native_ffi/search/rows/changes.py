"""The changes that a table can undergo, as records for `Table.apply`.

A record names rows by id, as a compaction gives them other numbers. So the same records, applied in order
to an equal table, give an equal table.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

from ..._util.ids import Ids
from ..._util.labels import Names
from ..protocol import Matrix
from .attributes import Columns
from .where import Where


@dataclass(frozen=True)
class Append:
    """Add rows. Without ``ids`` they are numbered. With ``replace`` they may take other rows' ids."""

    vectors: Matrix
    ids: Ids | None = None
    replace: bool = False
    attributes: Columns = field(default_factory=dict)
    column_names: Names = None


@dataclass(frozen=True)
class Remove:
    """Remove the rows that have these ``ids`` and match ``where``. With neither, remove all."""

    ids: Ids | None = None
    where: Where | None = None
    missing_ok: bool = False


@dataclass(frozen=True)
class SetAttributes:
    ids: Ids
    attributes: Columns


@dataclass(frozen=True)
class Compact:
    """Free the removed rows, and number the others anew."""


Change: TypeAlias = Append | Remove | SetAttributes | Compact
