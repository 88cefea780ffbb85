"""The texts and metadata of a LangChain store, kept in SQLite.

A change to the store touches both this database and the index, and must be whole or absent after any failure.
So the change to the index is the store's only commit point:

1. A document is never overwritten. Each new *version* of it gets the next number, and is *staged*: written
   before the index changes.
2. Once the index has changed, the store advances `Documents.first_uncommitted` past the staged versions.
3. The versions that have been replaced or deleted are then pruned, which only frees space.

A version is *current* if the index has its id, and it is the last committed version of that id. Only current
versions are ever returned, so a change that fails leaves nothing that can be seen.
"""

from __future__ import annotations

import json
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._util.locks import ForkSafeLock
from ..errors import InputError
from ..search.files.container import BLOCK_BYTES, Reader, Writer
from ..search.index import Index

# In an index file, the array of this name holds the bytes of an SQLite database of the current versions.
ARRAY_NAME = "documents"

WRITING_CACHE_PAGES = 4000  # The size of SQLite's page cache while a transaction writes.
# The size of the cache at a commit and between transactions. With a larger one SQLite would leave changed
# pages unwritten until it needs their room. If the disk is full by then, a mere read could fail.
RESTING_CACHE_PAGES = 4

# The table nested_keys lists each version's metadata keys that hold a list or a dict, which filters refuse.
SCHEMA = f"""
    PRAGMA foreign_keys = ON;
    PRAGMA cache_size = {RESTING_CACHE_PAGES};
    CREATE TABLE versions (number INTEGER PRIMARY KEY, id TEXT NOT NULL, document TEXT NOT NULL);
    CREATE INDEX versions_by_id ON versions (id, number);
    CREATE TABLE nested_keys (
        number INTEGER REFERENCES versions ON DELETE CASCADE, key TEXT, PRIMARY KEY (number, key)
    );
    CREATE INDEX nested_keys_by_key ON nested_keys (key);
"""


class DocumentVersion(NamedTuple):
    """One version of a document, ready to be staged."""

    id: str
    json: str  # A JSON object with the keys "page_content" and "metadata".
    nested_keys: list[str]  # The keys of the metadata that hold a list or a dict.

    @classmethod
    def from_json(cls, an_id: str, document_json: str, metadata: dict[str, Any]) -> DocumentVersion:
        """Wrap a document that is already encoded. ``metadata`` is the decoded form of its metadata."""
        nested_keys = [key for key, value in metadata.items() if isinstance(value, list | dict)]
        return cls(an_id, document_json, nested_keys)

    @classmethod
    def encode(cls, an_id: str, text: Any, metadata: Any) -> DocumentVersion:
        """Encode a user's document, or raise if JSON cannot hold it. Tuples and arrays become lists."""
        try:
            an_id.encode()
        except UnicodeEncodeError:
            raise InputError(
                f"The id {an_id!r:.80} is not valid Unicode, so SQLite cannot store it."
            ) from None
        if not isinstance(text, str):
            raise InputError(f"The text of {an_id!r} must be a string, not {text!r:.80}.")
        if not isinstance(metadata, Mapping):
            raise InputError(f"The metadata of {an_id!r} must be a dict, not {metadata!r:.80}.")
        json_metadata = _to_json_types(an_id, metadata)
        document_json = json.dumps({"page_content": text, "metadata": json_metadata})
        return cls.from_json(an_id, document_json, json_metadata)


def _to_json_types(an_id: str, value: Any) -> Any:
    """Convert metadata recursively to the types that JSON has. ``an_id`` names the document in errors."""
    if isinstance(value, str | int | float | None):
        return value
    # These dtype kinds are booleans, signed and unsigned integers, floats, strings and objects.
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biufUO":
        return _to_json_types(an_id, value.tolist())
    if isinstance(value, list | tuple):
        return [_to_json_types(an_id, item) for item in value]
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise InputError(f"The metadata of {an_id!r} has the key {key!r:.80}. Keys must be strings.")
        return {key: _to_json_types(an_id, item) for key, item in value.items()}
    raise InputError(f"The metadata of {an_id!r} has {value!r:.80}, which JSON cannot hold. Pass it as text.")


