"""Opens SQLite databases, and turns SQLite's errors into the package's own."""

from __future__ import annotations

import errno
import sqlite3
from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

from ..errors import IndexFileError, StateError

T = TypeVar("T")

BUSY_SECONDS = 30  # How long a transaction waits for those of other processes
LOCK_SECONDS = 0.2  # How long `take_lock` waits. Without a wait, two processes could each refuse the other.

# The system's error for each of SQLite's result codes that is no fault of the file's contents
_ERRNO_BY_CODE = {
    sqlite3.SQLITE_FULL: errno.ENOSPC,
    sqlite3.SQLITE_IOERR: errno.EIO,
    sqlite3.SQLITE_CANTOPEN: errno.EIO,
    sqlite3.SQLITE_PERM: errno.EACCES,
    sqlite3.SQLITE_READONLY: errno.EACCES,
    sqlite3.SQLITE_BUSY: errno.ETIMEDOUT,
}
_PRIMARY_CODE_MASK = 0xFF  # The higher bits of a result code only give details.

# In the default mode with a rollback journal, the main file has every commit. A write-ahead log would have
# the last ones alone, and SQLite ignores a damaged log without a word. Truncating the rollback journal takes
# less time than deleting it. fullfsync is for macOS, whose plain sync stops at the drive's cache.
DURABLE_SETTINGS = """
    PRAGMA journal_mode = TRUNCATE;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
"""


def connect(path: str, timeout: float = BUSY_SECONDS) -> sqlite3.Connection:
    """Open a database that any thread may use, and whose transactions start only with BEGIN."""
    return sqlite3.connect(path, timeout, isolation_level=None, check_same_thread=False)


def call_with_own_errors(path: str, work: Callable[[], T]) -> T:
    """Call ``work``, and raise SQLite's errors about the file at ``path`` as OSError or `IndexFileError`."""
    try:
        return work()
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        code = getattr(error, "sqlite_errorcode", 0)
        number = _ERRNO_BY_CODE.get(code & _PRIMARY_CODE_MASK)
        if number and code != sqlite3.SQLITE_IOERR_SHORT_READ:  # That one means that the file is cut short.
            raise OSError(number, str(error).capitalize(), path) from error
        raise IndexFileError(f"{path} is damaged, or is another program's: {error}.") from error


def run_transaction(database: sqlite3.Connection, work: Callable[[sqlite3.Connection], T], begin: str) -> T:
    """Call ``work`` in one transaction, which starts with the statement ``begin``."""
    with database:  # This commits or rolls back. It is written in C, so Ctrl-C cannot skip it.
        database.execute(begin)
        return work(database)


def take_lock(path: str, held_message: str) -> sqlite3.Connection:
    """Return a connection that has the empty database at ``path`` to itself, until it is closed.

    The system releases the lock when the process ends in any way. If another connection has it, in any
    process, raise `StateError` with the message.
    """

    def lock() -> sqlite3.Connection:
        database = connect(path, LOCK_SECONDS)
        try:
            database.executescript("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE;")
        except BaseException:
            with closing(database):
                raise
        return database

    try:
        return call_with_own_errors(path, lock)
    except TimeoutError:
        raise StateError(held_message) from None
