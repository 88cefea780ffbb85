"""The texts and metadata of a LangChain store, kept in SQLite.

A change to the store touches both this database and the index, and must be whole or absent after any failure.
So the change to the index is the store's only commit point:

1. A document is never overwritten. Each *version* of it is stored under the `digest` of its JSON, and is
   *staged*: written, and with a folder synced, before the index changes.
2. Each row of the index has the digest of its document as an attribute. That version is the *current* one.
3. The other versions of the changed ids are then pruned, which only frees space.

Only current versions are ever returned, so a change that fails leaves nothing that can be seen.
"""

from __future__ import annotations

import json
import os
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from .._util.locks import ForkSafeLock
from .._util.sqlite import DURABLE_SETTINGS, call_with_own_errors, connect, run_transaction
from ..errors import IndexFileError
from ..search.files.container import BLOCK_BYTES, Reader, Writer
from .document_json import DocumentVersion, decode_document, digest

T = TypeVar("T")

# In an index file, the array of this name holds the bytes of an SQLite database of the current versions.
ARRAY_NAME = "documents"
FORMAT_VERSION = 1  # The newest version of the database in a store's folder

WRITING_CACHE_PAGES = 4000  # The size of SQLite's page cache while a transaction writes.
# The size of the cache at a commit and between transactions. With a larger one SQLite would leave a temporary
# file's changed pages unwritten until it needs their room. If the disk is full by then, a read could fail.
RESTING_CACHE_PAGES = 4

# SQLite keeps a temporary database in its cache until that first overflows. Only then do commits write.
_CREATE_TEMPORARY_FILE = f"""
    PRAGMA cache_size = {RESTING_CACHE_PAGES};
    CREATE TABLE filler AS SELECT zeroblob(100000);
    DROP TABLE filler;
"""
_SCHEMA = (
    "CREATE TABLE versions (id TEXT, digest INTEGER, document TEXT, PRIMARY KEY (id, digest))",
    "CREATE TABLE options (json TEXT, digest INTEGER)",
)


