"""The texts and metadata of a LangChain store, in SQLite.

The index decides which documents exist, so its change is the store's only commit point. A document is never
overwritten. Each version gets the number of the index's row, counted over all rows ever added, and is written
before that row. A version is *current* if the index has its id, and it is the last with a number that the
index has reached. So a change that fails leaves only versions that nothing reads.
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
from ..index.base import Index
from ..index.io.container import BLOCK_BYTES, Reader, Writer

ARRAY = "documents"  # In an index file, this array has the bytes of a database of the current versions.
SCHEMA = """
    PRAGMA foreign_keys = ON;
    PRAGMA cache_size = 4;  -- Pages. With more, writes are put off, and a full disk makes later reads fail.
    CREATE TABLE versions (number INTEGER PRIMARY KEY, id TEXT NOT NULL, document TEXT NOT NULL);
    CREATE INDEX versions_by_id ON versions (id, number);
    CREATE TABLE nested_keys (
        number INTEGER REFERENCES versions ON DELETE CASCADE, key TEXT, PRIMARY KEY (number, key)
    );
    CREATE INDEX nested_keys_by_key ON nested_keys (key);
"""


class Version(NamedTuple):
    """A document as JSON, with the keys of its metadata that hold a list or a dict."""

    id: str
    json: str
    nested_keys: list[str]

    @classmethod
    def from_json(cls, an_id: str, text: str) -> Version:
        metadata = json.loads(text)["metadata"]
        return cls(an_id, text, [key for key, value in metadata.items() if isinstance(value, list | dict)])

    @classmethod
    def checked(cls, an_id: str, text: Any, metadata: Any) -> Version:
        """Encode a user's document, or raise if it would not come back as it was given."""
        if not isinstance(text, str):
            raise InputError(f"The text of {an_id!r} must be a string, not {text!r:.80}.")
        if not isinstance(metadata, Mapping):
            raise InputError(f"The metadata of {an_id!r} must be a dict, not {metadata!r:.80}.")
        return cls.from_json(an_id, json.dumps({"page_content": text, "metadata": _plain(an_id, metadata)}))


def _plain(an_id: str, value: Any) -> Any:
    """Convert metadata to JSON's own types."""
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind not in "mM":
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(an_id, item) for item in value]
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise InputError(f"The metadata of {an_id!r} has the key {key!r:.80}. Keys must be strings.")
        return {key: _plain(an_id, item) for key, item in value.items()}
    if not isinstance(value, str | int | float | None):
        raise InputError(
            f"The metadata of {an_id!r} has {value!r:.80}, which JSON cannot hold. Pass it as text."
        )
    return value


class Documents(ForkSafeLock):
    """A private database, in a temporary file that SQLite deletes however the process ends."""

    def __init__(self) -> None:
        super().__init__()
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(SCHEMA)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._database:
                yield self._database
        except sqlite3.OperationalError as error:
            raise OSError(f"The documents' temporary file cannot be written: {error}.") from error

    def stage(self, index: Index, versions: Iterable[Version]) -> None:
        """Write the documents of the rows that the index is about to get."""
        self._insert(_rows_added(index), versions)

    def _insert(self, first: int, versions: Iterable[Version]) -> None:
        with self.lock, self._transaction() as database:
            database.execute("DELETE FROM versions WHERE number >= ?", [first])  # A failed change left these.
            for number, version in enumerate(versions, first):
                database.execute("INSERT INTO versions VALUES (?, ?, ?)", [number, version.id, version.json])
                keys = [(number, json.dumps(key)) for key in version.nested_keys]
                database.executemany("INSERT INTO nested_keys VALUES (?, ?)", keys)

    def prune(self, index: Index, ids: Iterable[str], kept: int) -> None:
        """Drop the versions of some ids, except for those of the index's last ``kept`` rows.

        The change has been made by now, so a full disk only leaves unused versions behind.
        """
        end = _rows_added(index) - kept
        with self.lock, suppress(OSError), self._transaction() as database:
            database.executemany(
                "DELETE FROM versions WHERE id = ? AND number < ?", [(an_id, end) for an_id in ids]
            )

    def current_json(self, index: Index, an_id: str) -> str:
        """Look up the document of an id that the index has."""
        query = "SELECT document FROM versions WHERE id = ? AND number < ? ORDER BY number DESC LIMIT 1"
        with self.lock, self._transaction() as database:
            row = database.execute(query, [an_id, _rows_added(index)]).fetchone()
        if row is None:
            raise InputError(f"The id {an_id!r:.80} has no document. Add rows through the store.")
        return str(row[0])

    def id_with_nested(self, index: Index, key: str) -> str | None:
        """Find a current document whose metadata has a list or a dict under this key."""
        query = "SELECT id, document FROM nested_keys JOIN versions USING (number) WHERE key = ?"
        with self.lock, self._transaction() as database, closing(database.cursor()) as rows:
            rows.execute(query, [json.dumps(key)])
            current = (
                an_id for an_id, text in rows if an_id in index and text == self.current_json(index, an_id)
            )
            return next(current, None)

    def write(self, index: Index, writer: Writer) -> None:
        """Add the current versions to an index file."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, ARRAY)
            with closing(sqlite3.connect(path)) as saved, self.lock, self._transaction():
                saved.execute("CREATE TABLE documents (id TEXT PRIMARY KEY, document TEXT NOT NULL)")
                rows = ((an_id, self.current_json(index, str(an_id))) for an_id in index)
                saved.executemany("INSERT INTO documents VALUES (?, ?)", rows)
                saved.commit()
            with path.open("rb") as file:
                blocks = (
                    np.frombuffer(data, np.uint8) for data in iter(partial(file.read, BLOCK_BYTES), b"")
                )
                writer.blocks(ARRAY, (path.stat().st_size,), np.uint8, blocks)

    def read(self, index: Index, reader: Reader) -> None:
        """Copy a loaded index's documents from its file. No trigger or view of the file's is kept."""
        if ARRAY not in reader:
            raise reader.error("is an index without documents. Open it with load_index")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, ARRAY)
            with path.open("wb") as file:
                file.writelines(block.data for block in reader.blocks(ARRAY, np.uint8))
            with closing(sqlite3.connect(path)) as saved:
                self._insert(0, _saved_versions(saved, index, reader))

    def close(self) -> None:
        with self.lock:
            self._database.close()


def _saved_versions(saved: sqlite3.Connection, index: Index, reader: Reader) -> Iterator[Version]:
    """Yield each row's document. Release 0.2.0 could save a row whose addition had failed: it is removed."""
    try:
        rowids = dict(saved.execute("SELECT id, rowid FROM documents"))
        index.remove([an_id for an_id in index if an_id not in rowids])
        for an_id in index:
            [text] = saved.execute(
                "SELECT document FROM documents WHERE rowid = ?", [rowids[an_id]]
            ).fetchone()
            yield Version.from_json(str(an_id), text)
    except (sqlite3.DatabaseError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise reader.damaged(f"its documents cannot be read: {error}") from None


def _rows_added(index: Index) -> int:
    return index._table.ids.rows_added
