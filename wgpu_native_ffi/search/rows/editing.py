"""Makes the changes of changes.py to a table, each whole or not at all.

Every change raises the table's version, and the next reader then syncs the searcher with that version.
Removing a row only masks it. A *compaction* frees the removed rows later, and renumbers the others.

If the table has a `ChangeLog`, a change is made in memory first, and then recorded while the table is still
locked. If it cannot be recorded, it is undone. So the log holds only changes that are valid, and no reader
sees one that the log lacks.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any, overload

from numpy.typing import ArrayLike

from ..._util.ids import Ids, parse_new_ids
from ..._util.labels import column_names, require_same_columns, require_same_rows
from ..._util.progress import Progress, iterate_with_progress
from ...compute.engine import Indices
from ...errors import GpuTimeoutError, InputError, OutOfMemoryError
from ..keys import MAX_ROWS
from .attribute_input import as_attribute_columns
from .changes import Append, Change, ChangeLog, Remove, SetAttributes, change_and_record
from .ids import MISSING, require_distinct
from .table import Table

# The table is compacted once more than this fraction of its rows are removed. On average, each removal then
# pays for moving only a few rows.
MAX_REMOVED_SHARE = 1 / 4


def add_rows(
    table: Table,
    vectors: ArrayLike,
    ids: Any = None,
    replace: bool = False,
    progress: Progress = None,
    attributes: Any = None,
) -> Ids:
    """Check a user's arguments, apply an `Append` of them, and return the new rows' ids."""
    matrix = table.as_matrix(vectors)
    id_array = None if ids is None else parse_new_ids(ids, len(matrix))[0]
    columns = as_attribute_columns(attributes, len(matrix))
    require_same_rows(id_array, ids, vectors, attributes)
    return apply_change(table, Append(matrix, id_array, replace, columns, column_names(vectors)), progress)


@overload
def apply_change(table: Table, change: Append, progress: Progress = None) -> Ids: ...


@overload
def apply_change(table: Table, change: Remove) -> int: ...


@overload
def apply_change(table: Table, change: SetAttributes) -> None: ...


def apply_change(table: Table, change: Change, progress: Progress = None) -> Ids | int | None:
    """Make a change as the table's writer, and record it in the table's log.

    Return the new rows' ids for an `Append`, and the number of removed rows for a `Remove`.
    """

    def apply_as_writer() -> Ids | int | None:
        table.require_writable()
        return apply_under_lock(table, change, table.log, progress)

    result = table.write(apply_as_writer)
    if table.log:
        table.log.fold_if_due()
    return result


def apply_under_lock(
    table: Table, change: Change, log: ChangeLog | None, progress: Progress = None
) -> Ids | int | None:
    """Do the work of `apply_change` with any ``log``, for a caller that is the writer already."""
    match change:
        case Append():
            return _append(table, change, log, progress)
        case Remove():
            return _remove(table, change, log)
        case SetAttributes(ids, attributes):
            require_distinct(ids)
            rows = table.ids.rows_of_ids(ids)
            _edit_and_record(table, log, change, rows, partial(table.ids.set_attributes, rows, attributes))
            return None


def _edit_and_record(
    table: Table, log: ChangeLog | None, change: Change, edited_rows: Indices, edit: Callable[[], None]
) -> None:
    """Call ``edit`` to make a change that alters the existing ``edited_rows``, and record the change."""
    if log is None:
        edit()
        return

    old_version = table.ids.version
    restore_ids = table.ids.prepare_restoration(edited_rows)

    def undo() -> None:
        if table.ids.version != old_version:
            table.truncate_store(old_version.size)
            restore_ids()

    change_and_record(log, edit, partial(log.record, change), undo)


def _append(table: Table, change: Append, log: ChangeLog | None, progress: Progress) -> Ids:
    require_same_columns("vectors", change.column_names, table.ids.column_names)
    count = len(change.vectors)
    if table.ids.count + count > MAX_ROWS:
        raise InputError(f"An index holds at most {MAX_ROWS:,} rows.")
    ids, replaced_rows = table.ids.admit(change.ids, count, change.replace)

    if _must_compact_before_adding(table, count, len(replaced_rows)):
        # Check all the vectors first, so that a bad one is refused before any row moves.
        for _ in table.checked_blocks(change.vectors, change.ids):
            pass
        _compact(table)
        # The compaction has renumbered the rows that are to be replaced.
        replaced_rows = table.ids.admit(change.ids, count, change.replace)[1]

    with closing(table.checked_blocks(change.vectors, change.ids)) as blocks:
        append_vectors = partial(table.store.append, iterate_with_progress(blocks, count, progress), count)

        def add_to_table() -> None:
            table.ids.extend(
                ids, replaced_rows, table.store, append_vectors, change.attributes, change.column_names
            )

        if count:
            with_ids = Append(change.vectors, ids, change.replace, change.attributes, change.column_names)
            _edit_and_record(table, log, with_ids, replaced_rows, add_to_table)
    _compact_if_due(table)
    return ids


def _must_compact_before_adding(table: Table, count: int, replaced_count: int) -> bool:
    """Return whether ``count`` new rows need the memory or the row numbers that removed rows take up.

    The store raises if the new rows would not fit even after a compaction.
    """
    ids = table.ids
    removed_count = ids.size - ids.count
    count_after = ids.count + count - replaced_count
    is_largest_ever = count_after > ids.peak_count
    if count and table.store.admit(count, removed_count, replaced_count, is_largest_ever):
        return True
    return ids.size + count > MAX_ROWS


def _remove(table: Table, change: Remove, log: ChangeLog | None) -> int:
    ids = table.ids
    if change.ids is None:
        rows = ids.present_rows()
    elif change.missing_ok:
        ids.require_same_id_type(change.ids)
        rows = ids.find(change.ids)
        rows = rows[rows != MISSING]
    else:
        rows = ids.rows_of_ids(change.ids)
    if change.where:
        rows = rows[table.filters.matching_mask(ids, change.where).flags[rows]]

    count_before = ids.count
    if len(rows):
        _edit_and_record(table, log, Remove(ids.row_ids[rows]), rows, partial(ids.remove, rows))
    _compact_if_due(table)
    return count_before - ids.count


def _compact_if_due(table: Table) -> None:
    """Compact the table after a change, if enough of its rows are removed.

    The change itself has been made by now, so a lack of memory, time or disk space is not an error. What
    cannot be freed now can wait for a later change.
    """
    size = table.ids.size
    removed_count = size - table.ids.count
    if removed_count <= MAX_REMOVED_SHARE * size:
        return
    if removed_count < table.retry_compaction_at and removed_count != size:
        return

    try:
        with suppress(MemoryError, OutOfMemoryError, GpuTimeoutError):
            _compact(table)
    except OSError:
        # Copying a quantized index's originals until the disk is full is too slow to try at every change.
        table.retry_compaction_at = removed_count + MAX_REMOVED_SHARE * size


def _compact(table: Table) -> None:
    """Free the memory of the removed rows, and renumber the remaining rows from 0."""
    table.ids.compact(table.store, table.compact_store)
    table.retry_compaction_at = 0
    table.sync()  # A GPU store moves its rows and frees their memory only here.


def replace_contents(table: Table, other: Table, before_swap: Callable[[], None] = lambda: None) -> None:
    """Exchange a table's contents with those of one that no other thread uses, and record that in its log.

    ``before_swap`` is called first, under the same lock. If it raises, nothing is exchanged.
    """

    def replace_as_writer() -> None:
        table.require_writable()
        before_swap()
        log = table.log
        if log is None:
            table.swap(other)
            return

        old_ids = table.ids

        def undo() -> None:
            if table.ids is not old_ids:
                table.swap(other)

        change_and_record(log, partial(table.swap, other), log.record_all, undo)

    table.write(replace_as_writer)
