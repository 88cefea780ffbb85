"""The journal of a persisted index: an SQLite database of numbered records, and a *head*.

The head names the current snapshot and the last record. Replacing it is the commit point of every change. A
snapshot is complete before a head names it, and is deleted only once no head does. docs/files.md has the
format.

SQLite does the locking, the syncing and the recovery, but has no checksums. So the head has its own, and each
record's checksum continues that of the record before it. A record that is missing, changed or from another
journal breaks that chain.

Each transaction opens its own connection, so that threads and forked processes share none.
"""

from __future__ import annotations

import errno
import json
import os
import re
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

from ..._util.blocks import split_slices
from ..._util.sqlite import DURABLE_SETTINGS, call_with_own_errors, connect, run_transaction, take_lock
from ...errors import IndexFileError, StateError

T = TypeVar("T")

JOURNAL_NAME = "journal.sqlite"
LOCK_NAME = "writer.lock"
# The name of a snapshot, or of a partial one that `replace_file` has left
SNAPSHOT_NAME = re.compile(r"\.?snapshot-[0-9a-f]{16}\.npz(\.[0-9a-f]+\.partial)?")

APPLICATION_ID = int.from_bytes(b"wnfJ")  # It marks a database as a journal.
JOURNAL_VERSION = 1  # The newest version of the journal's format
# A record is stored in parts of this size, as SQLite limits a value's. A reader also ends its transaction,
# which holds up the writer, once it has read this much.
PART_BYTES = 2**24

_SCHEMA = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {JOURNAL_VERSION}",
    "CREATE TABLE head (json BLOB NOT NULL, checksum INTEGER NOT NULL)",
    "CREATE TABLE records (number INT, part INT, checksum INT, bytes BLOB, PRIMARY KEY (number, part))",
)
# Deleted records are not overwritten with zeros, which would write them to the rollback journal as well.
_WRITER_SETTINGS = f"{DURABLE_SETTINGS} PRAGMA secure_delete = OFF;"


class Position(NamedTuple):
    """A point in an index's history: the number of a change, and the checksum of all that has led to it."""

    number: int
    checksum: int

    def after(self, record: bytes) -> Position:
        return Position(self.number + 1, zlib.crc32(record, self.checksum))


class Head(NamedTuple):
    """Describes the present state of a persisted index."""

    index_id: str  # Random text, which stays the same for the life of the folder
    snapshot: str  # The name of the snapshot's file
    snapshot_bytes: int
    fingerprint: int  # The snapshot's `Reader.fingerprint`
    start: Position  # The last change that the snapshot has
    end: Position  # The last change of all
    weight: int  # The cost of the records after ``start``. See folder_writer.py.
    renumberings: int  # `IdTable.renumberings`, which a snapshot does not have
    settings: dict[str, Any]  # The index's search settings, which override the snapshot's


