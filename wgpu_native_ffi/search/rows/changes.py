"""The changes that a table can undergo, as records for editing.py, and the log that may keep them.

A record names rows by id, because a compaction changes their numbers. So the same records, applied in order
to an equal table, give an equal table.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from ..._util.closing import run_to_completion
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


Change: TypeAlias = Append | Remove | SetAttributes


class ChangeLog(Protocol):
    """Keeps a table's changes outside the process. Whoever records must hold the table's lock."""

    @property
    def state(self) -> object:
        """A value that changes at the moment when something is recorded."""

    def require_writable(self) -> None:
        """Raise unless the table may be changed."""

    def record(self, change: Change) -> None:
        """Record a change that has just been made. It names its rows by id, and has no ``where``."""

    def record_all(self) -> None:
        """Record all the table's contents, which have just been replaced."""

    def change_settings(self, changes: dict[str, Any]) -> None:
        """Change some of the index's search settings, and record them. The caller may be a reader."""

    def refresh(self) -> bool:
        """Fetch another process's changes, if there are any. The caller does not hold the lock."""

    def fold_if_due(self) -> None:
        """Replace a long log with a snapshot, without raising. The caller does not hold the lock."""

    def close(self) -> None: ...


def change_and_record(
    log: ChangeLog, change: Callable[[], None], record: Callable[[], None], undo: Callable[[], None]
) -> None:
    """Call ``change`` and ``record``. After an error or Ctrl-C, call ``undo`` unless the log has changed.

    ``undo`` must be harmless if the change has not been made, or has been undone already.
    """
    old_state = log.state
    try:
        change()
        record()
    except BaseException:
        if log.state == old_state:
            run_to_completion(undo)
        raise