class Documents(ForkSafeLock):
    """The versions of a store's documents, in a temporary file that SQLite deletes however the process ends.

    ``self.lock`` guards the connection, which threads share. It is reentrant.
    """

    def __init__(self) -> None:
        super().__init__()
        self.first_uncommitted = 0  # The versions with a lower number have been committed.
        self._database = sqlite3.connect("", check_same_thread=False)  # An empty name means a temporary file.
        self._database.executescript(SCHEMA)

    @contextmanager
    def _transaction(self, is_write: bool = False) -> Iterator[sqlite3.Connection]:
        """Run a block as one SQLite transaction, and report a failure such as a full disk as `OSError`."""
        try:
            with self._database as database:
                if is_write:
                    database.execute(f"PRAGMA cache_size = {WRITING_CACHE_PAGES}")
                yield database
                if is_write:
                    database.execute(f"PRAGMA cache_size = {RESTING_CACHE_PAGES}")
        except sqlite3.OperationalError as error:
            raise OSError(f"The documents' temporary file cannot be written: {error}.") from error

    def stage(self, versions: Iterable[DocumentVersion]) -> None:
        """Write new versions, numbered from ``first_uncommitted`` on. Advancing that commits them."""
        key_rows: list[tuple[int, str]] = []

        def version_rows() -> Iterator[tuple[int, str, str]]:
            """Yield the rows for the table of versions, and fill ``key_rows`` in the same single pass."""
            for number, version in enumerate(versions, self.first_uncommitted):
                # Keys are escaped with ascii, as sqlite3 refuses a string with a lone surrogate. str.__str__
                # makes a plain string first, as a subclass such as an enum has a repr of its own.
                key_rows.extend((number, ascii(str.__str__(key))) for key in version.nested_keys)
                yield number, version.id, version.json

        with self.lock, self._transaction(is_write=True) as database:
            # A change that failed may have left staged versions with these numbers.
            database.execute("DELETE FROM versions WHERE number >= ?", [self.first_uncommitted])
            database.executemany("INSERT INTO versions VALUES (?, ?, ?)", version_rows())
            database.executemany("INSERT INTO nested_keys VALUES (?, ?)", key_rows)

    def prune(self, ids: Iterable[str], below: int) -> None:
        """Delete these ids' versions with a number less than ``below``, none of which may be current.

        Nothing reads those versions, so a failure such as a full disk does no harm and is ignored.
        """
        parameters = ((an_id, below) for an_id in ids)
        with self.lock, suppress(OSError), self._transaction(is_write=True) as database:
            database.executemany("DELETE FROM versions WHERE id = ? AND number < ?", parameters)

    def current_json(self, an_id: str) -> str:
        """Return the JSON of a document's current version. The id must be one that the index has."""
        query = "SELECT document FROM versions WHERE id = ? AND number < ? ORDER BY number DESC LIMIT 1"
        with self.lock, self._transaction() as database:
            row = database.execute(query, [an_id, self.first_uncommitted]).fetchone()
        if row is None:
            raise InputError(f"The id {an_id!r:.80} has no document. Add rows through the store.")
        return str(row[0])

    def find_id_with_nested_key(self, index: Index, key: str) -> str | None:
        """Return the id of a current document whose metadata has a list or a dict under ``key``, or None."""
        query = "SELECT id, document FROM nested_keys JOIN versions USING (number) WHERE key = ?"
        with self.lock, self._transaction() as database, closing(database.cursor()) as cursor:
            cursor.execute(query, [ascii(key)])
            return self._first_current_id(index, cursor)

    def _first_current_id(self, index: Index, versions: Iterable[tuple[str, str]]) -> str | None:
        """Return the id of the first pair of an id and a document's JSON that is current, or None."""
        for an_id, document_json in versions:
            if an_id in index and document_json == self.current_json(an_id):
                return an_id
        return None

    def save(self, index: Index, writer: Writer) -> None:
        """Add the current versions to an index file, as a new database that has no trace of the others."""
        # With MAX, SQLite takes the other columns from the row that has the maximum.
        query = "SELECT id, document, MAX(number) FROM versions WHERE number < ? GROUP BY id"
        index_ids = set(index)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, ARRAY_NAME)
            with closing(sqlite3.connect(path)) as saved, self.lock, self._transaction() as database:
                saved.execute("CREATE TABLE documents (id TEXT PRIMARY KEY, document TEXT NOT NULL)")
                last_committed = database.execute(query, [self.first_uncommitted])
                current = ((an_id, document) for an_id, document, _ in last_committed if an_id in index_ids)
                saved.executemany("INSERT INTO documents VALUES (?, ?)", current)
                saved.commit()

            with path.open("rb") as file:
                byte_blocks = iter(partial(file.read, BLOCK_BYTES), b"")
                array_blocks = (np.frombuffer(block, np.uint8) for block in byte_blocks)
                writer.write_blocks(ARRAY_NAME, (path.stat().st_size,), np.uint8, array_blocks)

    def load(self, index: Index, reader: Reader) -> None:
        """Copy the documents of a loaded index from its file, and remove the index's rows that have none.

        Only rows are copied, so no trigger or view in the file's database is kept.
        """
        if ARRAY_NAME not in reader:
            raise reader.make_error("is an index without documents. Open it with load_index")
        ids_without_document = set(index)

        def read_versions(saved: sqlite3.Connection) -> Iterator[DocumentVersion]:
            try:
                rows = saved.execute("SELECT id, document FROM documents")
                wanted_rows = (row for row in rows if row[0] in ids_without_document)
                for an_id, document_json in wanted_rows:
                    ids_without_document.remove(an_id)
                    metadata = json.loads(document_json)["metadata"]
                    yield DocumentVersion.from_json(an_id, document_json, metadata)
            except (sqlite3.DatabaseError, ValueError, KeyError, TypeError, AttributeError) as error:
                raise reader.make_damage_error(f"its documents cannot be read: {error}") from None

        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, ARRAY_NAME)
            with path.open("wb") as file:
                file.writelines(block.data for block in reader.read_blocks(ARRAY_NAME, np.uint8))
            with closing(sqlite3.connect(path)) as saved:
                self.stage(read_versions(saved))
        # The versions are numbered from 0, and there is at most one for each row. So this commits them all.
        self.first_uncommitted = len(index)
        index.remove(ids_without_document)  # A file from release 0.2.0 may have a row whose addition failed.

    def close(self) -> None:
        with self.lock:
            self._database.close()