class Journal:
    """Reads and writes the journal in a ``folder``, whose path is absolute."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.path = os.path.join(folder, JOURNAL_NAME)

    def take_writer_lock(self) -> sqlite3.Connection:
        """Become the only writer, until the returned connection is closed."""
        message = f"The index in {self.folder} has a writer already. Close that, or pass read_only=True."
        return take_lock(os.path.join(self.folder, LOCK_NAME), message)

    def make_damage_error(self, detail: str) -> IndexFileError:
        return IndexFileError(f"{self.path} is damaged: {detail}.")

    def _transact(self, work: Callable[[sqlite3.Connection], T], is_write: bool = False) -> T:
        def connect_and_run() -> T:
            os.stat(self.path)  # This raises for a missing file, which SQLite would create.
            with closing(connect(self.path)) as database:
                if is_write:
                    database.executescript(_WRITER_SETTINGS)
                return run_transaction(database, work, "BEGIN IMMEDIATE" if is_write else "BEGIN")

        return call_with_own_errors(self.path, connect_and_run)

    # Reading

    def read_head(self) -> Head | None:
        """Return the head, or None if no index has been persisted in the folder."""
        if os.path.lexists(self.path):
            return self._transact(self._select_head)
        self._require_no_snapshot(problem="is missing")
        return None

    def require_head(self) -> Head:
        head = self.read_head()
        if head is None:
            raise FileNotFoundError(errno.ENOENT, "No index has been persisted in this folder", self.folder)
        return head

    def _select_head(self, database: sqlite3.Connection) -> Head | None:
        if _is_blank(database):
            self._require_no_snapshot(problem="is empty")
            return None
        if _read_pragma(database, "application_id") != APPLICATION_ID:
            raise IndexFileError(f"{self.path} is not the journal of an index.")
        version = _read_pragma(database, "user_version")
        if version > JOURNAL_VERSION:
            raise IndexFileError(
                f"{self.path} has format version {version}, which is newer than this release's "
                f"{JOURNAL_VERSION}. Upgrade wgpu-native-ffi."
            )

        match database.execute("SELECT json, checksum FROM head").fetchmany(2):
            case [(bytes(text), checksum)] if zlib.crc32(text) == checksum:
                with suppress(ValueError, TypeError):
                    return _parse_head(text)
        raise self.make_damage_error("its head cannot be read")

    def _require_no_snapshot(self, problem: str) -> None:
        """Raise if the folder has a snapshot. A journal has its tables before any snapshot is written."""
        snapshots = self._list_snapshots()
        if snapshots:
            raise IndexFileError(
                f"{self.path} {problem}, so the changes since the last snapshot are lost. "
                f"load_index opens {snapshots[0]}, without them."
            )

    def _list_snapshots(self) -> list[str]:
        return sorted(filter(SNAPSHOT_NAME.fullmatch, os.listdir(self.folder)), reverse=True)

    def read_records(self, start: Position, end: Position) -> Iterator[tuple[Position, bytes]]:
        """Yield each record after ``start`` up to ``end``, with its position. Raise if the chain breaks."""
        position = start
        while position.number < end.number:
            records = self._transact(partial(_select_records, position.number + 1, end.number))
            if not records:
                raise self.make_damage_error(f"record {position.number + 1:,} is missing")
            for stored_position, record in records:
                position = position.after(record)
                if position != stored_position:
                    raise self.make_damage_error(f"record {position.number:,} is missing or has changed")
                yield position, record
        if position != end:
            raise self.make_damage_error("its records do not match its head")

    # Writing. The caller has the writer's lock.

    def create(self) -> None:
        """Make a journal whose head names no index yet. Raise if the folder has an index already."""
        if self.read_head() is not None:
            message = "An index has been persisted in this folder already. Open it with open_index"
            raise FileExistsError(errno.EEXIST, message, self.folder)

        def create_tables(database: sqlite3.Connection) -> None:
            if _is_blank(database):
                for statement in _SCHEMA:
                    database.execute(statement)
                _replace_head(database, None)

        call_with_own_errors(self.path, lambda: connect(self.path).close())  # This creates the file.
        self._transact(create_tables, is_write=True)

    def commit(self, old: Head | None, new: Head, record: bytes = b"", first_kept: int = 0) -> None:
        """Replace the ``old`` head with the ``new`` one, in one transaction.

        A ``record`` is stored at the new head's end. The records before the number ``first_kept`` are
        deleted.
        """

        def write(database: sqlite3.Connection) -> None:
            # On POSIX, a process loses its lock if it closes the lock's file, as when it copies the folder.
            if self._select_head(database) != old:
                raise StateError(f"Another writer has changed the index in {self.folder}. Open it again.")
            os.stat(os.path.join(self.folder, new.snapshot))  # This raises if the snapshot has been deleted.

            database.execute("DELETE FROM records WHERE number < ?", [first_kept])
            for part, part_bytes in enumerate(split_slices(len(record), PART_BYTES)):
                values = [new.end.number, part, new.end.checksum, memoryview(record)[part_bytes]]
                database.execute("INSERT INTO records VALUES (?, ?, ?, ?)", values)
            _replace_head(database, new)

        self._transact(write, is_write=True)

    def remove_unused_snapshots(self) -> None:
        """Delete the snapshots that the head does not name. One that cannot be deleted now is left."""

        def remove(database: sqlite3.Connection) -> None:
            head = self._select_head(database)
            for name in self._list_snapshots():
                if head is None or name != head.snapshot:
                    with suppress(OSError):  # Windows refuses while a reader has the file open.
                        os.unlink(os.path.join(self.folder, name))

        with suppress(OSError):
            self._transact(remove)  # No commit can come while this transaction reads.


def new_snapshot_name() -> str:
    return f"snapshot-{os.urandom(8).hex()}.npz"


def _read_pragma(database: sqlite3.Connection, name: str) -> int:
    return int(database.execute(f"PRAGMA {name}").fetchone()[0])


def _is_blank(database: sqlite3.Connection) -> bool:
    return not database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]


def _parse_head(text: bytes) -> Head | None:
    fields = json.loads(text)
    if fields is None:
        return None
    head = Head(**fields)
    if not SNAPSHOT_NAME.fullmatch(head.snapshot):
        raise ValueError(head.snapshot)
    return head._replace(start=Position(*head.start), end=Position(*head.end))


def _replace_head(database: sqlite3.Connection, head: Head | None) -> None:
    text = json.dumps(None if head is None else head._asdict()).encode()
    database.execute("REPLACE INTO head (rowid, json, checksum) VALUES (1, ?, ?)", [text, zlib.crc32(text)])


def _select_records(first: int, last: int, database: sqlite3.Connection) -> list[tuple[Position, bytes]]:
    """Return the first few of the records in a range of numbers, each with its stored position."""
    query = (
        "SELECT number, checksum, ifnull(CAST(bytes AS BLOB), x'') FROM records "
        "WHERE number BETWEEN ? AND ? ORDER BY number, part"
    )
    with closing(database.execute(query, [first, last])) as rows:
        return _join_parts(rows)


def _join_parts(rows: sqlite3.Cursor) -> list[tuple[Position, bytes]]:
    records = []
    total_bytes = 0
    for position, parts in groupby(rows, lambda row: Position(*row[:2])):
        record = b"".join(part for _, _, part in parts)
        records.append((position, record))
        total_bytes += len(record)
        if total_bytes >= PART_BYTES:
            break
    return records