class Documents(ForkSafeLock):
    """The versions of a store's documents, and its options, in the file at ``path``.

    Without a path, they are in a temporary file that SQLite deletes however the process ends. ``self.lock``
    guards the connection, which threads share.
    """

    def __init__(self, path: str | None) -> None:
        super().__init__()
        self.label = path or "The documents' temporary file"
        self._is_durable = path is not None
        self._database = call_with_own_errors(self.label, partial(connect, path or ""))
        if path is None:
            call_with_own_errors(self.label, partial(self._database.executescript, _CREATE_TEMPORARY_FILE))

    def _read(self, work: Callable[[sqlite3.Connection], T]) -> T:
        with self.lock:
            return call_with_own_errors(self.label, partial(run_transaction, self._database, work, "BEGIN"))

    def _write(self, work: Callable[[sqlite3.Connection], object]) -> None:
        def work_with_large_cache(database: sqlite3.Connection) -> None:
            database.execute(f"PRAGMA cache_size = {WRITING_CACHE_PAGES}")
            work(database)
            database.execute(f"PRAGMA cache_size = {RESTING_CACHE_PAGES}")

        def write() -> None:
            if self._is_durable:  # A deleted text is overwritten, as the file stays.
                self._database.executescript(f"{DURABLE_SETTINGS} PRAGMA secure_delete = ON;")
            run_transaction(self._database, work_with_large_cache, "BEGIN IMMEDIATE")

        with self.lock:
            call_with_own_errors(self.label, write)

    def read_options(self) -> dict[str, Any] | None:
        """Return what `write_options` has written, or None if the database is new."""

        def select(database: sqlite3.Connection) -> dict[str, Any] | None:
            if _is_new(database):
                return None
            match database.execute("SELECT json, digest FROM options").fetchmany(2):
                case [(str(text), stored_digest)] if digest(text) == stored_digest:
                    return dict(json.loads(text))
            raise IndexFileError(f"{self.label} is damaged: its options cannot be read.")

        options = self._read(select)
        if options and options.pop("version") > FORMAT_VERSION:
            raise IndexFileError(f"{self.label} is from a newer release. Upgrade wgpu-native-ffi.")
        return options

    def write_options(self, options: dict[str, Any]) -> None:
        """Store the options, which are JSON values. This also makes the tables of a new database."""
        text = json.dumps(options | {"version": FORMAT_VERSION})

        def replace(database: sqlite3.Connection) -> None:
            if _is_new(database):
                for statement in _SCHEMA:
                    database.execute(statement)
            database.execute(
                "REPLACE INTO options (rowid, json, digest) VALUES (1, ?, ?)", [text, digest(text)]
            )

        self._write(replace)

    def stage(self, documents: Iterable[DocumentVersion]) -> None:
        rows = ((document.id, digest(document.json), document.json) for document in documents)
        self._write(
            lambda database: database.executemany("INSERT OR IGNORE INTO versions VALUES (?, ?, ?)", rows)
        )

    def prune(self, current_digests: dict[str, int | None]) -> None:
        """Delete all but the current version of some ids. An id whose digest is None has none.

        Nothing reads those versions, so a failure such as a full disk does no harm and is ignored.
        """
        statement = "DELETE FROM versions WHERE id = ? AND digest IS NOT ?"
        with suppress(OSError):
            self._write(lambda database: database.executemany(statement, current_digests.items()))

    def list_versions(self) -> list[tuple[str, int]]:
        """Return the id and the digest of every version."""
        return self._read(lambda database: database.execute("SELECT id, digest FROM versions").fetchall())

    def fetch(self, versions: Iterable[tuple[str, int]]) -> list[str]:
        """Return the JSON of each version, which is given by its id and its digest."""

        def select(database: sqlite3.Connection, an_id: str, wanted_digest: int) -> str:
            query = "SELECT document FROM versions WHERE id = ? AND digest = ?"
            match database.execute(query, [an_id, wanted_digest]).fetchall():
                case [(str(text),)] if digest(text) == wanted_digest:
                    return text
            raise IndexFileError(
                f"{self.label} is damaged, or belongs to another store: the document {an_id!r:.80} is "
                "missing or has changed."
            )

        return self._read(lambda database: [select(database, *version) for version in versions])

    def close(self) -> None:
        with self.lock:
            self._database.close()


def _is_new(database: sqlite3.Connection) -> bool:
    return not database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]


def write_documents(writer: Writer, documents: Iterable[tuple[str, str]]) -> None:
    """Add each id and its JSON to an index file, as a new database that has no trace of other versions."""

    def fill(database: sqlite3.Connection) -> None:
        database.execute("CREATE TABLE documents (id TEXT PRIMARY KEY, document TEXT NOT NULL)")
        database.executemany("INSERT INTO documents VALUES (?, ?)", documents)

    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, ARRAY_NAME)
        with closing(connect(path)) as database:
            call_with_own_errors(path, partial(run_transaction, database, fill, "BEGIN"))
        with open(path, "rb") as file:
            byte_blocks = iter(partial(file.read, BLOCK_BYTES), b"")
            array_blocks = (np.frombuffer(block, np.uint8) for block in byte_blocks)
            writer.write_blocks(ARRAY_NAME, (os.path.getsize(path),), np.uint8, array_blocks)


def read_documents(reader: Reader, use: Callable[[Iterator[DocumentVersion]], None]) -> None:
    """Call ``use`` with the documents in an index file. No trigger or view in its database is kept."""
    if ARRAY_NAME not in reader:
        raise reader.make_error("is an index without documents. Open it with load_index")

    def decode_all(database: sqlite3.Connection) -> Iterator[DocumentVersion]:
        try:
            for an_id, text in database.execute("SELECT id, document FROM documents"):
                yield DocumentVersion(an_id, text, dict(decode_document(text)[1]))
        except (sqlite3.DatabaseError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise reader.make_damage_error(f"its documents cannot be read: {error}") from None

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, ARRAY_NAME)
        with path.open("wb") as file:
            file.writelines(block.data for block in reader.read_blocks(ARRAY_NAME, np.uint8))
        with closing(connect(str(path))) as database:
            use(decode_all(database))
